"""Mondrian (LeFevre, DeWitt and Ramakrishnan 2006): cut the widest column near its median, while
both sides meet the criteria. Equal values stay together, so classes never overlap.

Many regions are cut in one pass, in batches small enough to stay in the processor's cache.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.tabular.classes import Classes, group, one_row_each, tally
from fedsim.tabular.criteria import Criteria

_BATCH_ROWS = 50_000


@dataclass(frozen=True)
class Axis:
    ranks: Ints
    """The rank of each row's value, from 0."""
    positions: Floats
    """Where each rank lies along the axis, rising from 0 to 1."""


@dataclass(frozen=True)
class _Regions:
    rows: Ints
    """The rows of the first region, then those of the second, and so on."""
    lengths: Ints
    tried: Bools
    """Shape (regions, columns): where a cut was refused."""

    @property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def of_row(self) -> Ints:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def only(self, chosen: Bools) -> "_Regions":
        rows = self.rows[np.repeat(chosen, self.lengths)]
        return _Regions(rows, self.lengths[chosen], self.tried[chosen])


def partition(
    axes: Sequence[Axis],
    sensitive: Ints | None,
    criteria: Criteria,
    progress: Callable[[int, int], None],
) -> Ints:
    """Each row's class. The table as a whole must meet the criteria."""
    distinct = group([axis.ranks for axis in axes] + ([] if sensitive is None else [sensitive]))
    rows = one_row_each(distinct)
    ranks = np.column_stack([axis.ranks[rows].astype(np.int32) for axis in axes])
    values, weights = None if sensitive is None else sensitive[rows], tally(distinct)
    ids, classes, done = np.empty(len(rows), np.int64), 0, 0
    batches = [
        _Regions(np.arange(len(rows)), np.array([len(rows)]), np.zeros((1, len(axes)), bool))
    ]
    while batches:
        regions = batches.pop()
        count = len(regions.lengths)
        if len(regions.rows) > _BATCH_ROWS and count > 1:
            first_half = np.arange(count) < count // 2
            batches += [regions.only(first_half), regions.only(~first_half)]
            continue
        widths = _widths(regions, ranks, axes)
        large = np.add.reduceat(weights[regions.rows], regions.starts) >= 2 * criteria.k
        active = large & (widths.max(axis=1) > 0)
        finished = regions.only(~active)
        ids[finished.rows] = classes + finished.of_row
        classes, done = classes + len(finished.lengths), done + len(finished.rows)
        progress(done, len(rows))
        if active.any():
            columns = widths[active].argmax(axis=1)
            batches.append(_cut(regions.only(active), columns, ranks, values, weights, criteria))
    return ids[distinct]


def _widths(regions: _Regions, ranks: Ints, axes: Sequence[Axis]) -> Floats:
    own, starts = ranks[regions.rows], regions.starts
    low, high = np.minimum.reduceat(own, starts), np.maximum.reduceat(own, starts)
    widths = [
        axis.positions[high[:, at]] - axis.positions[low[:, at]] for at, axis in enumerate(axes)
    ]
    return np.where(regions.tried, 0, np.column_stack(widths))


def _cut(
    regions: _Regions,
    columns: Ints,
    ranks: Ints,
    values: Ints | None,
    weights: Ints,
    criteria: Criteria,
) -> _Regions:
    region, starts, count = regions.of_row, regions.starts, len(regions.lengths)
    keys = (region << 32) + ranks[regions.rows, columns[region]]
    order = np.argsort(keys)
    rows, keys = regions.rows[order], keys[order]
    weight = weights[rows]
    totals = np.add.reduceat(weight, starts)
    before = np.cumsum(weight) - weight - (np.cumsum(totals) - totals)[region]
    # The most even cut between two different values; of two such, the lower.
    imbalance = np.abs(2 * before - totals[region])
    imbalance[np.diff(keys, prepend=-1) == 0] = totals.max()
    position = np.arange(len(rows))
    cuts = np.minimum.reduceat(imbalance * len(rows) + position, starts) % len(rows)
    sides = 2 * region + (position >= cuts[region])
    halves = Classes.of(sides, None if values is None else values[rows], weight)
    allowed = criteria.met(halves).reshape(count, 2).all(axis=1)
    left = np.where(allowed, cuts - starts, regions.lengths)
    lengths = np.column_stack([left, regions.lengths - left]).ravel()
    tried = regions.tried.copy()
    tried[np.arange(count), columns] = True
    tried[allowed] = False
    return _Regions(rows, lengths[lengths > 0], tried.repeat(2, axis=0)[lengths > 0])
