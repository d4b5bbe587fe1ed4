"""Aggregation in the clear: the server reads every update."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import blas

from fedsim.aggregation import wire
from fedsim.aggregation.protocol import (
    UPLOAD,
    Aggregate,
    AggregationError,
    ClientState,
    Contribute,
    Contribution,
    Exchange,
    Setup,
)
from fedsim.core.arrays import Floats

_WEIGHT_BYTES = 4


def read_upload(upload: bytes) -> Contribution:
    return _contribution(wire.unseal(upload).body)


def _contribution(body: memoryview) -> Contribution:
    weight = int.from_bytes(body[:_WEIGHT_BYTES], "little")
    return Contribution(np.frombuffer(body, "<f4", offset=_WEIGHT_BYTES), weight)


def _all_finite(values: Floats) -> bool:
    """A finite dot product proves it quickly. Only if that is not finite is each value checked."""
    return math.isfinite(blas.sdot(values, values)) or bool(np.isfinite(values).all())


def _in_order(
    arriving: Iterator[tuple[int, Contribution]], clients: Sequence[int]
) -> Iterator[tuple[int, Contribution]]:
    """Floating-point addition depends on order. Only an upload that comes early is held back."""
    early: dict[int, Contribution] = {}
    for client in clients:
        while client not in early and (arrived := next(arriving, None)):
            early[arrived[0]] = arrived[1]
        if client in early:
            yield client, early.pop(client)
    for _ in arriving:  # No later reply can be valid, but reading them records their rejection.
        pass


class Plain:
    def __init__(self, setup: Setup) -> None:
        self.step = setup.limit * setup.max_weight * float(np.finfo(np.float32).eps)
        self._setup = setup

    def respond(
        self, stage: str, request: bytes, state: ClientState, contribute: Contribute
    ) -> bytes:
        return wire.answer({UPLOAD: self._upload}, stage, request, state, contribute)

    def _upload(self, turn: wire.ClientTurn) -> wire.Body:
        contribution = turn.contribute()
        weight = contribution.weight.to_bytes(_WEIGHT_BYTES, "little")
        return weight, np.ascontiguousarray(contribution.values, "<f4").data.cast("B")

    def aggregate(self, number: int, clients: Sequence[int], exchange: Exchange) -> Aggregate:
        traffic = wire.Traffic(number, exchange)
        arriving = traffic.stream(UPLOAD, dict.fromkeys(clients, b""), self._read)
        total, widened, weights = np.zeros(self._setup.size), np.empty(self._setup.size), {}
        for client, upload in _in_order(arriving, sorted(clients)):
            weights[client] = upload.weight
            if upload.weight:
                widened[:] = upload.values
                total = blas.daxpy(widened, total, a=upload.weight)
        traffic.require(len(weights), self._setup.threshold or 1, UPLOAD)
        return Aggregate(
            total=total,
            weight=sum(weights.values()),
            survivors=tuple(weights),
            rejected=tuple(traffic.rejected),
        )

    def _read(self, client: int, body: memoryview) -> Contribution:
        upload = _contribution(wire.exactly(_WEIGHT_BYTES + 4 * self._setup.size, body))
        if upload.weight > self._setup.max_weight:
            raise AggregationError(f"malformed: a weight of {upload.weight} is too large")
        if upload.weight and not _all_finite(upload.values):
            raise AggregationError("malformed: it holds NaN or infinity")
        return upload
