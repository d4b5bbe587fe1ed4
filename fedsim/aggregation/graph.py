"""Who masks with whom, and how many must stay (Bell, Bonawitz, Gascón, Lepoint, Raykova, CCS 2020).

Clients sit on a ring in random order, and each neighbours the nearest on either side. A client and
its neighbours are its neighbourhood, which holds the shares of its secrets.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np

from fedsim.aggregation.protocol import AggregationError, Setup
from fedsim.aggregation.wire import Traffic
from fedsim.core.errors import InputError

# The chance, each round, of a graph that exposes some client, and of one that loses some secret.
_EXPOSURE = Fraction(1, 2**40)
_LOSS = Fraction(1, 2**20)
# In a small cohort the rates round down to nobody, and a sparse graph would save little.
_FEWEST_NEIGHBOURS = 20
_SEARCHED_IN_FULL = 200


@dataclass(frozen=True)
class Plan:
    neighbours: int
    threshold: int

    def check_roster(self, roster: Mapping[int, bytes], client: int, own: bytes) -> None:
        """A client's check of the keys that the server says its neighbourhood has."""
        if roster.get(client) != own:
            raise AggregationError("forged: the roster lacks our key")
        if not self.threshold <= len(roster) <= self.neighbours + 1:
            raise AggregationError(
                f"refused: a neighbourhood of {len(roster)} is not what was agreed"
            )

    def check_remaining(self, remaining: Set[int], earlier: Set[int], client: int) -> None:
        """A client's check of who the server says is still there."""
        if client not in remaining or not remaining <= earlier:
            raise AggregationError("forged: the list lacks us or names a stranger")
        if len(remaining) < self.threshold:
            raise AggregationError(f"refused: {len(remaining)} are left, below the threshold")


@lru_cache(maxsize=64)
def plan(setup: Setup) -> Plan:
    """The fewest neighbours that withstand the stated corruption and dropout; else everyone."""
    others = setup.clients - 1
    if setup.neighbours is not None:
        neighbours = min(setup.neighbours, others)
    elif setup.threshold is not None:
        neighbours = others
    else:
        neighbours = _FEWEST_NEIGHBOURS
        while neighbours < others and not _is_safe(setup, neighbours):
            # Each try costs more than the last, so large counts go up by a tenth.
            neighbours += 2 if neighbours < _SEARCHED_IN_FULL else neighbours // 20 * 2
        neighbours = min(neighbours, others)
    if neighbours % 2 and neighbours < others:
        raise InputError(
            f"A ring needs an even number of neighbours, not {neighbours}, or all {others}."
        )
    threshold = setup.threshold or _threshold(setup, neighbours)
    # With half or fewer, a server could get one secret from each half of a neighbourhood.
    if not (neighbours + 1) / 2 < threshold <= neighbours + 1:
        raise InputError(
            f"With {neighbours} neighbours the threshold must be from {(neighbours + 1) // 2 + 1} "
            f"to {neighbours + 1}, not {threshold}."
        )
    return Plan(neighbours, threshold)


def _most_among(setup: Setup, rate: float, neighbours: int, chance: Fraction) -> int:
    """Bounds how many neighbours of any client are corrupt, or gone, if `rate` of all clients are.

    It is a hypergeometric tail with a union bound over the clients, and fails with `chance`.
    """
    others = setup.clients - 1
    marked = min(others, math.floor(rate * setup.clients + 1e-9))
    allowed, ways = math.comb(others, neighbours) * chance / setup.clients, 0
    for count in range(min(marked, neighbours), 0, -1):
        ways += math.comb(marked, count) * math.comb(others - marked, neighbours - count)
        if ways > allowed:
            return count
    return 0


def _threshold(setup: Setup, neighbours: int) -> int:
    """The least size at which any two groups in a neighbourhood share an honest member."""
    corrupt = _most_among(setup, setup.corruption, neighbours, _EXPOSURE)
    return (neighbours + 1 + corrupt) // 2 + 1


def _is_safe(setup: Setup, neighbours: int) -> bool:
    # The honest survivors stay connected unless half a neighbourhood in a row is corrupt or gone.
    unusable = math.floor((setup.corruption + setup.dropout) * setup.clients + 1e-9)
    cut = math.prod(max(0, unusable - at) / (setup.clients - at) for at in range(neighbours // 2))
    if setup.clients * cut > _EXPOSURE:
        return False
    gone = _most_among(setup, setup.dropout, neighbours, _LOSS)
    return neighbours - gone >= _threshold(setup, neighbours)


class Ring:
    """One round's graph."""

    def __init__(self, setup: Setup, clients: Sequence[int], number: int) -> None:
        if len(clients) > setup.clients:
            raise InputError(
                f"{len(clients)} clients take part, but the setup allows {setup.clients}. Raise it."
            )
        self._plan = plan(setup)
        rng = np.random.default_rng(None if setup.seed is None else [setup.seed, number])
        ordered = sorted(clients)
        self._order = [ordered[at] for at in rng.permutation(len(ordered))]
        self._place = {client: at for at, client in enumerate(self._order)}
        self._complete = self._plan.neighbours >= len(clients) - 1
        self._reach = self._plan.neighbours // 2

    def around(self, client: int, among: Collection[int]) -> list[int]:
        """The client's neighbourhood, itself included, as far as it lies in `among`."""
        near: Iterable[int] = self._order
        if not self._complete:
            places = range(self._place[client] - self._reach, self._place[client] + self._reach + 1)
            near = (self._order[at % len(self._order)] for at in places)
        return sorted(other for other in near if other in among)

    def require(
        self, present: Collection[int], traffic: Traffic, stage: str, of: Iterable[int] = ()
    ) -> None:
        """Abort unless every neighbourhood of `present` and `of` keeps its threshold."""
        sizes = (len(self.around(client, present)) for client in {*present, *of})
        fewest = len(present) if self._complete else min(sizes, default=0)
        traffic.require(fewest, self._plan.threshold, stage)
        if not self._complete:
            places = sorted(self._place[client] for client in present)
            gaps = np.diff(places, append=places[0] + len(self._order))
            # Each piece of a ring that is cut twice would have its own sum unmasked.
            if (gaps > self._reach).sum() > 1:
                raise traffic.abort(f"dropouts cut the ring in pieces at the {stage} stage")
