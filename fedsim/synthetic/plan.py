"""Shares one (ε, δ) among every step that touches the data, and accounts for them together.

Neighbouring tables differ by one row. The plan does not depend on the data, not even on its size.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

from fedsim.defences import accounting

KMEANS_ROUNDS = 6
# Each step's share of 1 / σ², where one Gaussian mechanism with noise σ would spend the whole
# budget. DP-SGD gets what is left.
_SHARES = {"domain": 0.1, "clustering": 0.15, "cluster means": 0.2}
_THRESHOLD_SHARE = 0.1


@dataclass(frozen=True)
class PrivacyStep:
    name: str
    noise: float
    """The noise multiplier: the noise's standard deviation over the step's sensitivity."""
    releases: int = 1
    sample_rate: float = 1.0


@dataclass(frozen=True)
class PrivacyPlan:
    steps: dict[str, PrivacyStep]
    epsilon: float
    """The ε that the accountant gives for all the steps together."""
    threshold_delta: float
    """The chance, out of δ, that a value which one row alone holds is listed in the domain."""

    @classmethod
    def of(
        cls,
        epsilon: float,
        delta: float,
        *,
        domain: bool,
        clustering: bool,
        sample_rate: float,
        epochs: int,
    ) -> Self:
        spare = _THRESHOLD_SHARE * delta if domain else 0.0
        slack, whole = -math.log1p(-spare), accounting.noise_for(epsilon, delta - spare)
        releases = {
            "domain": int(domain),
            "clustering": KMEANS_ROUNDS + 1 if clustering else 0,
            "cluster means": 1,
        }
        steps = [
            PrivacyStep(name, whole * math.sqrt(count / _SHARES[name]), count)
            for name, count in releases.items()
            if count
        ]
        before = sum(step.releases / step.noise**2 for step in steps) ** -0.5
        count = math.ceil(epochs / sample_rate)
        terms: dict[str, Any] = {"steps": count, "sample_rate": sample_rate, "other_noise": before}
        noise = accounting.noise_for(epsilon - slack, delta - spare, **terms)
        spent = accounting.epsilon(noise, delta - spare, **terms) + slack
        steps.append(PrivacyStep("DP-SGD", noise, count, sample_rate))
        return cls({step.name: step for step in steps}, spent, spare)
