"""The server: each round, it moves the model by the aggregate of the clients' updates."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedsim.aggregation.protocol import (
    Aggregate,
    AggregationError,
    AggregationProtocol,
    Contribution,
)
from fedsim.core.arrays import Bools, Floats
from fedsim.defences.updates import noised
from fedsim.federation import records
from fedsim.federation.lying import Lie, with_model
from fedsim.federation.strategies import StrategyRunner
from fedsim.federation.transport import GridExchange


@dataclass(frozen=True)
class Round:
    """All that the server knows once a round is over. Clients are named by their Flower node."""

    number: int
    instructions: RecordDict
    before: Floats
    """If the server lied, this and the `instructions` are what the victim was sent."""
    after: Floats
    aggregate: Aggregate | None
    """None if the round aborted, in which case the model has not moved."""
    uploaders: Sequence[int]
    uploads: Mapping[int, bytes]
    """Of the nodes that it watches. The others' are gone once they have been added up."""
    bytes_received: int
    abort_reason: str = ""
    was_refused: bool = False
    """Whether a client that had uploaded refused a later stage."""


@dataclass(frozen=True)
class Noise:
    deviation: float
    rng: np.random.Generator


@dataclass(frozen=True)
class Policy:
    """How the server moves the model. By default, by the weighted mean of the updates."""

    strategy: StrategyRunner | None = None
    noise: Noise | None = None
    """For the weighted sum."""
    constant: Bools | None = None
    """The places that no client moves, and that noise must leave alone, such as indices."""

    @property
    def reads_replies(self) -> bool:
        return self.strategy is not None and self.strategy.reads_replies

    def instructions(self, number: int, before: Floats, nodes: Sequence[int]) -> RecordDict:
        if self.strategy is None:
            return records.train_request(before, number)
        return self.strategy.instructions(number, before, nodes)

    def step(
        self, number: int, before: Floats, aggregate: Aggregate, replies: Sequence[Message]
    ) -> Floats:
        total = aggregate.total
        if self.noise:
            total = noised(total, self.noise.deviation, self.noise.rng)
        if self.constant is not None:
            total = np.where(self.constant, 0, total)
        mean = total / aggregate.weight
        if self.strategy is None:
            return (before + mean).astype(np.float32)
        return self.strategy.step(number, before, Contribution(mean, aggregate.weight), replies)


@dataclass(frozen=True)
class Server:
    protocol: AggregationProtocol
    policy: Policy
    invited: Callable[[int], Sequence[int]]
    """The nodes that take part in a round."""
    reseed: Callable[[int, int], None]
    """Called with the round, and 0 before the clients' turn or 1 after it."""
    watched: Container[int]
    at_once: int
    """Messages in flight."""
    lie_in: Callable[[int, Floats], Lie | None] | None = None
    """From a round and the real model to the server's lie in that round, if it tells one."""

    def run_round(self, grid: Grid, number: int, before: Floats) -> Round:
        nodes = self.invited(number)
        self.reseed(number, 0)
        instructions = self.policy.instructions(number, before, nodes)
        exchange = GridExchange(
            grid, number, len(before), instructions, None, self.at_once, self.watched
        )
        if lie := self.lie_in and self.lie_in(number, before):
            exchange.instructions = with_model(instructions, lie.to_others)
            instructions = with_model(instructions, lie.to_victim)
            exchange.instructions_for = {lie.victim: instructions}
        server_half = (lie and lie.server_half) or self.protocol.aggregate
        aggregate, reason = None, ""
        try:
            aggregate = server_half(number, nodes, exchange)
        except AggregationError as error:
            reason = str(error)
            if exchange.errors:
                reason += f" Why clients left: {' '.join(sorted(set(exchange.errors.values())))}"
        self.reseed(number, 1)
        after = before
        if aggregate and lie:
            before, after = lie.to_victim, lie.next_model(before, aggregate)
        elif aggregate:
            after = self.policy.step(number, before, aggregate, exchange.replies)
        # Observers share these arrays with the next round.
        before.flags.writeable = after.flags.writeable = False
        received = exchange.uploaders, exchange.uploads, exchange.bytes_received
        refused = not exchange.errors.keys().isdisjoint(exchange.uploaders)
        return Round(number, instructions, before, after, aggregate, *received, reason, refused)
