"""Keeps the ridge regression of a simulated run up to date, at a cost that suits the model."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import nn

from fedsim.core.arrays import Floats, Ints, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks import ridge
from fedsim.leakage.attacks.knowledge import Auxiliary
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.signals import gradients_among, needs_a_batch, row_gradients
from fedsim.models.devices import as_array, device_of
from fedsim.models.flat import FlatModel
from fedsim.models.layers import trainable
from fedsim.models.task import Task

_MOST_EXAMPLES_IF_NARROW = 256
_FEWEST_ROWS, _MOST_ROWS, _ROWS_FOR_SCALES = 96, 1_024, 256
_VALUES_AT_ONCE, _ROWS_AT_ONCE = 2**22, 128
_COMPANIONS = 16

# Work is counted in operations of a matrix product, beside which a pass over memory is slow.
_WORK_PER_VALUE = 200
_WORK_PER_STEP, _WORK_PER_RUN, _WORK_FOR_AUXILIARY_ROWS = 5e9, 1e12, 1e11
_FEWEST_REFRESHES = 4


class GradientRegression:
    """The `rows` are any candidates, and then as many auxiliary rows as the model's cost allows.

    Their gradients are worked out anew as often as that cost allows, most often early on, when the
    weights change fastest.
    """

    STATE_VERSION = 1

    def __init__(self, task: Task, known: Auxiliary, rules: Rules, *, adaptive: bool) -> None:
        self._model, self._rules, self._adaptive = FlatModel(task), rules, adaptive
        self._sizes = {name: each.numel() for name, each in trainable(self._model.module).items()}
        values = sum(self._sizes.values())
        self._companions = known.features[-_COMPANIONS:], known.labels[-_COMPANIONS:]
        self._needs_a_batch = False
        per_row = 6 * self._model.task.operations_per_row(known.features) + _WORK_PER_VALUE * values
        self.rows = known.at_most(
            int(np.clip(_WORK_FOR_AUXILIARY_ROWS / per_row, _FEWEST_ROWS, _MOST_ROWS))
        )
        few = rules.client_examples * (rules.cohort - 1) <= _MOST_EXAMPLES_IF_NARROW
        self._width, count = min(values, ridge.NARROW if few else ridge.WIDE), len(self.rows.labels)
        work = min(_WORK_PER_RUN, _WORK_PER_STEP * rules.local_steps * rules.scored_rounds)
        self._refreshes = _schedule(
            rules.scored_rounds, work / (count * (per_row + count * self._width))
        )
        self._signs = ridge.random_signs(values)
        self._weights: Floats | None = None
        self._noise, self._examples, self._up_to_date = 0.0, 0, False

    def state_dict(self) -> State:
        return {"weights": self._weights, "noise": self._noise, "examples": self._examples}

    def load_state_dict(self, state: State) -> None:
        self._weights, self._noise, self._examples = (
            state["weights"],
            state["noise"],
            state["examples"],
        )

    def move_to(self, observed: Observed) -> None:
        due = observed.index in self._refreshes and observed.weights is not self._weights
        if due or self._weights is None:
            self._weights, self._up_to_date = observed.weights, False
            self._noise, self._examples = observed.noise, observed.examples
        if not self._up_to_date:
            self._refresh(self._weights)
            self._up_to_date = True

    def coefficients(self, update: Mapping[str, Floats]) -> Floats:
        """One for each of the `rows`, over its standard error. The update's size is ignored."""
        return self._ridge.coefficients(self._flat(update))

    def _flat(self, tensors: Mapping[str, Floats]) -> Floats:
        return np.concatenate([tensors[name].ravel() for name in self._sizes], dtype=np.float32)

    def _refresh(self, weights: Floats) -> None:
        self._model.load(weights)
        self._take_batch_statistics()
        self._needs_a_batch = needs_a_batch(self._model.task, *self._companions)
        self._ridge = ridge.Ridge(self._signs, self._scales(), self._width, adaptive=self._adaptive)
        for part in self._gradients_of(np.arange(len(self.rows.labels))):
            self._ridge.add(part)
        noise = 0 if self._adaptive else self._noise
        self._ridge.solve(
            self._flat(self._model.parameters(weights)), ridge.PENALTY, noise, self._examples
        )

    def _take_batch_statistics(self) -> None:
        """A lone row has no batch, so BatchNorm is given that of auxiliary rows to evaluate by."""
        module, task = self._model.module, self._model.task
        norms = [
            each
            for each in module.train().modules()
            if isinstance(each, nn.modules.batchnorm._BatchNorm) and each.training
        ]
        module.eval()
        for layer in norms:
            layer.train().momentum = 1.0
            if layer.running_mean is None:
                layer.track_running_stats = True
                layer.running_mean = torch.zeros(layer.num_features, device=device_of(module))
                layer.running_var = torch.ones_like(layer.running_mean)
        if norms:
            with torch.no_grad():
                task.outputs(self.rows.features[-_ROWS_AT_ONCE:])
        module.eval()

    def _scales(self) -> Floats:
        """One over each coordinate's root mean square among some auxiliary rows, or its noise."""
        count = len(self.rows.labels)
        rows = np.arange(count)[
            -min(_ROWS_FOR_SCALES, max(32, (count - self.rows.candidates) // 2)) :
        ]
        squares = sum(np.einsum("ij,ij->j", part, part) for part in self._gradients_of(rows))
        variances = ridge.floored(np.asarray(squares) / len(rows), list(self._sizes.values()))
        if not self._adaptive:
            variances += self._noise**2 / max(self._examples, 1)
        return np.asarray(variances**-0.5, np.float32)

    def _gradients_of(self, rows: Ints) -> Iterator[Floats]:
        """Flat, a few rows at a time."""
        at_once = int(np.clip(_VALUES_AT_ONCE // len(self._signs), 1, _ROWS_AT_ONCE))
        for part in np.array_split(rows, math.ceil(len(rows) / at_once)):
            task, examples = self._model.task, (self.rows.features[part], self.rows.labels[part])
            if self._needs_a_batch:
                found = gradients_among(task, *examples, self._companions)
            else:
                found = row_gradients(task, *examples)
            yield as_array(
                torch.cat([each.reshape(len(part), -1) for each in found.values()], dim=1)
            )


def _schedule(rounds: int, affordable: float) -> set[int]:
    """Which scored rounds, counted from 0, get new gradients. The gaps between them grow evenly."""
    count = int(np.clip(affordable, min(_FEWEST_REFRESHES, rounds), rounds))
    steps = np.arange(count)
    return set((steps + (rounds - count) * (steps / count) ** 2).round().astype(int).tolist())
