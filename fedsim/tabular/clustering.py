"""Classes of k similar rows, for clustering and microaggregation.

Within blocks of nearby rows this is MDAV (Domingo-Ferrer and Torra 2005): the row farthest from
the centre takes its k − 1 nearest, then the row farthest from that one does. A class that fails
another criterion then merges with its nearest neighbour, until none fails.
"""

from collections.abc import Callable, Iterator

import numpy as np

from fedsim.core.arrays import Floats, Ints
from fedsim.tabular.classes import Classes
from fedsim.tabular.criteria import Criteria

MAX_ROWS = 1_000_000
_BLOCK_ROWS = 2_000
_NEIGHBOURS = 64
"""A class looks for its nearest among this many on each side, in the order that they were made."""


def partition(
    points: Floats, sensitive: Ints | None, criteria: Criteria, progress: Callable[[int, int], None]
) -> Ints:
    """Each row's class. The table as a whole must meet the criteria."""
    ids: Ints = np.empty(len(points), np.int64)
    k, count, done = max(criteria.k, 2), 0, 0
    for block in _blocks(points, max(_BLOCK_ROWS, 4 * k)):
        for members in _mdav(points[block].astype(float), k):
            ids[block[members]] = count
            count += 1
        done += len(block)
        progress(done, len(points))
    while not (passed := criteria.met(Classes.of(ids, sensitive))).all():
        ids = _merge_failing(points, ids, np.flatnonzero(~passed))
    return ids


def _blocks(points: Floats, most: int) -> Iterator[Ints]:
    waiting: list[Ints] = [np.arange(len(points))]
    while waiting:
        rows = waiting.pop()
        if len(rows) <= most:
            yield rows
            continue
        own = points[rows]
        column = own[:, own.var(axis=0).argmax()]
        order = np.argsort(column, kind="stable")
        # Keep equal rows together by cutting between two values, unless a block would be small.
        edges = np.flatnonzero(np.diff(column[order])) + 1
        edges = edges[np.minimum(edges, len(rows) - edges) >= max(most // 4, len(rows) // 20)]
        cut = edges[np.abs(edges - len(rows) / 2).argmin()] if len(edges) else len(rows) // 2
        waiting += np.split(rows[order], [cut])


def _mdav(points: Floats, k: int) -> Iterator[Ints]:
    points = points - points.mean(axis=0)
    points = points[:, points.any(axis=0)]
    lengths, free = (points**2).sum(axis=1), np.ones(len(points), bool)
    left, total, anchor = len(points), points.sum(axis=0), None
    while left >= 2 * k:
        start = total / left if anchor is None else anchor
        seed = points[np.where(free, lengths - 2 * (points @ start), -np.inf).argmax()]
        distances = np.where(free, lengths - 2 * (points @ seed), np.inf)
        members = np.argpartition(distances, k - 1)[:k]
        yield members
        free[members] = False
        left, total = left - k, total - points[members].sum(axis=0)
        anchor = seed if anchor is None else None
    yield np.flatnonzero(free)


def _merge_failing(points: Floats, ids: Ints, failing: Ints) -> Ints:
    sizes = np.bincount(ids)
    count = len(sizes)
    centres = np.column_stack([np.bincount(ids, feature) / sizes for feature in points.T])
    partner, nearest = failing.copy(), np.full(len(failing), np.inf)
    reach = min(_NEIGHBOURS, count - 1)
    for step in (*range(-reach, 0), *range(1, reach + 1)):
        other = (failing + step) % count
        distance = ((centres[failing] - centres[other]) ** 2).sum(axis=1)
        partner, nearest = np.where(distance < nearest, other, partner), np.fmin(distance, nearest)
    # Pairs only: a chain of failing classes would swallow more than it needs.
    taken, merged = np.zeros(count, bool), np.arange(count)
    for at in np.argsort(nearest, kind="stable").tolist():
        pair = [failing[at], partner[at]]
        if not taken[pair].any():
            taken[pair] = True
            merged[pair] = min(pair)
    return np.unique(merged, return_inverse=True)[1][ids]
