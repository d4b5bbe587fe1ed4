"""The ε of repeated Gaussian noise, and the noise for an ε, from Google's dp-accounting.

Neighbouring inputs differ by the presence of one unit, whose effect on a step is at most 1.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import dp_accounting as dp
import numpy as np
from scipy import optimize, special, stats

from fedsim.core.logs import silenced

_TOLERANCE = 1e-4
# The privacy-loss distribution gets slow beyond these, where Rényi's bound is close anyway.
_MAX_TIGHT_EPSILON, _MIN_TIGHT_NOISE, _MIN_TIGHT_DELTA = 100, 0.3, 1e-10
# Rounding moves one step's log-moment by less than this.
_MOMENT_ROUNDING = 1e-11
# The library's Rényi orders end at 1,024, which cannot show an ε below about 0.02.
_HIGH_ORDERS = [2**power for power in range(11, 18)]
# An ε counts as tight if a grid twice as coarse raises it by no more than this factor.
_CONVERGED = 1.03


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
    bound = min(unsampled, _renyi_epsilon(noise, delta, steps, sample_rate, other_noise))
    event = _event(noise, steps, sample_rate, other_noise)
    return min(bound, _distribution_epsilon(event, noise, delta, bound))


def is_tight(noise: float, delta: float, *, steps: int, sample_rate: float) -> bool:
    """Whether `epsilon` gives the true ε to within about 1%, and not merely a bound on it."""
    if sample_rate == 1:
        return True
    found = epsilon(noise, delta, steps=steps, sample_rate=sample_rate)
    event = _event(noise, steps, sample_rate, math.inf)
    return _distribution_epsilon(event, noise, delta, found, coarseness=2) <= _CONVERGED * found


def _event(noise: float, steps: int, sample_rate: float, other_noise: float) -> dp.DpEvent:
    sampled = dp.PoissonSampledDpEvent(sample_rate, dp.GaussianDpEvent(noise))
    other = [dp.GaussianDpEvent(other_noise)] if math.isfinite(other_noise) else []
    return dp.ComposedDpEvent([dp.SelfComposedDpEvent(sampled, steps), *other])


def _distribution_epsilon(
    event: dp.DpEvent, noise: float, delta: float, bound: float, coarseness: int = 1
) -> float:
    """From the privacy-loss distribution, on a grid that suits an ε of about `bound`."""
    if not (
        0 < bound < _MAX_TIGHT_EPSILON and noise > _MIN_TIGHT_NOISE and delta > _MIN_TIGHT_DELTA
    ):
        return math.inf
    interval = coarseness * max(bound, 0.1) / 5_000
    with _quiet():
        accountant = dp.pld.PLDAccountant(value_discretization_interval=interval)
        return float(accountant.compose(event).get_epsilon(delta))


def _renyi_epsilon(
    noise: float, delta: float, steps: int, sample_rate: float, other_noise: float
) -> float:
    with _quiet():
        accountant = dp.rdp.RdpAccountant().compose(_event(noise, steps, sample_rate, other_noise))
    # A tiny divergence can be rounded to zero or below, from which the library concludes ε = 0.
    orders = accountant.orders
    divergences = accountant.rdp.clip(0) + steps * _MOMENT_ROUNDING / (orders - 1)
    bound, best_order = dp.rdp.compute_epsilon(orders, divergences, delta)
    if best_order == orders[-1]:
        high = [
            steps * sampled_divergence(order, noise, sample_rate) + order / (2 * other_noise**2)
            for order in _HIGH_ORDERS
        ]
        bound = min(bound, dp.rdp.compute_epsilon(_HIGH_ORDERS, high, delta)[0])
    return float(bound)


def sampled_divergence(order: int, noise: float, sample_rate: float) -> float:
    """The Rényi divergence of one sampled Gaussian step, as the library defines it.

    Its moment is E[exp(k(k − 1) / 2σ²)] for a binomial k. Summing only the excess over 1 keeps
    every term positive, so nothing cancels.
    """
    counts = np.arange(2, order + 1)
    exponents = counts * (counts - 1) / (2 * noise**2)
    excess = exponents + np.log(-np.expm1(-exponents))
    terms = stats.binom.logpmf(counts, order, sample_rate) + excess
    return float(np.logaddexp(0, special.logsumexp(terms)) / (order - 1))


def noise_for(
    target: float,
    delta: float,
    *,
    steps: int = 1,
    sample_rate: float = 1.0,
    other_noise: float = math.inf,
) -> float:
    """The smallest multiplier for which `epsilon` gives at most `target`, rounded up."""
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
