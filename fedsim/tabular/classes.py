"""Equivalence classes, and the measures of each: k, l-diversity and t-closeness.

Classes hold only the sensitive values that occur in them, so nothing here costs classes × values.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from fedsim.core.arrays import Floats, Ints

_MAX_KEY = 2**62


def group(columns: Iterable[Ints]) -> Ints:
    """Numbers the distinct rows of codes from 0, without gaps. −1 counts as an ordinary code."""
    keys: Ints = np.zeros(1, np.int64)
    size = 1
    for codes in columns:
        radix = int(codes.max(initial=0)) + 2
        if size * radix > _MAX_KEY:
            keys, distinct = pd.factorize(keys)
            size = len(distinct)
        keys, size = keys * radix + codes + 1, size * radix
    return pd.factorize(keys)[0]


def one_row_each(ids: Ints) -> Ints:
    """The position of a row of each group."""
    rows = np.empty(int(ids.max(initial=-1)) + 1, np.intp)
    rows[ids] = np.arange(len(ids))
    return rows


def tally(ids: Ints, weights: Ints | None = None, length: int = 0) -> Ints:
    return np.bincount(ids, weights, length).astype(np.int64, copy=False)


@dataclass(frozen=True)
class Classes:
    """The last three arrays have an entry for each value in each class, by class and then value."""

    sizes: Ints
    owner: Ints
    value: Ints
    count: Ints

    @classmethod
    def of(cls, ids: Ints, sensitive: Ints | None = None, weights: Ints | None = None) -> Self:
        """A row with a missing sensitive value adds to its class's size, and to nothing else."""
        sizes = tally(ids, weights)
        if sensitive is None:
            empty = np.zeros(0, np.int64)
            return cls(sizes, empty, empty, empty)
        radix = int(sensitive.max(initial=0)) + 2
        cells = ids.astype(np.int64) * radix + sensitive + 1
        if len(sizes) * radix <= 4 * len(ids):
            counts = tally(cells, weights)
            cells = np.flatnonzero(counts)
            counts = counts[cells]
        else:
            cells, places = np.unique(cells, return_inverse=True)
            counts = tally(places, weights)
        owner, value = np.divmod(cells, radix)
        known = value > 0
        return cls(sizes, owner[known], value[known] - 1, counts[known])

    def __len__(self) -> int:
        return len(self.sizes)

    def total(self, per_entry: Floats | Ints) -> Floats:
        return np.bincount(self.owner, per_entry, len(self)).astype(float, copy=False)

    def highest(self, per_entry: Floats | Ints, empty: float = 0.0) -> Floats:
        highest = np.full(len(self), empty)
        np.maximum.at(highest, self.owner, per_entry.astype(float, copy=False))
        return highest

    @cached_property
    def known(self) -> Floats:
        """The rows of each class that have a sensitive value."""
        return self.total(self.count)

    @cached_property
    def share(self) -> Floats:
        return self.count / self.known[self.owner]

    @cached_property
    def distinct(self) -> Ints:
        return tally(self.owner, None, len(self))

    def entropy_l(self) -> Floats:
        entropy = self.total(-self.share * np.log(self.share))
        return np.where(self.distinct > 0, np.exp(entropy), 0)

    @cached_property
    def _rank(self) -> Ints:
        """0 for the commonest value of its class."""
        order = np.lexsort((-self.count, self.owner))
        rank = np.empty(len(order), np.int64)
        rank[order] = np.arange(len(order)) - (np.cumsum(self.distinct) - self.distinct)[self.owner]
        return rank

    def _rows_outside_top(self, commonest: int) -> Floats:
        return self.total(self.count * (self._rank >= commonest))

    def recursive_c(self, diversity: int) -> Floats:
        """Recursive (c, l)-diversity holds for every c above this (Machanavajjhala et al. 2006)."""
        tail, never = self._rows_outside_top(diversity - 1), np.full(len(self), np.inf)
        return np.asarray(np.divide(self.highest(self.count), tail, out=never, where=tail > 0))

    def disclosure(self, negations: int) -> Floats:
        """The surest belief of an adversary who can rule out this many values for one person."""
        top = self.highest(self.count)
        return np.asarray(top / np.maximum(top + self._rows_outside_top(negations + 1), 1))

    def equal_distance(self, overall: Floats) -> Floats:
        """The earth mover's distance from the `overall` shares, all values being equally far."""
        return self.total(np.maximum(self.share - overall[self.value], 0))

    def ordered_distance(self, overall: Floats) -> Floats:
        """The same, for values in a row at equal steps (Li, Li and Venkatasubramanian 2007).

        A class's cumulative share is flat between its own values, so each flat stretch is
        compared with the table's by one search and two prefix sums.
        """
        values, cumulative = len(overall), np.cumsum(overall)
        area = np.append(0, np.cumsum(cumulative))
        before = (np.cumsum(self.known) - self.known)[self.owner]
        level = (np.cumsum(self.count) - before) / self.known[self.owner]
        first = np.diff(self.owner, prepend=-1) != 0
        start = self.value
        stop = np.where(np.roll(first, -1), values, np.roll(start, -1))
        cross = np.searchsorted(cumulative, level).clip(start, stop)
        above = level * (cross - start) - (area[cross] - area[start])
        below = area[stop] - area[cross] - level * (stop - cross)
        return (self.total(above + below + first * area[start]) / max(values - 1, 1)).clip(0)


def shares(sensitive: Ints, weights: Ints | None, values: int) -> Floats:
    """The share of each sensitive value among the rows that have one."""
    counts = tally(sensitive + 1, weights, values + 1)[1:]
    return np.asarray(counts / counts.sum())


def discernibility(sizes: Ints, suppressed: int) -> int:
    """Each row costs its class's size, and a suppressed row the whole table's."""
    return int(sizes @ sizes) + suppressed * (int(sizes.sum()) + suppressed)
