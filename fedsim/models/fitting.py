"""Trains a torch module, and runs a trained one."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import InputError
from fedsim.models.layers import chunks, trainable
from fedsim.models.outputs import logits_of
from fedsim.models.task import Task

Gradients: TypeAlias = Sequence[torch.Tensor | None]
"""One for each trained parameter, or None for one that the loss does not depend on."""


class Optimizer(Protocol):
    def step(self) -> object: ...


OptimizerFactory: TypeAlias = Callable[[list[nn.Parameter]], Optimizer]


class Sgd:
    """Plain SGD. A step of torch's own takes longer than a small model's two passes."""

    def __init__(self, parameters: Sequence[nn.Parameter], lr: float) -> None:
        self._parameters, self._lr = parameters, lr

    def step(self) -> None:
        with torch.no_grad():
            for parameter in self._parameters:
                if parameter.grad is not None:
                    parameter.sub_(parameter.grad, alpha=self._lr)


def descend(
    parameters: Sequence[nn.Parameter], optimizer: Optimizer, steps: Iterable[Gradients]
) -> None:
    """The product's training loop. Each step's gradients are computed after the step before it."""
    for gradients in steps:
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        optimizer.step()


def gradients_of(loss: torch.Tensor, parameters: Sequence[nn.Parameter]) -> Gradients:
    if not loss.isfinite():
        raise InputError("Training diverged. Lower --lr, or scale the model's inputs.")
    return torch.autograd.grad(loss, parameters, allow_unused=True)


def fit(
    module: nn.Module,
    next_gradients: Callable[[], Gradients],
    steps: int,
    *,
    lr: float,
    decaying: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> None:
    """Trains with Adam. A `decaying` rate falls to zero over the second half of the steps."""
    parameters = list(trainable(module.train()).values())
    optimizer = torch.optim.Adam(parameters, lr, fused=True)

    def scheduled() -> Iterator[Gradients]:
        for at in range(steps):
            if decaying:
                optimizer.param_groups[0]["lr"] = lr * min(1, 2 * (1 - at / steps))
            yield next_gradients()
            progress(at + 1, steps)

    with torch.enable_grad():
        descend(parameters, optimizer, scheduled())
    module.eval()


def fit_in_epochs(
    module: nn.Module,
    loss_of: Callable[[Ints], torch.Tensor],
    rows: int,
    rng: np.random.Generator,
    *,
    batch: int,
    epochs: int,
    **options: Any,
) -> None:
    """The batches are of nearly equal sizes, since a lone row would break BatchNorm."""
    count, parameters = max(1, round(rows / batch)), list(trainable(module).values())
    plan = (part for _ in range(epochs) for part in np.array_split(rng.permutation(rows), count))

    fit(module, lambda: gradients_of(loss_of(next(plan)), parameters), count * epochs, **options)


def fit_classifier(
    module: nn.Module,
    features: Floats,
    targets: Ints | Floats,
    rng: np.random.Generator,
    *,
    epochs: int,
    lr: float,
    batch: int = 64,
) -> nn.Module:
    """`targets` are classes, or rows of probabilities."""
    task, inputs, wanted = Task(module), as_input(module, features), torch.as_tensor(targets)
    wanted = wanted.to(inputs.dtype) if wanted.is_floating_point() else wanted.long()

    def loss(rows: Ints) -> torch.Tensor:
        return task.loss(task.outputs(inputs[rows]), wanted[rows])

    fit_in_epochs(module, loss, len(inputs), rng, batch=batch, epochs=epochs, lr=lr)
    return module


def untrained(module: nn.Module) -> nn.Module:
    """A copy in which no parameter keeps its value."""
    fresh = copy.deepcopy(module).cpu().requires_grad_()
    for layer in fresh.modules():
        # Attention and transformer layers have only the private one.
        for name in ("reset_parameters", "_reset_parameters"):
            getattr(layer, name, lambda: None)()
    with torch.no_grad():
        for new, old in zip(fresh.parameters(), module.parameters(), strict=True):
            if new.numel() and new.equal(old.cpu()):
                _redraw(new)
    return fresh


def _redraw(parameter: torch.Tensor) -> None:
    """For one that no layer resets. It keeps only its rough size, so a gain stays near 1."""
    spread = float(parameter.std()) if parameter.squeeze().ndim > 1 else 0
    parameter.normal_(float(f"{float(parameter.mean()):.1g}"), spread)


def as_input(module: nn.Module, rows: Any) -> torch.Tensor:
    """In the module's own precision, unless it starts by looking tokens up."""
    tensor, first = torch.tensor(np.asarray(rows)), next(module.parameters(), torch.zeros(0))
    looks_up = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules())
    kept = looks_up and not tensor.is_floating_point()
    return tensor.to(first.device, tensor.dtype if kept else first.dtype)


def outputs_of(module: nn.Module) -> Callable[[Any], Floats]:
    """The module is left in the mode that it was in."""

    def outputs(rows: Any) -> Floats:
        modes, rows = [(layer, layer.training) for layer in module.modules()], np.asarray(rows)
        module.eval()
        try:
            with torch.no_grad():
                parts = [logits_of(module(as_input(module, rows[part]))) for part in chunks(rows)]
        finally:
            for layer, training in modes:
                layer.training = training
        return torch.cat(parts).double().cpu().numpy()

    return outputs
