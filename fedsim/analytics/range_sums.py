"""A sum of count sketches, of which only range sums are ever opened.

Values are numbered from 0. How many fall in a range is, in each row of the sketch, a combination
of cells with small whole coefficients, so it can be worked out on ciphertexts.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Protocol

import numpy as np

from fedsim.aggregation import elgamal, shamir
from fedsim.aggregation.elgamal import Point
from fedsim.aggregation.protocol import AggregationError
from fedsim.aggregation.sketches import CountSketch
from fedsim.core.arrays import Ints


class Hashes:
    """The public hashes of `values` values."""

    def __init__(self, values: int, depth: int, width: int, seed: int) -> None:
        self.values, self.shape = values, (depth, width)
        self._columns, signs = CountSketch(depth, width, seed=seed).locate(np.arange(values))
        self._signs = signs.astype(int)
        if values <= width:
            # There is room for each value in a cell of its own.
            self._columns = np.tile(np.arange(values), (depth, 1))

    def sketch(self, values: Ints) -> Ints:
        """The count sketch of `values`. A range's sketch holds the coefficients of its sum."""
        table = np.zeros(self.shape, int)
        rows = np.arange(len(table))[:, None]
        np.add.at(table, (rows, self._columns[:, values]), self._signs[:, values])
        return table

    def sensitivity(self, coefficients: Ints) -> int:
        """How far, in L1, the rows' sums can move when one value is replaced by another.

        Values that share a cell add up in its coefficient, so this exceeds the depth.
        """
        effects = np.take_along_axis(coefficients, self._columns, axis=1) * self._signs
        # ‖a − b‖₁ is the maximum of s · (a − b) over all vectors s of signs.
        diagonals = np.array([(1, *rest) for rest in product((1, -1), repeat=len(effects) - 1)])
        return int(np.ptp(diagonals @ np.unique(effects, axis=1), axis=1).max())


class SketchSum(Protocol):
    def add(self, sketch: Ints) -> None:
        """Take in one reporter's sketch."""

    def open(self, coefficients: Ints, noise: Ints) -> Ints:
        """Each row's combination, plus the `noise` (authorities, rows) that the authorities add."""


class InTheClear:
    def __init__(self, shape: tuple[int, int]) -> None:
        self._table = np.zeros(shape, int)

    def add(self, sketch: Ints) -> None:
        self._table += sketch

    def open(self, coefficients: Ints, noise: Ints) -> Ints:
        return np.asarray((self._table * coefficients).sum(axis=1) + noise.sum(axis=0))


class Encrypted:
    """Under additive ElGamal, with a key that any `threshold` of the `authorities` can use.

    Each authority deals Shamir shares of a secret of its own. The key is their sum, which no one
    ever holds.
    """

    def __init__(self, shape: tuple[int, int], authorities: int, threshold: int) -> None:
        secrets = shamir.random_elements(authorities)
        deals = [shamir.split(secret, authorities, threshold) for secret in secrets]
        self._key = elgamal.combination([1] * authorities, map(elgamal.times_base, secrets))
        self._shares = {x: sum(held) for x, held in enumerate(zip(*deals, strict=True), start=1)}
        self._threshold = threshold
        self._rows = [[elgamal.IDENTITY] * 2 * shape[1] for _ in range(shape[0])]

    def add(self, sketch: Ints) -> None:
        def add_row(total: list[Point], cells: Sequence[int]) -> list[Point]:
            return list(map(elgamal.add, total, elgamal.encrypt(cells, self._key)))

        # libsodium works without the interpreter's lock.
        with ThreadPoolExecutor() as threads:
            self._rows = list(threads.map(add_row, self._rows, sketch.tolist()))

    def open(self, coefficients: Ints, noise: Ints) -> Ints:
        width = coefficients.shape[1]
        rows = list(zip(coefficients.tolist(), self._rows, strict=True))
        halves = (slice(width), slice(width, None))
        sums = [elgamal.combination(by, row[half]) for half in halves for by, row in rows]
        for added in noise.tolist():
            sums = list(map(elgamal.add, sums, elgamal.encrypt(added, self._key)))
        firsts, seconds, parts = sums[: len(rows)], sums[len(rows) :], {}
        for x, share in list(self._shares.items())[: self._threshold]:
            parts[x], proof = elgamal.decrypt_partly(share, firsts)
            if not elgamal.verify_part(elgamal.times_base(share), firsts, parts[x], proof):
                raise AggregationError(f"The decryption of authority {x} fails its proof.")
        return np.array(elgamal.decrypt(seconds, parts))
