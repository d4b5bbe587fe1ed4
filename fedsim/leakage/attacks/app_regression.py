"""The attacks on an app, which serves as the adversary's source of gradients.

Both regress an update on known rows' gradients. `regression` first scales each coordinate by its
usual size, which brings out what is rare in a row. `unscaled` does not, and has a larger penalty,
which suits an update that holds noise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.leakage.attacks import ridge
from fedsim.leakage.attacks.membership.rounds import in_deviations
from fedsim.leakage.attacks.property.regression import contrast

_ROWS_FOR_SCALES, _ROWS_FOR_THE_SIGN = 96, 32
_UNSCALED_PENALTY = 1.0
_SURE_DEVIATIONS = 3
_BASE_ROWS = 24


class Trainer(Protocol):
    """The app's train function, at one round's weights, on rows of one client."""

    def update(self, rows: Ints, seed: int) -> Floats: ...

    def gradients(self, rows: Ints, take: Callable[[Floats], None]) -> Bools:
        """Gives `take` each row's own. The result says which values were read."""


@dataclass(frozen=True)
class ByDifferences:
    """For an app whose gradients cannot be read: how a row changes the update of a few others."""

    trainer: Trainer
    base: Ints

    @staticmethod
    def base_among(rows: Ints, labels: Sequence[str]) -> Ints:
        """It has each label, if there are few, since a model's shape may follow those it sees."""
        firsts = np.unique(labels, return_index=True)[1]
        covering = firsts if len(firsts) <= len(rows) // 2 else firsts[:0]
        return rows[np.union1d(covering, np.arange(min(_BASE_ROWS, len(rows))))]

    def update(self, rows: Ints, seed: int) -> Floats:
        return self.trainer.update(rows, seed)

    def gradients(self, rows: Ints, take: Callable[[Floats], None]) -> Bools:
        # With the base twice, the app shuffles as many rows, and so in the same order.
        copies = len(self.base) // 3
        without = self.trainer.update(np.r_[self.base, self.base[:copies]], 0)
        for row in rows:
            take(without - self.trainer.update(np.r_[self.base, np.repeat(row, copies)], 0))
        return np.ones(len(without), bool)


@dataclass(frozen=True)
class Known:
    trainer: Trainer
    rows: Ints


class AppRegression:
    """Its coefficients are those of the `candidates`, and then of the `auxiliary` rows."""

    def __init__(
        self,
        candidates: Known,
        auxiliary: Known,
        weights: Floats,
        sizes: Sequence[int],
        *,
        adaptive: bool,
    ) -> None:
        self._candidates, self._auxiliary, self._sign = len(candidates.rows), auxiliary, 1.0
        squares, for_scales = np.zeros(len(weights)), auxiliary.rows[:_ROWS_FOR_SCALES]

        def add_square(gradient: Floats) -> None:
            squares[:] += np.square(gradient, dtype=float) / len(for_scales)

        self.read = auxiliary.trainer.gradients(for_scales, add_square)
        """Which of the weights' values have a gradient."""
        scales = np.asarray(self.read * ridge.floored(squares, sizes) ** -0.5, np.float32)
        signs, ones = ridge.random_signs(len(weights)), self.read.astype(np.float32)
        self._ridges = {
            "regression": ridge.Ridge(signs, scales, ridge.WIDE, adaptive=adaptive),
            "unscaled": ridge.Ridge(signs, ones, ridge.NARROW, adaptive=False),
        }
        for known in (candidates, auxiliary):
            if len(known.rows):
                known.trainer.gradients(known.rows, self._add)
        self._ridges["regression"].solve(weights, ridge.PENALTY)
        self._ridges["unscaled"].solve(weights, _UNSCALED_PENALTY)

    def _add(self, gradient: Floats) -> None:
        for each in self._ridges.values():
            each.add(gradient[None])

    def learn_the_sign(self) -> None:
        """An app may send a gradient, which points against a step. Noise must not pass for one."""
        rows = self._auxiliary.rows[:_ROWS_FOR_THE_SIGN]
        found = self._ridges["regression"].coefficients(self._auxiliary.trainer.update(rows, 0))
        own = in_deviations(found)[self._candidates :][: len(rows)]
        self._sign = -1.0 if own.sum() < -_SURE_DEVIATIONS * np.sqrt(len(rows)) else 1.0

    def coefficients(self, update: Floats, *, is_sent: bool = True) -> dict[str, Floats]:
        """By method. Unless it `is_sent` by a client, the `update` is a step of descent."""
        update = np.nan_to_num(update) * np.float32(self._sign if is_sent else 1)
        return {
            name: np.nan_to_num(each.coefficients(update)) for name, each in self._ridges.items()
        }


class Scores:
    """By method, a score for each candidate; or, given the adversary's `twins`, for each round."""

    def __init__(self, candidates: int, twins: Ints | None) -> None:
        self._candidates, self._twins = candidates, twins
        self.by_method: dict[str, Floats] = {}

    def add(self, coefficients: dict[str, Floats]) -> None:
        for method, each in coefficients.items():
            if self._twins is None:
                scores = in_deviations(each[: self._candidates]).clip(-20, 20)
                self.by_method[method] = self.by_method.get(method, 0) + scores
                continue
            twins = each[self._twins]
            # Under a large penalty, a row's coefficient follows its likeness to the update's rows.
            score = np.diff(twins).mean() if method == "unscaled" else contrast(twins)
            self.by_method[method] = np.append(self.by_method.get(method, []), score)
