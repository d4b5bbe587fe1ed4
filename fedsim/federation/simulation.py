"""Puts the two apps on a Grid: in this process, or with the clients on Ray."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable, Mod

from fedsim.aggregation.protocol import AggregationProtocol
from fedsim.core.arrays import Floats
from fedsim.federation import cluster, records
from fedsim.federation.batching import Batcher
from fedsim.federation.client import client_app
from fedsim.federation.grid import InProcessGrid, node_of
from fedsim.federation.local_training import Task
from fedsim.federation.server import Policy, Round, Server, server_app
from fedsim.federation.transport import RECORD, aggregation_mod, dropout_mod
from fedsim.models.flat import FlatModel
from fedsim.models.seeding import reseed


@dataclass(frozen=True)
class Attendance:
    """Of `clients`, who is `invited(round)`, and whether one `leaves(client, round)` midway."""

    clients: int
    invited: Callable[[int], Sequence[int]]
    leaves: Callable[[int, int], bool]


@dataclass(frozen=True)
class OnRay:
    """Clients run on the cluster at `address`, or on a new one, except for those kept `here`."""

    address: str | None = None
    here: tuple[int, ...] = ()


@dataclass
class Position:
    """How far a federation has come. A simulation goes on from here, and keeps it up to date."""

    weights: Floats
    rounds: int = 0
    states: dict[int, RecordDict] = field(default_factory=dict)
    """What each client's mods keep in its Flower context."""

    def state_dict(self) -> dict[str, Any]:
        """Without the protocol's record: its keys stay off the disk, and new ones do as well."""
        states = {
            client: kept
            for client, state in self.states.items()
            if (kept := {name: record for name, record in state.items() if name != RECORD})
        }
        return {"weights": self.weights, "rounds": self.rounds, "states": states}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self.weights, self.rounds = saved["weights"], saved["rounds"]
        self.states = {client: RecordDict(kept) for client, kept in saved["states"].items()}


def simulate(
    task: Task,
    protocol: AggregationProtocol,
    attendance: Attendance,
    *,
    rounds: int,
    on_round: Callable[[Round], None],
    mods: Sequence[Mod] = (),
    policy: Policy = Policy(),  # noqa: B008 (it is frozen)
    watched: Sequence[int] = (),
    seed: int = 0,
    position: Position | None = None,
    ray: OnRay | None = None,
) -> None:
    """Train `task`. The `mods` run inside the protocol, on updates that are not yet masked.

    The server keeps the uploads of the `watched` clients.
    """
    position = position or Position(FlatModel(task.module).read())
    dice = _Dice(seed, attendance.clients)
    aggregating = aggregation_mod(lambda size: protocol, in_the_clear=policy.reads_replies)
    chain = [dropout_mod(attendance.leaves), aggregating, dice.mod, *mods]

    def finish(finished: Round) -> None:
        position.weights, position.rounds = finished.after, finished.number
        on_round(finished)

    def invited(number: int) -> list[int]:
        return [node_of(client) for client in attendance.invited(number)]

    if numbers := range(position.rounds + 1, rounds + 1):
        with _grid(task, chain, attendance, rounds, ray) as grid:
            nodes, at_once = set(map(node_of, watched)), grid.at_once(len(position.weights))
            server = Server(protocol, policy, invited, dice.cast_for_server, nodes, at_once)
            position.states = grid.states(position.states)
            grid.serve(server_app(server, position.weights, numbers, finish))
    dice.cast_for_server(rounds + 1, 0)


@contextmanager
def _grid(
    task: Task, mods: Sequence[Mod], attendance: Attendance, rounds: int, ray: OnRay | None
) -> Iterator[InProcessGrid]:
    if ray is None:
        batcher = Batcher.if_it_suits(task, attendance.invited, rounds)
        yield InProcessGrid(client_app(task, mods, batcher), attendance.clients)
        return
    with cluster.connected(ray.address):
        from fedsim.federation.ray_grid import RayGrid

        grid = RayGrid(client_app(task, mods), attendance.clients, ray.here)
        with grid.with_workers(task, mods, len(attendance.invited(1))):
            yield grid


@dataclass(frozen=True)
class _Dice:
    """Seeds the global generators anew for each party in each round.

    What one party draws then depends neither on where the others run, nor on where a run resumed.
    """

    seed: int
    clients: int

    def mod(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        self._cast(records.round_in(message), records.client_in(context))
        return call_next(message, context)

    def cast_for_server(self, number: int, turn: int) -> None:
        self._cast(number, self.clients + turn)

    def _cast(self, number: int, party: int) -> None:
        # Counted, not hashed: the generators take 32 bits, among which hashes would collide.
        reseed(self.seed + number * (self.clients + 2) + party)
