"""Converts between a flat gradient and the gradients of dense layers' weight matrices."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, lsqr
from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from fedsim.core.arrays import Floats
from fedsim.models.flat import FlatModel

_TOLERANCE, _MOST_ITERATIONS = 1e-5, 30


def by_layer(model: FlatModel, names: Sequence[str], gradient: Floats) -> list[Floats]:
    """Each has the shape (outputs, inputs), and one more column if the layer has a bias."""
    found = []
    for name in names:
        layer = model.module.get_submodule(name)
        parts = _weight_parts(model, name, gradient)
        weight = _ChainRule(layer).undo(parts) if is_parametrized(layer, "weight") else parts[0]
        found.append(np.column_stack([weight, *_bias_parts(model, name, gradient)]))
    return found


def flattened(model: FlatModel, names: Sequence[str], layers: Sequence[Floats]) -> Floats:
    """The inverse of `by_layer`. All other values are zero."""
    gradient = np.zeros(model.size, np.float32)
    for name, matrix in zip(names, layers, strict=True):
        layer: Any = model.module.get_submodule(name)
        weight = matrix[:, : layer.in_features]
        values = _ChainRule(layer).apply(weight) if is_parametrized(layer, "weight") else [weight]
        for part, value in zip(_weight_parts(model, name, gradient), values, strict=True):
            part[...] = value
        for part in _bias_parts(model, name, gradient):
            part[...] = matrix[:, -1]
    return gradient


def weight_parameters(layer: nn.Module) -> dict[str, nn.Parameter]:
    """The layer's weight, or the tensors that a parametrisation such as weight_norm makes it of."""
    return {
        name: parameter
        for name, parameter in layer.named_parameters()
        if name == "weight" or name.startswith("parametrizations.weight.")
    }


def _weight_parts(model: FlatModel, name: str, vector: Floats) -> list[Floats]:
    kinds = weight_parameters(model.module.get_submodule(name))
    return [model.change_of(f"{name}.{kind}".lstrip("."), vector) for kind in kinds]


def _bias_parts(model: FlatModel, name: str, vector: Floats) -> list[Floats]:
    if model.module.get_submodule(name).bias is None:
        return []
    return [model.change_of(f"{name}.bias".lstrip("."), vector)]


class _ChainRule:
    """The linear map from the gradient of a parametrised weight to those of its parameters."""

    def __init__(self, layer: nn.Module) -> None:
        steps = copy.deepcopy(layer.get_submodule("parametrizations.weight")).cpu().eval()
        self._parameters = list(steps.requires_grad_().parameters())
        with torch.enable_grad():
            self._weight = steps()
            # Differentiating the map by its own input gives its transpose.
            self._input = torch.zeros_like(self._weight, requires_grad=True)
            parts = torch.autograd.grad(
                self._weight, self._parameters, self._input, create_graph=True
            )
            self._output = torch.cat([part.ravel() for part in parts])

    def apply(self, gradient: Floats) -> list[Floats]:
        given = torch.tensor(gradient).to(self._weight).reshape(self._weight.shape)
        parts = torch.autograd.grad(self._weight, self._parameters, given, retain_graph=True)
        return [part.numpy() for part in parts]

    def undo(self, parts: Sequence[Floats]) -> Floats:
        """The weight's gradient, by least squares. It is exact for weight_norm."""
        operator = LinearOperator(
            (self._output.numel(), self._weight.numel()),
            matvec=lambda gradient: _joined(self.apply(gradient)),
            rmatvec=self._transposed,
            dtype=np.float32,
        )
        solution = lsqr(
            operator, _joined(parts), atol=_TOLERANCE, btol=_TOLERANCE, iter_lim=_MOST_ITERATIONS
        )[0]
        return np.asarray(solution, np.float32).reshape(self._weight.shape)

    def _transposed(self, vector: Floats) -> Floats:
        given = torch.tensor(vector).to(self._output)
        [found] = torch.autograd.grad(self._output, self._input, given, retain_graph=True)
        return found.numpy().ravel()


def _joined(parts: Sequence[Floats]) -> Floats:
    return np.concatenate([part.ravel() for part in parts])
