"""The ServerApp: each round, move the model by the aggregate of the clients' updates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from flwr.app import Context, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedsim.aggregation.protocol import (
    Aggregate,
    AggregationError,
    AggregationProtocol,
    Contribution,
)
from fedsim.arrays import Floats
from fedsim.federation import records
from fedsim.federation.strategies import StrategyRunner
from fedsim.federation.transport import GridExchange


@dataclass(frozen=True)
class Round:
    """All that the server knows once a round is over. Clients are named by their Flower node."""

    number: int
    before: Floats
    after: Floats
    aggregate: Aggregate | None
    """None if the round aborted, in which case the model has not moved."""
    uploads: Mapping[int, bytes]
    bytes_received: int


@dataclass(frozen=True)
class Policy:
    """How the server moves the model. By default, by the weighted mean of the updates."""

    strategy: StrategyRunner | None = None
    add_noise: Callable[[Floats], Floats] | None = None
    """To the weighted sum."""

    def instructions(self, number: int, before: Floats, nodes: Sequence[int]) -> RecordDict:
        if self.strategy is None:
            return records.train_request(before, number)
        return self.strategy.instructions(number, before, nodes)

    def step(self, number: int, before: Floats, aggregate: Aggregate) -> Floats:
        total = self.add_noise(aggregate.total) if self.add_noise else aggregate.total
        mean = total / aggregate.weight
        if self.strategy is None:
            return (before + mean).astype(np.float32)
        return self.strategy.step(number, before, Contribution(mean, aggregate.weight))


def server_app(
    initial: Floats,
    rounds: int,
    protocol: AggregationProtocol,
    policy: Policy,
    invited: Callable[[int], Sequence[int]],
    on_round: Callable[[Round], None],
) -> ServerApp:
    """`invited(round)` gives the nodes that take part in a round."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        before = initial
        for number in range(1, rounds + 1):
            nodes = invited(number)
            instructions = policy.instructions(number, before, nodes)
            exchange = GridExchange(grid, number, len(before), instructions)
            try:
                aggregate = protocol.aggregate(number, nodes, exchange)
                after = policy.step(number, before, aggregate)
            except AggregationError:
                aggregate, after = None, before
            # Observers share these arrays with the next round.
            before.flags.writeable = after.flags.writeable = False
            on_round(
                Round(number, before, after, aggregate, exchange.uploads, exchange.bytes_received)
            )
            before = after

    return app
