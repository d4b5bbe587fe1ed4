"""Noise for counts: the discrete Laplace distribution, P(k) ∝ exp(−|k| / scale).

With a scale of the L1 sensitivity over ε it gives ε-DP, and being whole it adds up exactly under
masks and under encryption.
"""

import numpy as np

from fedsim.core.arrays import Floats, Ints


def share(scale: float, shares: int, size: int | tuple[int, ...], rng: np.random.Generator) -> Ints:
    """A difference of two Pólya draws. The sum of `shares` of them is discrete Laplace noise."""
    if scale == 0:
        return np.zeros(size, int)
    up, down = (rng.negative_binomial(1 / shares, -np.expm1(-1 / scale), size) for _ in range(2))
    return up - down


def deviation(scale: float) -> float:
    """The standard deviation of discrete Laplace noise of this scale."""
    return float(np.sqrt(2 * np.exp(-1 / scale)) / -np.expm1(-1 / scale)) if scale else 0.0


def weights(offsets: Ints, scale: float) -> Floats:
    """The probabilities of these values, up to a common factor."""
    return np.asarray(np.exp(-np.abs(offsets) / scale) if scale else offsets == 0, float)
