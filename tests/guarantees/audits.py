"""What a mechanism's outputs show of its ε, worked out without the product's own accounting."""

import math

import numpy as np
from scipy import optimize, stats

# The chance that one bound is wrong.
_ALPHA = 1e-4


def proven_epsilon(event_here, event_there, delta=0.0):
    """A lower bound, from whether one event held in each run on two neighbouring inputs."""
    here, there = (
        stats.binomtest(int(np.sum(held)), len(held)).proportion_ci(1 - _ALPHA)
        for held in (event_here, event_there)
    )
    return math.log(max(1, (here.low - delta) / there.high))


def gaussian_epsilon(shift, delta):
    """Of Gaussian noise around two means `shift` deviations apart (Balle and Wang 2018)."""

    def excess(epsilon):
        upper, lower = shift / 2 - epsilon / shift, -shift / 2 - epsilon / shift
        return stats.norm.cdf(upper) - math.exp(epsilon + stats.norm.logcdf(lower)) - delta

    return optimize.brentq(excess, 0, shift**2 + 20 * shift) if excess(0) > 0 else 0.0


def sampled_gaussian_delta(epsilon, shift, rate, steps, draws=40_000):
    """The δ that this ε needs over Poisson-sampled Gaussian steps, by Monte Carlo.

    It is E[(1 − exp(ε − loss))₊] over outputs drawn with the unit, or without it if that is more.
    """
    rng = np.random.default_rng(0)

    def losses(chance):
        outputs = rng.normal(size=(draws, steps)) + shift * (rng.random((draws, steps)) < chance)
        return np.log1p(rate * np.expm1(shift * outputs - shift**2 / 2)).sum(axis=1)

    return max(-np.expm1(epsilon - loss).clip(max=0).mean() for loss in (losses(rate), -losses(0)))


def laplace_scale(noise):
    """Of the discrete Laplace distribution with this sample's variance."""
    return optimize.brentq(lambda scale: stats.dlaplace.var(1 / scale) - np.var(noise), 0.05, 1e6)
