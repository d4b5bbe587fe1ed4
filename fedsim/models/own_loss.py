"""A user's loss, tried on some rows before anything depends on it."""

import copy
import inspect
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError, users_code
from fedsim.models.devices import device_of
from fedsim.models.layers import trainable
from fedsim.models.objective import LossError, OwnLoss
from fedsim.models.outputs import logits_of, map_tensors
from fedsim.models.task import Task


def with_own_loss(
    task: Task, name: str, source: Any, features: Floats, targets: NDArray[Any]
) -> Task:
    """`source` is the loss, or a class or function that builds it from nothing."""
    own = OwnLoss(name, _instantiate(name, source, device_of(task.module)))
    trial = task.copy()
    trial.module.eval()
    with torch.enable_grad(), users_code("The model"):
        output = trial.outputs(features)
        try:
            loss = _with(trial, own).loss(output, targets)
        except LossError as on_whole_output:
            own = replace(own, takes_whole_output=False)
            try:
                loss = _with(trial, own).loss(output, targets)
            except LossError:
                raise on_whole_output from None
    if not (loss.requires_grad and loss.isfinite()):
        problem = "has no gradient" if loss.isfinite() else f"is {loss.item()}"
        raise InputError(
            f"The loss {name} {problem} for the first model. Compute it from the output with "
            "torch's own operations, and check that it suits the --task."
        )
    trial, output = _with(trial, own), map_tensors(torch.Tensor.detach, output)
    _check_is_a_mean(trial, name, output, targets)
    guessing = float(trial.loss(output, np.random.default_rng(0).permutation(targets)))
    own = replace(
        own,
        takes_probabilities=_takes_probabilities(trial, output, targets),
        # A loss that can be negative has no scale to compare with.
        guessing=guessing if guessing > 0 else math.inf,
    )
    return _with(task, own)


def _with(task: Task, own: OwnLoss) -> Task:
    return replace(task, objective=replace(task.objective, own=own))


def _instantiate(name: str, source: Any, device: torch.device) -> Any:
    with users_code(f"Building the loss {name}", "Give one that is already built."):
        loss = source() if isinstance(source, type) or _takes_nothing(source) else source
        if isinstance(loss, nn.Module):
            loss = copy.deepcopy(loss).to(device)
    if not callable(loss):
        raise InputError(
            f"The loss {name} is a {type(loss).__name__}. Give a function of (output, targets)."
        )
    if isinstance(loss, nn.Module) and trainable(loss):
        raise InputError(
            f"The loss {name} has parameters, which no client would train or send. Move them into "
            "the model, or freeze them."
        )
    return loss


def _takes_nothing(source: Any) -> bool:
    return inspect.isfunction(source) and not inspect.signature(source).parameters


def _check_is_a_mean(task: Task, name: str, output: Any, targets: NDArray[Any]) -> None:
    """A sum doubles when each row is given twice. The attacks would misjudge its scale."""

    def twice(tensor: torch.Tensor) -> torch.Tensor:
        return torch.cat([tensor, tensor]) if tensor.shape[:1] == (len(targets),) else tensor

    once = float(task.loss(output, targets))
    try:
        doubled = float(task.loss(map_tensors(twice, output), twice(task.tensor(targets))))
    except LossError:  # Part of the output does not go by row.
        return
    if once and math.isclose(doubled, 2 * once, rel_tol=1e-3):
        raise InputError(
            f"The loss {name} adds up its rows. Return their mean, or one value for each row, and "
            "multiply --lr by the batch size to take the same steps."
        )


def _takes_probabilities(task: Task, output: Any, targets: NDArray[Any]) -> bool:
    """The outputs lie from 0 to 1, and the loss refuses or cuts off any that lie below."""
    logits = logits_of(output)
    if logits.min() < 0 or logits.max() > 1:
        return False
    if logits.device.type != "cpu":  # There, a value that a loss refuses would end the process.
        return isinstance(task.objective.own and task.objective.own.function, nn.BCELoss)
    try:
        lowered = map_tensors(lambda each: each - 2, output)
        near = task.loss(lowered, targets)
        far = task.loss(map_tensors(lambda each: each - 2, lowered), targets)
    except LossError:
        return True
    return bool(not near.isfinite() or near == far)
