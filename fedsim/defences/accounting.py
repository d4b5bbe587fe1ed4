"""The ε of repeated Gaussian noise, and the noise for an ε, from Google's dp-accounting.

Neighbouring inputs differ by the presence of one unit, whose effect on a step is at most 1.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import dp_accounting as dp
import numpy as np
from scipy import optimize

from fedsim.core.logs import silenced

_TOLERANCE = 1e-4
# The privacy-loss distribution gets slow beyond these, where Rényi's bound is close anyway.
_MAX_TIGHT_EPSILON, _MIN_TIGHT_NOISE, _MIN_TIGHT_DELTA = 100, 0.3, 1e-10


def composed_epsilon(multipliers: Iterable[float], delta: float) -> float:
    """The exact ε of Gaussian mechanisms without subsampling, which compose into a single one."""
    precision = sum(1 / noise**2 if noise > 1e-9 else math.inf for noise in multipliers)
    if precision in (0, math.inf):
        return precision
    with np.errstate(all="ignore"):
        return float(dp.get_epsilon_gaussian(precision**-0.5, delta))


@lru_cache(maxsize=1_024)  # It can take seconds, and the runs of a sweep ask the same.
def epsilon(
    noise: float,
    delta: float,
    *,
    steps: int = 1,
    sample_rate: float = 1.0,
    other_noise: float = math.inf,
) -> float:
    """The ε of `steps` Gaussian mechanisms with Poisson sampling at `sample_rate`.

    `other_noise` is the noise multiplier of one further mechanism, which is not subsampled.
    """
    unsampled = composed_epsilon([noise / math.sqrt(steps), other_noise], delta)
    if sample_rate == 1 or unsampled in (0, math.inf):
        return unsampled
    sampled = dp.PoissonSampledDpEvent(sample_rate, dp.GaussianDpEvent(noise))
    other = [dp.GaussianDpEvent(other_noise)] if math.isfinite(other_noise) else []
    event = dp.ComposedDpEvent([dp.SelfComposedDpEvent(sampled, steps), *other])
    with _quiet():
        bound = min(unsampled, dp.rdp.RdpAccountant().compose(event).get_epsilon(delta))
        if 0 < bound < _MAX_TIGHT_EPSILON and noise > _MIN_TIGHT_NOISE and delta > _MIN_TIGHT_DELTA:
            tight = dp.pld.PLDAccountant(value_discretization_interval=max(bound, 0.1) / 5_000)
            bound = min(bound, tight.compose(event).get_epsilon(delta))
    return float(bound)


def noise_for(
    target: float,
    delta: float,
    *,
    steps: int = 1,
    sample_rate: float = 1.0,
    other_noise: float = math.inf,
) -> float:
    """The smallest multiplier whose ε is at most `target`, rounded up."""
    with np.errstate(all="ignore"):
        whole = float(dp.get_sigma_gaussian(target, delta))
    enough = whole / math.sqrt(1 - (whole / other_noise) ** 2) * math.sqrt(steps) * (1 + 1e-9)
    if sample_rate == 1:
        return enough

    def excess(noise: float) -> float:
        spent = epsilon(noise, delta, steps=steps, sample_rate=sample_rate, other_noise=other_noise)
        return spent - target

    while excess(enough / 2) <= 0:
        enough /= 2
    noise = float(optimize.brentq(excess, enough / 2, enough, rtol=_TOLERANCE))
    while excess(noise) > 0:
        noise *= 1 + _TOLERANCE
    return noise


@contextmanager
def _quiet() -> Iterator[None]:
    """The accountants warn of each Rényi order that they skip, which only loosens the bound."""
    with silenced("absl"), np.errstate(all="ignore"):
        yield
