"""Reads the running mean and variance of the first BatchNorm layer, which travel with the weights.

The layer takes a batch's mean and variance out of the gradients, and then shares them as they are.
Their change in a round gives the sums of both over the observed examples, and these are about
normal with or without the property. Later layers see batches that are already normalised.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import linalg
from scipy.ndimage import uniform_filter1d
from torch import nn

from fedsim.core.arrays import Floats, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.method import Method
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.observer import Observer
from fedsim.leakage.attacks.property.likelihood import expected_counts
from fedsim.leakage.attacks.whitening import NEGLIGIBLE
from fedsim.models.devices import as_array
from fedsim.models.layers import chunks, recording

_KINDS = (nn.modules.batchnorm._BatchNorm,)
_RIDGE = 0.01
_MOST_STATISTICS = 128
"""Of a wider layer, those that the property shifts most are read."""
_DRIFT_ROUNDS = 21


@dataclass(frozen=True)
class _NormalTest:
    """The log ratio of two normal distributions with one covariance."""

    direction: Floats
    midpoint: Floats

    def __call__(self, observed: Floats) -> float:
        return float(self.direction @ (observed - self.midpoint))


class BatchStatistics(Method):
    NAME = "batch-norm"

    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        self._observer, self._rules = observer, rules
        self._name = _first_layer(observer)
        self._means: Floats = np.empty((0, 0))
        self._squares: Floats = np.empty((0, 0))
        self._test: _NormalTest | None = None
        self._bystanders, self._scale = -1, 1.0
        self._distorted = False
        self._scores: list[float] = []

    @staticmethod
    def runs_by_default(observer: Observer) -> bool:
        return _first_layer(observer) is not None

    @staticmethod
    def coverage(observer: Observer) -> float:
        return 0.0  # Running statistics are not trained.

    def state_dict(self) -> State:
        return {"scores": self._scores, "distorted": self._distorted}

    def load_state_dict(self, state: State) -> None:
        self._scores, self._distorted = state["scores"], state["distorted"]

    def see(self, observed: Observed) -> None:
        if (name := self._name) is None:
            raise NotImplementedError("it needs a BatchNorm layer that keeps running statistics")
        rules, bystanders = self._rules, observed.bystander_examples
        mean, variance = (f"{name}.running_{each}".lstrip(".") for each in ("mean", "var"))
        held, changes = observed.buffers_before, observed.buffers
        before = np.concatenate([held[mean], held[variance].clip(0)])  # As clients load it.
        moved = 1 - self._kept(name, held)
        sparse = bool(observed.compress or rules.defences.share)
        self._distorted = sparse or rules.defences.dp is not None
        if observed.age == 0:
            self._means, self._squares = self._rows_moments(name)
            self._scale = self._after_clipping(before, moved)
        if self._test is None or observed.age == 0 or bystanders != self._bystanders:
            noise = observed.noise * rules.lr * rules.local_steps / (moved * self._scale)
            counts = (expected_counts(self._observer.auxiliary, rules, n) for n in (0, bystanders))
            (victim, change), (usual, _) = counts
            self._test = self._fit(victim, change, usual - victim, noise, sparse)
            self._bystanders = bystanders
        change = np.concatenate([changes[mean], changes[variance]]) / (moved * self._scale)
        self._scores.append(self._test(change + observed.examples * before))

    def scores(self) -> Floats:
        scores = np.array(self._scores)
        # What a defence does is known only roughly, and the error drifts with the model.
        return scores - uniform_filter1d(scores, _DRIFT_ROUNDS) if self._distorted else scores

    def _kept(self, name: str, before: Mapping[str, Floats]) -> float:
        """The share of the old running value that a client's steps leave in the new one."""
        steps = self._rules.local_steps
        momentum: Any = self._observer.model.module.get_submodule(name).momentum
        if momentum is None:  # A plain average of all batches.
            counted = max(0.0, float(before[f"{name}.num_batches_tracked".lstrip(".")]))
            return counted / (counted + steps)
        return float((1 - momentum) ** steps)

    def _rows_moments(self, name: str) -> tuple[Floats, Floats]:
        """Each row's mean and mean square at the layer's input, by channel."""
        task, features = self._observer.model.task, self._observer.auxiliary.features
        means, squares = [], []
        for rows in chunks(features):
            with torch.no_grad(), recording(task.module.train(), _KINDS) as calls:
                task.outputs(features[rows])
            read = calls[name][0].input
            read = read.reshape(*read.shape[:2], -1)
            means.append(read.mean(dim=2))
            squares.append(read.square().mean(dim=2))
        return as_array(torch.cat(means).double()), as_array(torch.cat(squares).double())

    def _after_clipping(self, before: Floats, moved: float) -> float:
        """About what share of a client's update is left."""
        if not (dp := self._rules.defences.dp):
            return 1.0
        rows = len(self._means)
        drift = np.square(self._sums(np.ones(rows)) / rows - before).sum()
        spread = self._means.var(axis=0).sum() / self._rules.client_examples
        length = math.hypot(self._observer.dense_update_length, moved * math.sqrt(drift + spread))
        return dp.clip / max(length, dp.clip)

    def _fit(
        self, victim: Floats, change: Floats, others: Floats, noise: float, sparse: bool
    ) -> _NormalTest:
        """The counts say how often each row stands in for one of the victim's or the others'."""
        without, counts = self._sums(victim), victim + change / 2 + others
        shift = self._sums(victim + change) - without
        centre = counts @ self._means / counts.sum()
        by_row = np.hstack([self._means, self._squares - 2 * centre * self._means])
        by_row -= counts @ by_row / counts.sum()
        spread = np.einsum("i,ij,ij->j", counts, by_row, by_row)
        # Where only some values arrive, fine differences between them say nothing.
        floor = (1 if sparse else 1e-9) * spread.mean() + noise**2 + NEGLIGIBLE
        read = np.argsort(-np.square(shift) / (spread + floor), kind="stable")[:_MOST_STATISTICS]
        covariance = (by_row[:, read].T * counts) @ by_row[:, read]
        covariance += np.diag(_RIDGE * spread[read] + floor)
        direction = np.zeros_like(shift)
        direction[read] = linalg.cho_solve(linalg.cho_factor(covariance), shift[read])
        return _NormalTest(direction, without + self._sums(others) + shift / 2)

    def _sums(self, counts: Floats) -> Floats:
        """The means and variances of batches drawn by these `counts`, times their examples."""
        total, examples = counts @ self._means, counts.sum()
        return np.concatenate([total, counts @ self._squares - total**2 / max(examples, 1)])


def _first_layer(observer: Observer) -> str | None:
    """The first that sees each row once, and whose running statistics follow the batches."""
    module = observer.model.module
    if not any(isinstance(layer, _KINDS) for layer in module.modules()):
        return None
    with torch.no_grad(), recording(module.eval(), _KINDS) as calls:
        observer.model.task.outputs(observer.auxiliary.features[:2])
    for name, (first, *more) in calls.items():
        layer: Any = module.train().get_submodule(name)
        follows = layer.training and layer.track_running_stats and layer.momentum != 0
        sent = f"{name}.running_mean".lstrip(".") in observer.model.layout.shapes
        if follows and sent and not more and len(first.input) == 2:
            return name
    return None
