"""Who watched what together, as a short vector that can be added under masks.

After Melis, Danezis and De Cristofaro (NDSS 2016). A vector holds each item's views exactly, and
then a count-min sketch of the pairs of items.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsim.aggregation.sketches import CountMin
from fedsim.core.arrays import Floats, Ints

DEPTH = 3
_FITTING_PASSES = 10


@dataclass(frozen=True)
class CoviewCode:
    """Items are numbered from 0, and the pair a < b has the key a × `items` + b."""

    items: int
    width: int
    seed: int

    @classmethod
    def compressed(cls, items: int, compression: float, seed: int) -> "CoviewCode":
        """A code whose sketch is `compression` times smaller than the table of pairs."""
        return cls(items, max(1, int(items * (items - 1) / 2 / compression / DEPTH)), seed)

    @property
    def size(self) -> int:
        return self.items + DEPTH * self.width

    def sketch(self) -> CountMin:
        return CountMin(DEPTH, self.width, seed=self.seed)

    def encode(self, watched: Ints) -> Floats:
        """One user's vector, from their distinct items in increasing order."""
        first, second = watched[np.array(np.triu_indices(len(watched), 1))]
        sketch = self.sketch()
        sketch.add(first * self.items + second)
        return np.concatenate([np.bincount(watched, minlength=self.items), sketch.table.ravel()])

    def encode_counts(self, coviews: Floats) -> Floats:
        """What the users' vectors add up to, from their matrix with the views on its diagonal."""
        sketch = self.sketch()
        sketch.add(self._keys, coviews.ravel()[self._keys])
        return np.concatenate([coviews.diagonal(), sketch.table.ravel()])

    def decode(self, total: Floats) -> Floats:
        """The co-view matrix that is nearest to independent viewing and fits every cell.

        Iterative proportional fitting shares each cell's count among the pairs that fall in it.
        """
        views, (first, second) = total[: self.items], divmod(self._keys, self.items)
        pairs, columns = views[first] * views[second], self.sketch().locate(self._keys)[0]
        for _ in range(_FITTING_PASSES):
            for column, cells in zip(columns, total[self.items :].reshape(DEPTH, -1), strict=True):
                pairs *= (cells / np.bincount(column, pairs, self.width).clip(1e-300))[column]
        return self._matrix(views, pairs)

    def decode_by_minimum(self, total: Floats) -> Floats:
        """The co-view matrix from the count-min sketch's own estimates, as in the paper."""
        pairs = self.sketch().with_table(total[self.items :]).estimate(self._keys)
        return self._matrix(total[: self.items], pairs)

    @cached_property
    def _keys(self) -> Ints:
        first, second = np.triu_indices(self.items, 1)
        return first * self.items + second

    def _matrix(self, views: Floats, pairs: Floats) -> Floats:
        upper = np.zeros((self.items, self.items))
        upper.flat[self._keys] = pairs
        # No pair is watched more often than either of its items.
        bounded = np.minimum(upper + upper.T, np.minimum.outer(views, views))
        return np.asarray(bounded + np.diag(views))
