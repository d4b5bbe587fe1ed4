"""Finds quantiles by halving the range, opening one range sum a step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedsim.analytics.range_sums import Hashes, SketchSum
from fedsim.core.arrays import Ints


@dataclass(frozen=True)
class RangeSum:
    """One range sum: of the values from `low` up to and including `high`."""

    low: int
    high: int
    row_sums: Ints
    sensitivity: int

    @property
    def count(self) -> float:
        return float(np.median(self.row_sums))


def most_steps(values: int, quantiles: int) -> int:
    """How many range sums can be opened. The first halving is the same for every quantile."""
    levels = math.ceil(math.log2(values))
    return sum(min(quantiles, 2**level) for level in range(levels))


def bisect(
    summed: SketchSum, hashes: Hashes, ranks: Sequence[float], noise: Callable[[int], Ints]
) -> tuple[list[int], list[RangeSum]]:
    """For each rank, the smallest value whose estimated cumulative count reaches it.

    `noise(sensitivity)` gives what the authorities add. No range is opened twice.
    """
    opened: dict[tuple[int, int], RangeSum] = {}

    def count(low: int, high: int) -> float:
        if (low, high) not in opened:
            coefficients = hashes.sketch(np.arange(low, high + 1))
            sensitivity = hashes.sensitivity(coefficients)
            row_sums = summed.open(coefficients, noise(sensitivity))
            opened[low, high] = RangeSum(low, high, row_sums, sensitivity)
        return opened[low, high].count

    found = []
    for rank in ranks:
        low, high, below = 0, hashes.values - 1, 0.0
        while low < high:
            middle = (low + high) // 2
            if below + (inside := count(low, middle)) >= rank:
                high = middle
            else:
                low, below = middle + 1, below + inside
        found.append(low)
    return found, list(opened.values())
