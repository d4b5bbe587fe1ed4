"""Follows the shared model: its learning curve, and whether training has diverged."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.federation.local_training import Task, check_loss
from fedsim.leakage.population import Population
from fedsim.leakage.results import Evaluation
from fedsim.models.flat import FlatModel
from fedsim.models.layers import operations_per_row

_CURVE_POINTS, _TRAINING_SAMPLE = 90, 1_000
# A model that takes more operations than this on the test rows gets a coarser curve.
_COSTLY = 10**9
_COARSE_POINTS, _COARSE_SAMPLE = 20, 400
_LASTING_LOSS_OVER_CHANCE = 2


class Monitor:
    """A `tolerant` one stops only at a loss that is not finite."""

    def __init__(
        self, module: nn.Module, population: Population, rounds: int, *, tolerant: bool
    ) -> None:
        self.curve: list[Evaluation] = []
        self._model, self._population, self._rounds = FlatModel(module), population, rounds
        self._tolerance = math.inf if tolerant else 1
        test, trained_on = population.test, np.concatenate(population.clients[1:])
        costly = operations_per_row(self._model.module, population.features) * len(test) > _COSTLY
        points = np.linspace(rounds, 1, _COARSE_POINTS if costly else _CURVE_POINTS)
        self._evaluated = set(points.round().tolist())
        self._test = test[:_COARSE_SAMPLE] if costly else test
        sample = _COARSE_SAMPLE if costly else _TRAINING_SAMPLE
        self._training = trained_on[:: 1 + len(trained_on) // sample]
        self._late_losses: list[float] = []

    def state_dict(self) -> dict[str, Any]:
        return {"curve": [each.model_dump() for each in self.curve], "losses": self._late_losses}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self.curve[:] = map(Evaluation.model_validate, saved["curve"])
        self._late_losses = saved["losses"]

    def see(self, number: int, weights: Floats) -> None:
        if number not in self._evaluated:
            return
        self._model.load(weights)
        last = number == self._rounds
        accuracy, loss = self._evaluate(self._population.test if last else self._test)
        self._check(loss, number, Task.over_chance)
        self.curve.append(Evaluation(round=number, accuracy=accuracy, loss=loss))
        if 2 * number > self._rounds:
            # A high test loss alone may be overfitting. With a high training loss it is not.
            self._late_losses.append(min(loss, self._evaluate(self._training)[1]))
        if last:
            self._check(float(np.mean(self._late_losses)), number, _LASTING_LOSS_OVER_CHANCE)

    def _evaluate(self, rows: Ints) -> tuple[float, float]:
        return self._model.evaluate(self._population.features[rows], self._population.labels[rows])

    def _check(self, loss: float, number: int, over_chance: float) -> None:
        classes, over_chance = self._population.classes, over_chance * self._tolerance
        check_loss(loss, classes=classes, number=number, over_chance=over_chance)
