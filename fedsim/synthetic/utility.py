"""How close synthetic rows are to real ones, in marginals and in counting queries."""

from dataclasses import dataclass
from itertools import combinations, islice
from typing import Self

import numpy as np

from fedsim.core.arrays import Floats, Ints

_BINS = 10
_PAIRS, _QUERIES = 300, 1_000
_SANITY_BOUND = 0.01
"""A query's error is relative to its true share, or to this if that is smaller."""


@dataclass(frozen=True)
class UtilityQueries:
    """The questions are chosen once, from the real rows, and put to each other set.

    Numbers count by their decile, and pixels as dark, grey or light.
    """

    edges: list[Floats | None]
    real: Ints
    pairs: list[tuple[int, ...]]
    queries: list[tuple[Ints, Ints]]

    @classmethod
    def of(cls, real: Floats, levels: Ints, pixels: int, rng: np.random.Generator) -> Self:
        edges = [None if n else _deciles(column) for column, n in zip(real.T, levels, strict=True)]
        if pixels:
            thirds = np.linspace(real[:, :pixels].min(), real[:, :pixels].max(), 4)[1:-1]
            edges[:pixels] = [thirds] * pixels
        cells = _binned(real, edges)
        varying = np.flatnonzero((cells != cells[0]).any(axis=0))
        varying = varying if len(varying) else np.arange(cells.shape[1])
        pairs: list[tuple[int, ...]] = list(islice(combinations(varying.tolist(), 2), _PAIRS + 1))
        if len(pairs) > _PAIRS:
            pairs = [tuple(rng.choice(varying, 2, replace=False)) for _ in range(_PAIRS)]
        chosen = (rng.permutation(varying)[: rng.integers(1, 4)] for _ in range(_QUERIES))
        queries = [(columns, cells[rng.integers(len(cells)), columns]) for columns in chosen]
        return cls(edges, cells, pairs, queries)

    def distances(self, rows: Floats) -> tuple[Floats, float | None, float]:
        """Total variation by column, its mean over pairs, and the queries' mean relative error."""
        cells = _binned(rows, self.edges)
        singles = [_variation(self.real[:, [at]], cells[:, [at]]) for at in range(cells.shape[1])]
        doubles = [_variation(self.real[:, pair], cells[:, pair]) for pair in self.pairs]
        true, found = (
            np.array([(each[:, own] == values).all(axis=1).mean() for own, values in self.queries])
            for each in (self.real, cells)
        )
        error = float((np.abs(found - true) / true.clip(_SANITY_BOUND)).mean())
        return np.array(singles), float(np.mean(doubles)) if doubles else None, error


def _deciles(numbers: Floats) -> Floats:
    """Bin edges at the deciles, or evenly spaced if many coincide, as in a mostly zero column."""
    present = np.zeros(1) if np.isnan(numbers).all() else numbers[~np.isnan(numbers)].astype(float)
    steps = np.arange(1, _BINS) / _BINS
    by_rows = np.unique(np.quantile(present, steps))
    return by_rows if len(by_rows) > _BINS // 2 else present.min() + steps * np.ptp(present)


def _binned(rows: Floats, edges: list[Floats | None]) -> Ints:
    columns = [
        column if own is None else np.where(np.isnan(column), _BINS, np.searchsorted(own, column))
        for column, own in zip(rows.T, edges, strict=True)
    ]
    return np.asfortranarray(np.column_stack(columns), np.int32)


def _variation(first: Ints, second: Ints) -> float:
    both = np.concatenate([first, second]).astype(np.int64)
    cell = np.unique(both[:, 0] << 32 | both[:, -1], return_inverse=True)[1]
    signs = np.repeat([1 / len(first), -1 / len(second)], [len(first), len(second)])
    return float(np.abs(np.bincount(cell, signs)).sum() / 2)
