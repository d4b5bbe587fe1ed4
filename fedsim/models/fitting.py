"""Training and running a torch module in one place, as opposed to in a federation."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import InputError
from fedsim.models.layers import chunks, trainable


def batches(rows: int, size: int, epochs: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Of nearly equal sizes, since a lone row would break BatchNorm."""
    for _ in range(epochs):
        yield from np.array_split(rng.permutation(rows), max(1, round(rows / size)))


def descend(
    module: nn.Module, losses: Iterable[torch.Tensor], optimizer: torch.optim.Optimizer
) -> None:
    """One step for each loss. Each is computed only when the step before it has been taken."""
    module.train()
    with torch.enable_grad():
        for loss in losses:
            if not loss.isfinite():
                raise InputError("Training diverged. Lower --lr, or scale the model's inputs.")
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
    module.eval()


def adam(module: nn.Module, lr: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(trainable(module).values(), lr, fused=True)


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
    inputs, wanted = as_input(module, features), torch.as_tensor(targets)
    wanted = wanted.to(inputs.dtype) if wanted.is_floating_point() else wanted.long()
    each = batches(len(inputs), batch, epochs, rng)
    losses = (nn.functional.cross_entropy(module(inputs[rows]), wanted[rows]) for rows in each)
    descend(module, losses, adam(module, lr))
    return module


def untrained(module: nn.Module) -> nn.Module:
    fresh = copy.deepcopy(module).cpu().requires_grad_()
    for layer in fresh.modules():
        getattr(layer, "reset_parameters", lambda: None)()
    return fresh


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
                parts = [module(as_input(module, rows[part])) for part in chunks(rows)]
        finally:
            for layer, training in modes:
                layer.training = training
        return torch.cat(parts).double().cpu().numpy()

    return outputs
