"""Finds rows of totals, subtotals and averages by their numbers.

A row is suspect if its numbers equal the sums or the means of a run of other rows. A record can do
so by chance, so each match is weighed by a rough estimate of that chance.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedsim.core.arrays import Bools, Floats, Ints

_MAX_CHANCE = 0.01
"""That a file's records hold a match as good."""
_ORDINARY_ROWS_TRIED = 30
"""A sum of many rows is beyond any record, so only about this many records could match one."""
_LONGEST_FIRST_GROUP = 5_000
_FEW_ROWS = 5
_PLACES = 6


@dataclass(frozen=True)
class _Runs:
    """For each of some `rows`, the others from a start up to an end, but for those `skipped`."""

    rows: Ints
    starts: Ints
    ends: Ints
    skipped: Bools

    def sums(self, values: Floats | Bools) -> Floats:
        values = np.where(self.skipped, 0.0, values)
        running = np.concatenate([[0], np.cumsum(values)])
        inside = (self.starts <= self.rows) & (self.rows < self.ends)
        return np.asarray(running[self.ends] - running[self.starts] - values[self.rows] * inside)


@dataclass(frozen=True)
class _Column:
    values: Floats
    """0 where there is none."""
    known: Bools
    step: float
    """All values are multiples of it."""

    @classmethod
    def of(cls, values: Floats) -> Self:
        known = np.abs(values) < 1e12
        step = np.gcd.reduce(np.rint(values[known] * 10**_PLACES).astype(np.int64)) or 1
        return cls(np.where(known, values, 0), known, step / 10**_PLACES)

    def reversed(self) -> Self:
        return replace(self, values=self.values[::-1], known=self.known[::-1])

    def chances(self, runs: _Runs, may_average: Bools) -> Floats:
        """That each row has its run's sum or mean by chance; NaN where it has neither."""
        own, sums, sizes = self.values[runs.rows], runs.sums(self.values), runs.sums(self.known)
        # A key that a run of rows shares is also their mean.
        possible = (own != 0) & (own != self.values[runs.rows - 1])
        possible &= runs.sums(self.values != 0) >= 2
        # Fractions that were rounded for display add up to a little more or less.
        slack = self.step / 2 * np.sqrt(sizes) * (self.step < 1) + 1e-12 * np.abs(sums)
        is_sum = possible & (np.abs(own - sums) <= slack)
        places, gap = _last_places(own), np.abs(own - sums / np.maximum(sizes, 1))
        is_mean = possible & may_average & (gap <= places / 2 + 1e-9)
        chances = np.full(len(own), np.nan)
        if (found := is_sum | is_mean).any():
            width = np.where(is_sum, 2 * slack, places)[found].clip(self.step)
            chances[found] = self._chances_of(own[found], width, is_sum[found])
        return chances

    def _chances_of(self, own: Floats, width: Floats, is_sum: Bools) -> Floats:
        """That a record's value falls into a window of that `width` around a sum or a mean."""
        size, ordered = np.abs(own), np.sort(self.values[self.known])
        # The further a sum lies beyond the other values, the less a record could be it.
        smaller = np.searchsorted(np.sort(np.abs(ordered)), size / 1.5)
        as_large = len(ordered) - smaller
        of_sum = width / size * np.minimum(1, as_large / 10)
        spread = max(np.subtract(*np.quantile(ordered, [0.75, 0.25])), self.step)
        equal = np.searchsorted(ordered, own, "right") - np.searchsorted(ordered, own)
        common = (equal - 1) / len(ordered)
        chances = np.where(is_sum, of_sum, width / spread)
        return np.asarray(np.maximum(chances, common).clip(max=1))


def _last_places(values: Floats) -> Floats:
    """1 for 43, and 0.01 for 43.27."""
    places = sum(np.round(values, at) != values for at in range(_PLACES))
    return np.asarray(10.0**-places)


def first_total(numbers: Iterable[Floats], groups: list[Ints], odd: Bools) -> int | None:
    """The position of the first row of totals or averages, given the columns of `numbers`.

    Rows with one code in one of the `groups` may have a subtotal. An `odd` row lacks what records
    have, and so needs less to be a total.
    """
    columns = list(map(_Column.of, numbers))
    below = _totals_below(columns, groups, odd)
    mirrored = [each.reversed() for each in columns], [codes[::-1] for codes in groups], odd[::-1]
    above = (len(odd) - 1 - at for at in _totals_below(*mirrored))
    return min([*below, *above], default=None)


def _totals_below(columns: list[_Column], groups: list[Ints], odd: Bools) -> Iterator[int]:
    """The rows that sum up rows above them, or all the others."""
    for runs in _runs(groups, odd):
        rows, last = runs.rows, runs.rows == len(odd) - 1
        chances = np.array([each.chances(runs, odd[rows] | last) for each in columns])
        filled = np.sum([each.values[rows] != 0 for each in columns], axis=0)
        # Few records are both odd and last.
        tried = odd.sum() * np.where(last, 0.1, 1) + _ORDINARY_ROWS_TRIED * ~odd[rows]
        # Columns such as pay and tax match together, which is common for the sum of a few rows.
        few = ~odd[rows] & ~last & (runs.ends - runs.starts < _FEW_ROWS)
        chance = np.where(few, np.fmin.reduce(chances), np.nanprod(chances, axis=0))
        unlikely = chance * tried < _MAX_CHANCE
        yield from rows[unlikely & (np.isfinite(chances).sum(axis=0) >= filled / 2)].tolist()


def _runs(groups: list[Ints], odd: Bools) -> Iterator[_Runs]:
    everyone, nobody = np.arange(len(odd)), np.zeros(len(odd), bool)
    rows = everyone[odd | (everyone < _LONGEST_FIRST_GROUP) | (everyone == len(odd) - 1)]
    top = np.zeros_like(rows)
    yield _Runs(rows, top, rows, nobody)
    yield _Runs(rows, top, top + len(odd), nobody)
    if not len(rows := everyone[odd & (everyone > 0)]):
        return
    yield _Runs(rows, np.zeros_like(rows), rows, odd)
    yield _Runs(rows, np.concatenate([[int(odd[0])], rows[:-1] + 1]), rows, nobody)
    for codes in groups:
        starts = np.maximum.accumulate(everyone * (codes != np.roll(codes, 1)))[rows - 1]
        if (long := rows - starts >= 2).any():
            yield _Runs(rows[long], starts[long], rows[long], nobody)
