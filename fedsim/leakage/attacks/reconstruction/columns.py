"""Which of a table's inputs are numbers, and which mark the categories of one column."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fedsim.core.arrays import Floats, Ints


@dataclass(frozen=True)
class Columns:
    width: int
    categories: Sequence[Ints]
    """The places of each one-hot block. At most one input of a block is 1, and the rest are 0."""

    @classmethod
    def inferred(cls, features: Floats) -> Self:
        """Neighbouring inputs form a block while they are 0 or 1 and no row has two of them set."""
        blocks: list[list[int]] = []
        for place in np.flatnonzero(np.isin(features, (0, 1)).all(axis=0)).tolist():
            follows = bool(blocks) and blocks[-1][-1] == place - 1
            if follows and features[:, [*blocks[-1], place]].sum(axis=1).max() <= 1:
                blocks[-1].append(place)
            else:
                blocks.append([place])
        return cls(features.shape[1], [np.array(block) for block in blocks])

    @cached_property
    def numbers(self) -> Ints:
        return np.setdiff1d(np.arange(self.width), np.concatenate([[], *self.categories]))

    def spreads(self, rows: Floats) -> Floats:
        """The standard deviation of each number, or 1 if it never varies."""
        spreads = rows[:, self.numbers].std(axis=0)
        return np.where(spreads > 0, spreads, 1)

    def codes(self, rows: Floats) -> Ints:
        """Of shape (rows, blocks): the likeliest input of each block, or its length for none."""
        found = np.empty((len(rows), len(self.categories)), int)
        for at, block in enumerate(self.categories):
            shares = rows[:, block]
            found[:, at] = np.column_stack([shares, 1 - shares.sum(axis=1)]).argmax(axis=1)
        return found

    def snapped(self, rows: Floats) -> Floats:
        """With exactly 0 or 1 in every input that marks a category."""
        snapped = rows.copy()
        for block, codes in zip(self.categories, self.codes(rows).T, strict=True):
            snapped[:, block] = codes[:, None] == np.arange(len(block))
        return snapped
