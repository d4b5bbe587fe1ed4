"""The dense layers at the start of a model, which the exact methods read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeAlias

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fedsim.core.arrays import Floats
from fedsim.leakage.attacks.reconstruction.problem import EXACT, Guess, Problem
from fedsim.models.devices import as_array
from fedsim.models.layers import recording

Activation: TypeAlias = Callable[[torch.Tensor], torch.Tensor]

_TRIAL_ROWS = 16
_ACTIVATIONS: tuple[Activation, ...] = (
    functional.relu,
    functional.leaky_relu,
    partial(functional.leaky_relu, negative_slope=0.1),
    partial(functional.leaky_relu, negative_slope=0.2),
    functional.gelu,
    functional.silu,
    functional.elu,
    functional.selu,
    torch.tanh,
    torch.sigmoid,
)


@dataclass(frozen=True)
class DenseLayer:
    """With a bias, both matrices have it as a last column, and every input ends in a 1."""

    name: str
    weight: Floats
    gradient: Floats
    biased: bool

    @classmethod
    def named(cls, name: str, problem: Problem) -> Self | None:
        """None unless clients train its weight and any bias."""
        layer = problem.task.module.get_submodule(name)
        parts = {f"{name}.{kind}".lstrip("."): each for kind, each in layer.named_parameters()}
        if hasattr(layer, "parametrizations") or not parts.keys() <= problem.gradients.keys():
            return None
        weight = np.column_stack([as_array(each) for each in parts.values()])
        gradient = np.column_stack([problem.gradients[part] for part in parts])
        return cls(name, weight.astype(np.float64), gradient.astype(np.float64), len(parts) > 1)

    def extended(self, inputs: Floats) -> Floats:
        return np.pad(inputs, [(0, 0), (0, int(self.biased))], constant_values=1)


@dataclass(frozen=True)
class Front:
    first: DenseLayer
    """It reads the records themselves."""
    activation: Activation | None
    """What leads from it to the next dense layer, if that is a known function."""
    second: DenseLayer | None

    @classmethod
    def of(cls, problem: Problem) -> Self:
        task, sample = problem.task, problem.task.tensor(problem.features[:_TRIAL_ROWS])
        with torch.no_grad(), recording(task.module.eval(), (nn.Linear,)) as recorded:
            task.outputs(sample)
        calls = {name: made[0] for name, made in recorded.items() if len(made) == 1}
        name = next((name for name in calls if _same(calls[name].input, sample.flatten(1))), None)
        if name is None or (first := DenseLayer.named(name, problem)) is None:
            raise NotImplementedError("it needs a trained dense layer that reads the data itself")
        if problem.adaptive:
            raise NotImplementedError("the optimiser scales each value of the gradient on its own")
        for activation in _ACTIVATIONS:
            for following, call in calls.items():
                if _same(call.input, activation(calls[name].output)):
                    return cls(first, activation, DenseLayer.named(following, problem))
        return cls(first, None, None)


def _same(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second.to(first), atol=1e-6)


def distinct(rows: Floats, most: int, apart: float = EXACT) -> list[int]:
    """The places of the first rows that each differ from all that were kept before."""
    kept: list[int] = []
    left = np.arange(len(rows))
    while len(left) and len(kept) < most:
        kept.append(int(left[0]))
        left = left[np.abs(rows[left] - rows[left[0]]).max(axis=1) > apart]
    return kept


def as_guess(problem: Problem, rows: Floats, certified: int, *read: DenseLayer) -> Guess:
    """The first so many of the flat `rows` are certified."""
    rows = rows[:, : problem.features[0].size]
    records = problem.columns.snapped(rows) if problem.columns else rows
    shaped = records.reshape(-1, *problem.features.shape[1:]).astype(np.float32)
    return Guess(shaped, np.arange(len(rows)) < certified, [layer.name for layer in read])
