"""Ways to deal rows to clients. Each returns the client of every row."""

import heapq

import numpy as np

from fedsim.core.arrays import Bools, Floats, Ints

_BALANCING_PASSES = 200


def iid(rows: int, shares: Floats, rng: np.random.Generator) -> Ints:
    """Random rows, client i getting the fraction `shares[i]` of them."""
    edges = np.rint(np.cumsum(shares) / shares.sum() * rows)
    return rng.permutation(np.searchsorted(edges, np.arange(rows), side="right"))


def dirichlet(labels: Ints, shares: Floats, alpha: float, rng: np.random.Generator) -> Ints:
    """Label skew: each client's label mix starts as a draw from Dirichlet(`alpha`).

    The mixes are then rescaled until they use every row and keep the clients' `shares`, so that a
    small `alpha` does not leave clients empty.
    """
    classes, totals = np.unique(labels, return_counts=True)
    amounts = rng.dirichlet(np.full(len(classes), alpha), size=len(shares)) + 1e-9
    for _ in range(_BALANCING_PASSES):
        amounts *= (shares / amounts.sum(axis=1))[:, None]
        amounts *= totals / amounts.sum(axis=0)
    owners = np.empty(len(labels), int)
    for label, total, amount in zip(classes, totals, amounts.T, strict=True):
        owners[labels == label] = iid(total, amount, rng)
    return owners


def by_value(values: Ints, clients: int) -> Ints:
    """Rows with one value stay together. The largest groups go first, to the emptiest client."""
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    loads = [(0, client) for client in range(clients)]
    owners = np.empty(len(sizes), int)
    for group in np.argsort(-sizes, kind="stable"):
        load, owners[group] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[group]), int(owners[group])))
    return owners[groups]


def spread(values: Ints, rare: Bools, parts: int) -> Ints:
    """As `by_value`, but the `rare` rows are evened out first, and the other rows follow theirs."""
    owners = np.full(values.max() + 1, -1)
    owners[values[rare]] = by_value(values[rare], parts)
    rest = owners[values] < 0
    owners[values[rest]] = by_value(values[rest], parts)
    return owners[values]


def kept_together(rows: Ints, owners: Ints, people: Ints | None) -> Ints:
    """Each person's rows follow the one that comes first in the table."""
    if people is None:
        return owners
    order = np.argsort(rows)
    _, first, whose = np.unique(people[rows[order]], return_index=True, return_inverse=True)
    together = np.empty_like(owners)
    together[order] = owners[order][first][whose]
    return together
