"""How alike two records are in each field."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from rapidfuzz import process
from rapidfuzz.distance import OSA, JaroWinkler
from scipy import sparse

from fedsim.core.arrays import Floats, Ints
from fedsim.tabular import labels
from fedsim.tabular.attributes import Attribute

LEVELS = (0.6, 0.75, 0.88, 1.0)
"""The similarities at which each level of agreement starts."""

_MAX_UNEQUAL_SIMILARITY = 0.99
_MAX_COMPARED = 200
"""Characters. The cost of a comparison grows with the square."""


@dataclass(frozen=True)
class LinkField:
    released: Attribute
    known: Attribute
    fits: sparse.csr_array
    """Which of the known values each released one covers."""

    def similarity(self, left: Ints, right: Ints) -> Floats:
        """From 0 to 1 for each pair of rows, and NaN where either says nothing."""
        radix = len(self.known) + 1
        keys = self.released.codes[left].astype(np.int64) * radix + self.known.codes[right] + 1
        pair, distinct = pd.factorize(keys)
        first, second = np.divmod(distinct, radix)
        return self._of_values(first, second - 1).astype(np.float32)[pair]

    def _of_values(self, first: Ints, second: Ints) -> Floats:
        texts = self._texts[0][first], self._texts[1][second]
        # Jaro-Winkler rewards a shared start, which suits names but not digits.
        scorer = JaroWinkler if self.known.kind == "category" else OSA
        alike = process.cpdist(*texts, scorer=scorer.normalized_similarity)
        if self.released.numbers is not None and self.known.numbers is not None:
            gap = np.abs(self.released.numbers[first] - self.known.numbers[second])
            alike = np.maximum(alike, np.exp(-gap / self._scale))
        alike = np.where(self._generalized[first], 0, np.minimum(alike, _MAX_UNEQUAL_SIMILARITY))
        alike[np.asarray(self.fits[first, second], bool)] = 1
        return np.where(self._uninformative[first] | (second < 0), np.nan, alike)

    @cached_property
    def _texts(self) -> list[np.ndarray]:
        sides = (self.released, self.known)
        return [np.array([key[:_MAX_COMPARED] for key in (*s.keys, "")], object) for s in sides]

    @cached_property
    def _scale(self) -> float:
        return float(np.nanstd(self.known.row_numbers())) / 2 or 1.0

    @cached_property
    def _generalized(self) -> np.ndarray:
        """A range of digits may be a phone number, so it counts only against known numbers."""
        ranges = self.known.numbers is not None
        found = (
            labels.is_generalized(key) and (ranges or labels.span(key) is None)
            for key in self.released.keys
        )
        return np.array([*found, False])

    @cached_property
    def _uninformative(self) -> np.ndarray:
        return np.array([*map(labels.is_wildcard, self.released.keys), True])


def similarities(fields: Sequence[LinkField], left: Ints, right: Ints) -> Floats:
    """Shape (pairs, fields)."""
    if len(left) == 0:
        return np.zeros((0, len(fields)))
    return np.column_stack([field.similarity(left, right) for field in fields])


def levels(alike: Floats) -> Ints:
    """From 0 for plain disagreement to 4 for equality, and −1 for a missing value."""
    found = np.searchsorted(np.array(LEVELS, np.float32), alike, "right").astype(np.int8)
    return np.where(np.isnan(alike), np.int8(-1), found)
