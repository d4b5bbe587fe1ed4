"""Optimal full-domain generalization with suppression.

A node gives each quasi-identifier one height in its hierarchy. With suppression, discernibility
may rise or fall along the lattice, so a node is skipped only when a bound proves it worse:

- Above a node, classes only merge, so each row costs at least its class's size, and at least k.
- Below a node, classes only split, so rows in classes under k stay suppressed.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedsim.core.arrays import Bools, Ints
from fedsim.core.errors import InputError
from fedsim.tabular.classes import Classes, discernibility, group, one_row_each, tally
from fedsim.tabular.criteria import Criteria
from fedsim.tabular.hierarchies import Hierarchy

MAX_NODES = 2_000_000


@dataclass(frozen=True)
class Solution:
    levels: tuple[int, ...]
    discernibility: int
    classes: int
    suppressed: int

    @property
    def rank(self) -> tuple[int, int, tuple[int, ...]]:
        """Of equally good nodes, the least generalized wins."""
        return self.discernibility, sum(self.levels), self.levels


@dataclass(frozen=True)
class Lattice:
    """The generalizations of a table. Equal rows are held once, with their number as a weight."""

    hierarchies: Sequence[Hierarchy]
    codes: list[list[Ints]]
    """By column and height."""
    sensitive: Ints | None
    weights: Ints
    distinct_of_row: Ints

    @classmethod
    def of(
        cls, columns: Sequence[Ints], hierarchies: Sequence[Hierarchy], sensitive: Ints | None
    ) -> Self:
        if (nodes := math.prod(len(each.levels) for each in hierarchies)) > MAX_NODES:
            raise InputError(
                f"These hierarchies allow {nodes:,} generalizations, and the limit is "
                f"{MAX_NODES:,}. Use fewer quasi-identifiers or levels, or --method mondrian."
            )
        distinct = group([*columns] if sensitive is None else [*columns, sensitive])
        rows = one_row_each(distinct)
        codes: list[list[Ints]] = [
            [level[column[rows]].astype(np.int32) for level in hierarchy.codes]
            for column, hierarchy in zip(columns, hierarchies, strict=True)
        ]
        kept = None if sensitive is None else sensitive[rows]
        return cls(hierarchies, codes, kept, tally(distinct), distinct)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.codes))

    def _classes_at(self, levels: Sequence[int]) -> tuple[Ints, Classes]:
        ids = group(column[level] for column, level in zip(self.codes, levels, strict=True))
        return ids, Classes.of(ids, self.sensitive, self.weights)

    def kept(self, levels: Sequence[int], criteria: Criteria) -> Bools:
        """Which of the table's rows are in a class that passes."""
        ids, classes = self._classes_at(levels)
        return criteria.met(classes)[ids][self.distinct_of_row]

    def search(
        self, criteria: Criteria, allowance: int, progress: Callable[[int, int], None]
    ) -> tuple[Solution | None, int]:
        """The best node that suppresses at most `allowance` rows, and how many were evaluated."""
        rows, k = int(self.weights.sum()), criteria.k
        bound = np.zeros(self.shape, np.int64)
        heights = sum(np.indices(self.shape, sparse=True), np.zeros(self.shape, np.int16))
        best, limit, evaluated, done = None, rows * rows, 0, 0
        for height in _bisection_order(0, int(heights.max())):
            layer = heights == height
            for node in map(tuple, np.argwhere(layer & (bound <= limit)).tolist()):
                if bound[node] > limit:
                    continue
                evaluated += 1
                classes = self._classes_at(node)[1]
                sizes, passed = classes.sizes, criteria.met(classes)
                small = int(sizes[sizes < k].sum())
                above = bound[tuple(slice(level, None) for level in node)]
                np.maximum(above, sizes @ np.maximum(sizes, k), out=above)
                below = bound[tuple(slice(level + 1) for level in node)]
                floor = rows * rows + 1 if small > allowance else small * rows + k * (rows - small)
                np.maximum(below, floor, out=below)
                suppressed = int(sizes[~passed].sum())
                if suppressed <= allowance and passed.any():
                    cost = discernibility(sizes[passed], suppressed)
                    found = Solution(node, cost, int(passed.sum()), suppressed)
                    if best is None or found.rank < best.rank:
                        best, limit = found, cost
            done += int(layer.sum())
            progress(done, bound.size)
        return best, evaluated


def _bisection_order(low: int, high: int) -> list[int]:
    """The middle first: a node there bounds the most others, whichever way it turns out."""
    order, spans = [], [(low, high)]
    for start, stop in spans:
        if start <= stop:
            middle = (start + stop) // 2
            order.append(middle)
            spans += [(middle + 1, stop), (start, middle - 1)]
    return order
