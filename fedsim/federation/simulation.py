"""Puts the two apps on the in-process Grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from flwr.clientapp.typing import Mod

from fedsim.aggregation.protocol import AggregationProtocol
from fedsim.federation.client import Task, client_app
from fedsim.federation.grid import InProcessGrid, node_of
from fedsim.federation.server import Policy, Round, server_app
from fedsim.federation.transport import aggregation_mod, dropout_mod
from fedsim.models.flat import FlatModel


@dataclass(frozen=True)
class Attendance:
    """Of `clients`, who is `invited(round)`, and whether one `leaves(client, round)` midway."""

    clients: int
    invited: Callable[[int], Sequence[int]]
    leaves: Callable[[int, int], bool]


def simulate(
    task: Task,
    protocol: AggregationProtocol,
    attendance: Attendance,
    *,
    rounds: int,
    on_round: Callable[[Round], None],
    mods: Sequence[Mod] = (),
    policy: Policy = Policy(),  # noqa: B008 (it is frozen)
) -> None:
    """Train `task`. The `mods` run inside the protocol, on updates that are not yet masked."""
    outer = [dropout_mod(attendance.leaves), aggregation_mod(lambda size: protocol)]
    outer += policy.strategy.mods if policy.strategy else []
    grid = InProcessGrid(client_app(task, [*outer, *mods]), attendance.clients)

    def invited(number: int) -> list[int]:
        return [node_of(client) for client in attendance.invited(number)]

    initial = FlatModel(task.module).read()
    grid.serve(server_app(initial, rounds, protocol, policy, invited, on_round))
