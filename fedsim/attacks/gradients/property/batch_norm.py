"""Reads the running mean and variance of the first BatchNorm layer, which travel with the weights.

The layer takes a batch's mean and variance out of the gradients, and then shares them as they are.
Their change in a round gives the sums of both over the observed examples, and these are about
normal with or without the property. Later layers see batches that are already normalised.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import linalg
from torch import nn

from fedsim.arrays import Floats
from fedsim.attacks.gradients.observation import Observation, Observer
from fedsim.attacks.gradients.property.likelihood import expected_counts
from fedsim.attacks.gradients.whitening import NEGLIGIBLE
from fedsim.federation.view import Rules
from fedsim.models.devices import as_array, beside
from fedsim.models.layers import chunks, recording

_KINDS = (nn.modules.batchnorm._BatchNorm,)
_RIDGE = 0.01


class BatchStatistics:
    SAVED: ClassVar[tuple[str, ...]] = ("_scores",)

    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        self._observer, self._rules = observer, rules
        self._name = _first_layer(observer)
        self._means: Floats = np.empty((0, 0))
        self._squares: Floats = np.empty((0, 0))
        self._scores: list[float] = []

    @staticmethod
    def runs_by_default(observer: Observer) -> bool:
        return _first_layer(observer) is not None

    def see(self, observation: Observation) -> None:
        if (name := self._name) is None:
            raise NotImplementedError("it needs a BatchNorm layer that keeps running statistics")
        if observation.age == 0:
            self._means, self._squares = self._rows_moments(name)
        before, change = observation.buffers_before, observation.buffer_changes
        kept = self._kept(name, before)
        statistics = [f"{name}.running_{each}".lstrip(".") for each in ("mean", "var")]
        observed = np.concatenate(
            [change[each] / (1 - kept) + observation.examples * before[each] for each in statistics]
        )
        noise = observation.noise * self._rules.lr * self._rules.local_steps / (1 - kept)
        self._scores.append(self._log_ratio(observed, observation.bystander_examples, noise))

    def scores(self) -> Floats:
        return np.array(self._scores)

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
        module, features = self._observer.model.module, self._observer.auxiliary.features
        means, squares = [], []
        for rows in chunks(features):
            with torch.no_grad(), recording(module.train(), _KINDS) as calls:
                module(beside(module, features[rows]))
            read = calls[name][0].input
            read = read.reshape(*read.shape[:2], -1)
            means.append(read.mean(dim=2))
            squares.append(read.square().mean(dim=2))
        return as_array(torch.cat(means).double()), as_array(torch.cat(squares).double())

    def _log_ratio(self, observed: Floats, bystanders: int, noise: float) -> float:
        rows, rules = self._observer.auxiliary, self._rules
        usual, change = expected_counts(rows, rules, bystanders)
        victim = expected_counts(rows, rules, 0)[0]
        without, with_property = self._sums(victim), self._sums(victim + change)
        expected, shift = without + self._sums(usual - victim), with_property - without

        centre = usual @ self._means / usual.sum()
        each = np.hstack([self._means, self._squares - 2 * centre * self._means])
        each -= (counts := usual + change / 2) @ each / counts.sum()
        covariance = (each.T * counts) @ each
        spread = covariance.diagonal()
        covariance += np.diag(_RIDGE * spread + 1e-9 * spread.mean() + noise**2 + NEGLIGIBLE)
        direction = linalg.cho_solve(linalg.cho_factor(covariance), shift)
        return float(direction @ (observed - expected - shift / 2))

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
        module(beside(module, observer.auxiliary.features[:2]))
    for name, (first, *more) in calls.items():
        layer: Any = module.get_submodule(name)
        if not more and len(first.input) == 2 and layer.track_running_stats and layer.momentum != 0:
            return name
    return None
