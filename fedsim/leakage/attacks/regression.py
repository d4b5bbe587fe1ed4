"""Ridge regression of an update on known rows' gradients, for a model of any architecture.

An update is about a weighted sum of its rows' gradients. Regressing it on the gradients of the rows
in question and of auxiliary rows removes what all rows have in common. A row that the client held,
or one like it, is left with a large coefficient.

Each gradient is scaled by coordinate, and is then folded into a count sketch. So every trained
value is read, and memory does not grow with rows × parameters.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from scipy import linalg
from torch import nn

from fedsim.core.arrays import Floats, Ints, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.knowledge import Auxiliary
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.signals import gradients_among, needs_a_batch, row_gradients
from fedsim.models.devices import as_array, device_of
from fedsim.models.flat import FlatModel
from fedsim.models.layers import trainable
from fedsim.models.task import Task

_RIDGE = 0.03
# Primes, so that no stride of a tensor maps its values to the same few cells.
_NARROW, _WIDE = 4_093, 16_381
_MOST_EXAMPLES_IF_NARROW = 256
# A coordinate's scale is at least these shares of its tensor's, and of the whole model's.
_TENSOR_FLOOR, _MODEL_FLOOR = 0.1, 1e-3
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
        self._width, count = min(values, _NARROW if few else _WIDE), len(self.rows.labels)
        work = min(_WORK_PER_RUN, _WORK_PER_STEP * rules.local_steps * rules.scored_rounds)
        self._refreshes = _schedule(
            rules.scored_rounds, work / (count * (per_row + count * self._width))
        )
        self._signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), values)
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
        descent = -np.concatenate([update[name].ravel() for name in self._sizes], dtype=np.float32)
        sketch = self._folded(descent[None] * self._update_scales)[0]
        products = self._gradients @ (sketch / (np.linalg.norm(sketch) or 1))
        return np.asarray(self._solver @ products, float)

    def _refresh(self, weights: Floats) -> None:
        self._model.load(weights)
        self._take_batch_statistics()
        self._needs_a_batch = needs_a_batch(self._model.task, *self._companions)
        scales, rows = self._scales(), np.arange(len(self.rows.labels))
        # Adam has already divided the update by about the same.
        self._update_scales = self._signs if self._adaptive else self._signs * scales
        signed = self._signs * scales
        sketches = [
            self._folded(np.multiply(part, signed, out=part)) for part in self._gradients_of(rows)
        ]
        # Weight decay moves every update along the weights, so they are one more regressor.
        named = self._model.parameters(weights)
        decay = np.concatenate([named[name].ravel() for name in self._sizes])
        gradients = np.nan_to_num(
            np.vstack([*sketches, self._folded(decay[None] * self._update_scales)])
        )
        lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
        self._gradients = gradients / np.maximum(lengths, 1e-30)
        ridge = _RIDGE
        if self._noise and not self._adaptive:
            noise_per_cell = np.square(self._noise * scales, dtype=float).sum() / self._width
            signal = self._examples * np.square(lengths[:-1], dtype=float).mean() / len(rows)
            ridge += noise_per_cell / max(signal, 1e-30)
        gram = (self._gradients @ self._gradients.T).astype(np.float64)
        inverse = linalg.inv(gram + ridge * np.eye(len(gram)), assume_a="pos")
        self._solver = (inverse / np.sqrt(inverse.diagonal())[:, None])[:-1].astype(np.float32)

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
        variances = np.nan_to_num(np.asarray(squares) / len(rows))
        floor = _MODEL_FLOOR**2 * variances.mean() + 1e-30
        for part in np.split(variances, np.cumsum(list(self._sizes.values()))[:-1]):
            part += _TENSOR_FLOOR**2 * part.mean() + floor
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

    def _folded(self, vectors: Floats) -> Floats:
        """Adds value j to cell j modulo the width. With random signs, that is a count sketch."""
        whole = vectors.shape[1] // self._width * self._width
        cells = vectors[:, :whole].reshape(len(vectors), -1, self._width).sum(axis=1)
        cells[:, : vectors.shape[1] - whole] += vectors[:, whole:]
        return np.asarray(cells)


def _schedule(rounds: int, affordable: float) -> set[int]:
    """Which scored rounds, counted from 0, get new gradients. The gaps between them grow evenly."""
    count = int(np.clip(affordable, min(_FEWEST_REFRESHES, rounds), rounds))
    steps = np.arange(count)
    return set((steps + (rounds - count) * (steps / count) ** 2).round().astype(int).tolist())
