"""Who watched what together, as a short vector that can be added under masks.

After Melis, Danezis and De Cristofaro (NDSS 2016). A vector holds each item's views exactly, and
then the pairs of items: one value for each, or a count-min sketch of them.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fedsim.aggregation.sketches import CountMin
from fedsim.core.arrays import Floats, Ints

DEPTH = 3
USUAL_COMPRESSION = 4.0

_FITTING_PASSES = 10
_MAX_BOUNDING_PASSES = 30


@dataclass(frozen=True)
class CoviewCode:
    """Items are numbered from 0, and the pair a < b has the key a × `items` + b."""

    items: int
    width: int
    seed: int
    exact: bool = False
    """Whether each pair has a cell of its own, in one row and in the order of the keys."""

    @classmethod
    def compressed(cls, items: int, compression: float, seed: int) -> Self:
        """A code whose sketch is `compression` times smaller than the table of pairs."""
        return cls(items, max(1, int(items * (items - 1) / 2 / compression / DEPTH)), seed)

    @classmethod
    def uncompressed(cls, items: int) -> Self:
        return cls(items, math.comb(items, 2), seed=0, exact=True)

    @property
    def depth(self) -> int:
        return 1 if self.exact else DEPTH

    @property
    def size(self) -> int:
        return self.items + self.depth * self.width

    def encode(self, watched: Ints) -> Floats:
        """One user's vector, from their distinct items in increasing order."""
        first, second = watched[np.array(np.triu_indices(len(watched), 1))]
        cells = self._cells(self._locate(first * self.items + second), np.ones(len(first)))
        return np.concatenate([np.bincount(watched, minlength=self.items), *cells], dtype=float)

    def encode_counts(self, coviews: Floats) -> Floats:
        """What the users' vectors add up to, from their matrix with the views on its diagonal."""
        cells = self._cells(self._locate(self._keys), coviews.ravel()[self._keys])
        return np.concatenate([coviews.diagonal(), *cells])

    def decode(self, total: Floats) -> Floats:
        """The co-view matrix that is nearest to independent viewing and fits every cell.

        Iterative proportional fitting shares each cell's count among the pairs that fall in it.
        """
        views, table = self._split(total)
        if self.exact:
            return self._matrix(views, table[0])
        first, second = divmod(self._keys, self.items)
        pairs, columns = views[first] * views[second], self._locate(self._keys)
        for _ in range(_FITTING_PASSES):
            for column, cells in zip(columns, table, strict=True):
                pairs *= (cells / np.bincount(column, pairs, self.width).clip(1e-300))[column]
        return self._matrix(views, pairs)

    def decode_by_minimum(self, total: Floats) -> Floats:
        """The co-view matrix from the count-min sketch's own estimates, as in the paper."""
        views, table = self._split(total)
        estimates = np.take_along_axis(table, self._locate(self._keys), axis=1).min(axis=0)
        return self._matrix(views, estimates)

    def decode_proven(self, total: Floats) -> Floats:
        """As `decode`, but with 0 for every pair that the sum does not prove someone watched."""
        views, _ = self._split(total)
        least, most = (self._matrix(views, pairs) for pairs in self._bounds(total))
        return np.where(least > 0, self.decode(total).clip(least, most), 0)

    def _bounds(self, total: Floats) -> tuple[Floats, Floats]:
        """The least and the most that each pair's count can be.

        A pair has at least what the others in its cell cannot account for, and at most what they
        leave. Each bound tightens the other, as in counter braids (Lu et al., SIGMETRICS 2008).
        """
        most = self.decode_by_minimum(total).ravel()[self._keys]
        least, possible = np.zeros_like(most), np.flatnonzero(most)
        columns, (_, table) = self._locate(self._keys[possible]), self._split(total)
        low, high = least[possible], most[possible]

        def left_by_others(counts: Floats) -> Floats:
            spare = table - self._cells(columns, counts)
            return np.take_along_axis(spare, columns, axis=1) + counts

        for _ in range(_MAX_BOUNDING_PASSES):
            raised = left_by_others(high).max(axis=0).clip(low, high)
            if np.array_equal(raised, low):
                break
            low, high = raised, left_by_others(raised).min(axis=0).clip(raised, high)
        least[possible], most[possible] = low, high
        return least, most

    @cached_property
    def _keys(self) -> Ints:
        first, second = np.triu_indices(self.items, 1)
        return first * self.items + second

    def _locate(self, keys: Ints) -> Ints:
        """Shape (depth, keys): each pair's column in each row."""
        if self.exact:
            return np.searchsorted(self._keys, keys)[None]
        return CountMin(DEPTH, self.width, seed=self.seed).locate(keys)[0]

    def _cells(self, columns: Ints, counts: Floats) -> Floats:
        return np.array([np.bincount(row, counts, self.width) for row in columns], float)

    def _split(self, total: Floats) -> tuple[Floats, Floats]:
        return total[: self.items], total[self.items :].reshape(self.depth, self.width)

    def _matrix(self, views: Floats, pairs: Floats) -> Floats:
        upper = np.zeros((self.items, self.items))
        upper.flat[self._keys] = pairs
        # No pair is watched more often than either of its items.
        bounded = np.minimum(upper + upper.T, np.minimum.outer(views, views))
        return np.asarray(bounded + np.diag(views))
