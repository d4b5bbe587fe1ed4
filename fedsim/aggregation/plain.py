"""Aggregation in the clear: the server reads every update."""

from collections.abc import Sequence

import numpy as np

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

_WEIGHT_BYTES = 4


def read_upload(upload: bytes) -> Contribution:
    return _contribution(wire.unseal(upload).body)


def _contribution(body: memoryview) -> Contribution:
    weight = int.from_bytes(body[:_WEIGHT_BYTES], "little")
    return Contribution(np.frombuffer(body, "<f4", offset=_WEIGHT_BYTES), weight)


class Plain:
    def __init__(self, setup: Setup) -> None:
        self.step = setup.limit * setup.max_weight * float(np.finfo(np.float32).eps)
        self._setup = setup

    def respond(
        self, stage: str, request: bytes, state: ClientState, contribute: Contribute
    ) -> bytes:
        return wire.answer({UPLOAD: self._upload}, stage, request, state, contribute)

    def _upload(self, turn: wire.Turn) -> bytes:
        contribution = turn.contribute()
        weight = contribution.weight.to_bytes(_WEIGHT_BYTES, "little")
        return b"".join([weight, np.ascontiguousarray(contribution.values, "<f4").data])

    def aggregate(self, number: int, clients: Sequence[int], exchange: Exchange) -> Aggregate:
        post = wire.Correspondence(number, exchange)
        # Floating-point addition depends on order, so wait for all and add in a fixed one.
        uploads = post.ask(UPLOAD, dict.fromkeys(clients, b""), self._read)
        post.require(len(uploads), self._setup.threshold or 1, UPLOAD)
        total, weighted = np.zeros(self._setup.size), np.empty(self._setup.size)
        for upload in uploads.values():
            if upload.weight:
                total += np.multiply(upload.values, upload.weight, weighted, dtype=np.float64)
        weight = sum(upload.weight for upload in uploads.values())
        return Aggregate(
            total=total, weight=weight, survivors=tuple(uploads), rejected=tuple(post.rejected)
        )

    def _read(self, client: int, body: memoryview) -> Contribution:
        upload = _contribution(wire.exactly(_WEIGHT_BYTES + 4 * self._setup.size, body))
        if upload.weight > self._setup.max_weight:
            raise AggregationError(f"malformed: a weight of {upload.weight} is too large")
        if upload.weight and not np.isfinite(upload.values).all():
            raise AggregationError("malformed: it holds NaN or infinity")
        return upload
