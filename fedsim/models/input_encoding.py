"""The inputs of a model, as numbers and category codes, and their encoding for a network."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedsim.core.arrays import Floats, Ints

_MOST_CATEGORIES = 100


@dataclass(frozen=True)
class InputEncoding:
    levels: Ints
    """How many categories each column has; 0 for numbers."""
    centre: Floats
    scale: Floats
    common: dict[int, Ints]
    """By column, the categories that get an input."""

    @classmethod
    def fit(cls, rows: Floats, levels: Ints, pixels: int = 0) -> Self:
        """Numbers are standardised. Pixels share one scale, and 0 or 1 stays as it is."""
        present = ~np.isnan(rows)
        seen = present.sum(axis=0).clip(1)
        centre = np.nansum(rows, axis=0, dtype=float) / seen
        scale = np.sqrt(np.nansum((rows - centre) ** 2, axis=0) / seen)
        scale[((rows == 0) | (rows == 1) | ~present).all(axis=0)] = 1
        constant = scale <= 1e-12 * np.abs(centre)
        scale[constant] = np.abs(centre[constant]).clip(1)
        if pixels:
            scale[:pixels] = np.ptp(rows[:, :pixels]) / 2 or 1
        common: dict[int, Ints] = {
            at: np.argsort(-np.bincount(rows[:, at].astype(int)), kind="stable")[:_MOST_CATEGORIES]
            for at in np.flatnonzero(levels).tolist()
        }
        return cls(levels, centre, scale, common)

    def encode(self, rows: Floats) -> Floats:
        numbers = np.nan_to_num(((rows - self.centre) / self.scale)[:, self.levels == 0])
        flags = [np.equal.outer(rows[:, at], codes) for at, codes in self.common.items()]
        return np.hstack([numbers, *flags])
