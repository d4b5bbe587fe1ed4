"""Double masking for anyone's Flower app: a mod for the clients and a strategy for the server."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord
from flwr.clientapp.typing import ClientAppCallable
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from fedsim.aggregation import graph
from fedsim.aggregation.double_masking import DoubleMasking
from fedsim.aggregation.protocol import Aggregate, AggregationError, Setup
from fedsim.core.errors import InputError
from fedsim.federation import records
from fedsim.federation.transport import GridExchange, aggregation_mod

_LOG = logging.getLogger("flwr")


class Masking:
    """The terms of masking. Each client holds its own copy, so the server cannot weaken them.

    `clients` take part in a round, each with at most `max_examples` examples and an update whose
    values lie within ± `limit`.
    """

    def __init__(
        self,
        *,
        clients: int,
        max_examples: int,
        limit: float = Setup.limit,
        threshold: int | None = None,
        neighbours: int | None = None,
    ) -> None:
        self._setup = Setup(
            size=1,
            clients=clients,
            max_weight=max_examples,
            limit=limit,
            threshold=threshold,
            neighbours=neighbours,
        )
        self._protocol(1)  # Refuses impossible terms now, not in the first round.

    def mod(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        """Put this first in a ClientApp's `mods`."""
        return aggregation_mod(self._protocol)(message, context, call_next)

    def _protocol(self, size: int) -> DoubleMasking:
        return DoubleMasking(replace(self._setup, size=size))


class MaskedFedAvg(FedAvg):
    """FedAvg on masked updates. A client has `timeout` seconds to answer each stage."""

    def __init__(self, masking: Masking, *, timeout: float | None = 3600, **options: Any) -> None:
        least = graph.plan(masking._setup).threshold
        options = {"min_train_nodes": least, "min_available_nodes": least, **options}
        super().__init__(**options)
        if self.weighted_by_key != records.EXAMPLES:
            raise InputError(
                f'Masked updates are weighted by "{records.EXAMPLES}". Drop weighted_by_key.'
            )
        self._masking = masking
        self._timeout = timeout
        # Clients refuse a round number twice, even across two calls of `start`.
        self._numbers = count(1)
        self._outcome: tuple[ArrayRecord | None, MetricRecord | None] = None, None

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Runs the whole round, since a strategy is otherwise given only one exchange."""
        self._outcome = None, None
        if not (messages := list(super().configure_train(server_round, arrays, config, grid))):
            return []
        size = records.layout_of(arrays).size
        number, protocol = next(self._numbers), self._masking._protocol(size)
        # FedAvg lists its sample in random order, so the first few are a random sample too.
        nodes = [
            message.metadata.dst_node_id for message in messages[: self._masking._setup.clients]
        ]
        exchange = GridExchange(grid, number, size, messages[0].content, self._timeout)
        try:
            aggregate = protocol.aggregate(number, nodes, exchange)
        except AggregationError as error:
            _LOG.warning("%s The model stays as it was.", error)
        else:
            moved = records.moved(arrays, aggregate.mean)
            self._outcome = moved, _metrics(aggregate, protocol.step)
        for node, reason in exchange.errors.items():
            _LOG.warning("Node %s left the round: %s", node, reason)
        return []

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        return self._outcome


def _metrics(aggregate: Aggregate, step: float) -> MetricRecord:
    for rejection in aggregate.rejected:
        _LOG.warning("Rejected from node %s at %s: %s", *vars(rejection).values())
    if aggregate.clipped:
        _LOG.warning("Masking clipped %s values. Raise its limit.", aggregate.clipped)
    rounding = step / 2 * len(aggregate.survivors) / aggregate.weight
    if rounding > 0.01 * np.abs(aggregate.mean).max():
        _LOG.warning("Masking may round updates by %.2g. Lower max_examples or limit.", rounding)
    return MetricRecord(
        {
            records.EXAMPLES: aggregate.weight,
            "survivors": len(aggregate.survivors),
            "clipped-values": aggregate.clipped,
            "rounding-bound": rounding,
        }
    )
