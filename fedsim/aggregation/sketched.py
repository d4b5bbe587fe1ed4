"""Masked count sketches of vectors, and training on them (after Rothchild et al. 2020)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import sparse

from fedsim.aggregation import masks, wire
from fedsim.aggregation.double_masking import DoubleMasking, LastingMasking
from fedsim.aggregation.protocol import (
    Aggregate,
    ClientState,
    Contribute,
    Contribution,
    Exchange,
    Setup,
)
from fedsim.aggregation.sketches import CountSketch
from fedsim.core.arrays import Floats, State

COMPRESSION = 10.0
_DEPTH = 3


class Compressor:
    """A count sketch of the keys 0 to `size` − 1, with its hashes worked out once."""

    def __init__(self, size: int, compression: float, seed: int) -> None:
        width = max(1, int(size / compression / _DEPTH))
        columns, self._signs = CountSketch(_DEPTH, width, seed=seed).locate(np.arange(size))
        self._places = columns + width * np.arange(_DEPTH)[:, None]
        self.cells = _DEPTH * width
        signs, starts = self._signs.T.ravel().astype(np.float32), np.arange(size + 1) * _DEPTH
        self._matrix = sparse.csc_array((signs, self._places.T.ravel(), starts), (self.cells, size))

    def compress(self, vector: Floats) -> Floats:
        return np.asarray(self._matrix @ vector)

    def decode(self, cells: Floats) -> Floats:
        first, second, third = cells[self._places] * self._signs
        # The median of three, far faster than a sort.
        return np.asarray(np.clip(third, np.minimum(first, second), np.maximum(first, second)))

    def round_trip(self, vector: Floats) -> Floats:
        return self.decode(self.compress(vector))


_compressor = lru_cache(maxsize=2)(Compressor)


def keep_largest(vector: Floats, count: int) -> Floats:
    """The vector with all but its `count` largest values, by size, set to zero."""
    kept, places = np.zeros_like(vector), np.argpartition(np.abs(vector), -count)[-count:]
    kept[places] = vector[places]
    return kept


class Sketched:
    """Double masking of each client's sketch. The total is an estimate; the limit is per cell."""

    expand = staticmethod(masks.expand)
    _masking_kind = DoubleMasking

    def __init__(self, setup: Setup, compression: float = COMPRESSION) -> None:
        self._setup = setup
        self._compression = compression
        self.cells = self.compressor(1).cells
        self._masking = self._masking_kind(replace(setup, size=self.cells))
        self.step = self._masking.step

    def compressor(self, number: int) -> Compressor:
        """The public hashes of round `number`."""
        return _compressor(self._setup.size, self._compression, self._setup.seed or 0)

    def respond(
        self, stage: str, request: bytes, state: ClientState, contribute: Contribute
    ) -> bytes:
        def sketch() -> Contribution:
            dense, compressor = contribute(), self.compressor(wire.unseal(request).number)
            return replace(dense, values=compressor.compress(dense.values))

        return self._masking.respond(stage, request, state, sketch)

    def aggregate(self, number: int, clients: Sequence[int], exchange: Exchange) -> Aggregate:
        summed = self._masking.aggregate(number, clients, exchange)
        return replace(summed, total=self.compressor(number).decode(summed.total))

    def ideal(self, total: Floats) -> Floats:
        return self.compressor(1).round_trip(total)


class SketchedTraining(Sketched):
    """Applies only the `top_k` largest values, and carries the rest over to later rounds.

    FetchSGD keeps one set of hashes and carries the rest in a sketch. Here the hashes change every
    round, so that collisions average out instead of piling up, and the server carries a vector.
    """

    STATE_VERSION = 1
    _masking_kind = LastingMasking

    def __init__(self, setup: Setup, compression: float, top_k: int | None) -> None:
        super().__init__(setup, compression)
        # With their indices, this many values are as large as the sketch.
        self.top_k = min(setup.size, top_k or self.cells // 2)
        self.last_mean: Floats = np.zeros(setup.size)
        """The latest round's decoded mean, which the server sees and the clients do not."""
        self._carried = np.zeros(setup.size)

    def state_dict(self) -> State:
        return {"carried": self._carried}

    def load_state_dict(self, state: State) -> None:
        self._carried = state["carried"]

    def compressor(self, number: int) -> Compressor:
        seed = (((self._setup.seed or 0) << 32) + number) % 2**64
        return _compressor(self._setup.size, self._compression, seed)

    def aggregate(self, number: int, clients: Sequence[int], exchange: Exchange) -> Aggregate:
        decoded = super().aggregate(number, clients, exchange)
        self.last_mean = decoded.mean
        self._carried += self.last_mean
        applied = keep_largest(self._carried, self.top_k)
        self._carried -= applied
        return replace(decoded, total=applied * decoded.weight)

    def released(self, number: int, update: Floats) -> Floats:
        """What the clients would see of `update` in a round with nothing carried over to it."""
        return keep_largest(self.compressor(number).round_trip(update), self.top_k)
