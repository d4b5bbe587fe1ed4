"""What a defence does to one flat update."""

import math

import numpy as np

from fedsim.aggregation.sketched import keep_largest
from fedsim.core.arrays import Floats


def shared(update: Floats, fraction: float) -> Floats:
    """Selective sharing (Shokri and Shmatikov 2015): all but the largest values become zero."""
    count = math.ceil(fraction * len(update))
    # An embedding's update is mostly zeros, and ties make selection slow.
    moved = np.flatnonzero(update)
    if len(moved) <= count:
        return update
    kept = np.zeros_like(update)
    kept[moved] = keep_largest(update[moved], count)
    return kept


def clipped(update: Floats, bound: float) -> Floats:
    """The update, scaled down to an L2 norm of at most `bound`. One that has no norm is zero.

    >>> clipped(np.array([3.0, 4.0]), 1), clipped(np.zeros(2), 1)
    (array([0.6, 0.8]), array([0., 0.]))
    """
    with np.errstate(over="ignore"):
        length = float(np.linalg.norm(update.astype(np.float64)))
    if not math.isfinite(length):
        return np.zeros_like(update)
    # Half precision could round it back above the bound.
    widened: Floats = update.astype(np.result_type(update, np.float32), copy=False)
    return widened * (bound / max(bound, length))


def noised(update: Floats, deviation: float, rng: np.random.Generator) -> Floats:
    """The update plus Gaussian noise. It is always floats, since integers would round the noise."""
    return update + deviation * rng.standard_normal(len(update), np.float32)
