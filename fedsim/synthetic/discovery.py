"""Finds categories and bounds under differential privacy.

Each row adds 1 to one count per column, and only values whose noisy count clears a threshold are
listed. Numbers are counted in buckets of a fixed logarithmic scale.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from fedsim.core.arrays import Floats

_PER_DOUBLING = 4
_ORIGIN = 5_000
"""Keeps the buckets of positive numbers positive."""


@dataclass(frozen=True)
class NoisyCounter:
    deviation: float
    threshold: float
    rng: np.random.Generator

    @classmethod
    def calibrated(
        cls, columns: int, noise: float, delta: float, rng: np.random.Generator
    ) -> "NoisyCounter":
        deviation = noise * math.sqrt(columns)
        return cls(deviation, 1 + deviation * float(stats.norm.isf(delta / columns)), rng)

    def common(self, cells: Any) -> list[Any]:
        """The values whose noisy counts reach the threshold, the commonest first."""
        counts = pd.Series(cells).value_counts(dropna=False).sort_index()
        noisy = counts + self.rng.normal(0, self.deviation, len(counts))
        return list(noisy[noisy >= self.threshold].sort_values(ascending=False).index)

    def bounds(self, numbers: Floats, *, whole: bool) -> tuple[float, float, bool] | None:
        """The outer edges of the common buckets, and whether missing values are common too."""
        with np.errstate(divide="ignore"):
            steps = np.floor(np.log2(np.abs(numbers)) * _PER_DOUBLING).clip(1 - _ORIGIN) + _ORIGIN
        found = np.array(self.common(np.sign(numbers) * steps), float)
        buckets = found[~np.isnan(found)]
        if not len(buckets):
            return None
        lowest = np.abs(buckets) - _ORIGIN
        inner, outer = 2 ** (lowest / _PER_DOUBLING), 2 ** ((lowest + 1) / _PER_DOUBLING)
        sizes = [np.ceil(inner), np.maximum(np.ceil(outer) - 1, 1)] if whole else [inner, outer]
        edges = np.sign(buckets) * sizes + 0.0  # Adding 0 turns −0 into 0.
        return float(edges.min()), float(edges.max()), len(buckets) < len(found)
