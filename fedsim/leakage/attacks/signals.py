"""What each of the adversary's rows would add to a model's gradient, layer by layer."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import users_code
from fedsim.leakage.attacks.dense_gradients import weight_parameters
from fedsim.models.devices import as_array
from fedsim.models.layers import chunks, recording, trainable, trains_all_it_holds
from fedsim.models.seeding import seeded
from fedsim.models.state import dense_state, same
from fedsim.models.task import Batch, Task, Tensors

_TRIAL_ROWS, _CHECKED_ROWS = 16, 4
_NEGLIGIBLE_SHARE = 0.01


@dataclass(frozen=True)
class Dense:
    """One row's gradient in a dense layer is the outer product of its error and its input."""

    inputs: Floats
    """Shape (rows, inputs). With a bias, a last column of 1 stands for it."""
    errors: Floats
    """Shape (rows, outputs): each row's loss, differentiated by the layer's output."""
    biased: bool


def dense_signals(task: Task, names: list[str], features: Floats, labels: Ints) -> list[Dense]:
    """From one pass forward, and one back as far as the first of these layers."""
    if not names:
        return []
    inputs, errors = defaultdict(list), defaultdict(list)
    for rows in chunks(features):
        with recording(task.module, (nn.Linear,), traced=True) as calls:
            logits = task.outputs(features[rows])
        loss = task.loss(logits, labels[rows], reduction="sum")
        outputs = [calls[name][0].output for name in names]
        for name, error in zip(
            names, torch.autograd.grad(loss, outputs, materialize_grads=True), strict=True
        ):
            inputs[name].append(calls[name][0].input.detach())
            errors[name].append(error)
    signals = []
    for name in names:
        read, biased = torch.cat(inputs[name]), task.module.get_submodule(name).bias is not None
        read = nn.functional.pad(read, (0, int(biased)), value=1)
        signals.append(Dense(as_array(read), as_array(torch.cat(errors[name])), biased))
    return signals


def readable_dense_layers(task: Task, features: Floats) -> list[str]:
    """The trained dense layers that see each row once, as one vector."""
    module, sample = task.module, features[:2]
    with torch.no_grad(), recording(module.eval(), (nn.Linear,)) as calls:
        task.outputs(sample)
    return [
        name
        for name, (first, *more) in calls.items()
        if not more
        and first.input.shape[:-1] == (len(sample),)
        and _shows_its_gradient(module.get_submodule(name))
    ]


def token_sets(task: Task, features: Floats) -> dict[str, sparse.csr_array]:
    """For each trained embedding that reads the data, which of its tokens each row holds.

    One that is tied to another layer is left out, since every token then has a gradient.
    """
    if features.dtype.kind != "i":
        return {}
    module, sample = task.module, features[:2]
    with torch.no_grad(), recording(module.eval(), (nn.Embedding, nn.EmbeddingBag)) as calls:
        task.outputs(sample)
    rows, places = np.nonzero(features)
    # One entry per row and token, however often the row repeats it.
    rows, tokens = np.unique(np.array([rows, features[rows, places]], np.int64), axis=1)
    found, tied = {}, tied_parameters(module)
    for name, (first, *_) in calls.items():
        # An embedding of positions reads other numbers.
        usable = _is_trained(module, name) and module.get_parameter(f"{name}.weight") not in tied
        if usable and np.isin(as_array(first.input), features[:2]).all():
            shape = len(features), len(module.get_parameter(f"{name}.weight"))
            found[name] = sparse.csr_array((np.ones(len(rows), np.float32), (rows, tokens)), shape)
    return found


def tied_parameters(module: nn.Module) -> set[nn.Parameter]:
    """The trained parameters that more than one layer holds."""
    held = Counter(each for layer in module.modules() for each in layer.parameters(recurse=False))
    return {each for each, layers in held.items() if layers > 1 and each.requires_grad}


def _shows_its_gradient(layer: Any) -> bool:
    """Whether the trained values of a dense layer's weight are enough to tell its gradient."""
    sources = weight_parameters(layer).values()
    enough = sum(each.numel() for each in sources) >= layer.in_features * layer.out_features
    return (
        enough
        and all(each.requires_grad for each in sources)
        and not is_parametrized(layer, "bias")
    )


def own_statistics(task: Task, features: Floats) -> list[str]:
    """The sent entries of the state dict that a pass in training leaves unlike for unlike rows."""
    if trains_all_it_holds(task.module) or len(features) < 4:
        return []
    states = []
    for rows in np.array_split(features[: 2 * _TRIAL_ROWS], 2):
        trial = task.copy()
        with seeded(0), torch.no_grad(), users_code("Training the model"):
            trial.module.train()
            trial.outputs(rows)
        states.append(dense_state(trial.module))
    first, second = states
    read_elsewhere = {
        f"{name}.{kind}".lstrip(".")
        for name, layer in task.module.named_modules()
        if isinstance(layer, nn.modules.batchnorm._BatchNorm)
        for kind in layer.state_dict()
    } | trainable(task.module).keys()
    tensors = chain(task.module.named_parameters(), task.module.named_buffers())
    return [
        name
        for name, _ in tensors
        if name in first.keys() - task.left_out - read_elsewhere
        and not same(first[name], second[name])
    ]


def _is_trained(module: nn.Module, layer: str) -> bool:
    weight = dict(module.get_submodule(layer).named_parameters(recurse=False)).get("weight")
    return weight is not None and weight.requires_grad


def row_gradients(task: Task, features: Batch, labels: Batch) -> Tensors:
    """Each row's own gradient. An attack that needs them does not fit a model that has none."""
    try:
        with torch.enable_grad():
            return task.row_gradients(features, labels)[0]
    except (ValueError, IndexError, RuntimeError) as error:
        raise NotImplementedError(
            f"it needs the gradient of one row alone, on which the model fails with: {error}"
        ) from error


def needs_a_batch(task: Task, features: Floats, labels: Ints) -> bool:
    """Whether lone rows' gradients fail to add up to their batch's, as when a layer centres it."""
    try:
        alone = row_gradients(task, features[:_CHECKED_ROWS], labels[:_CHECKED_ROWS])
    except NotImplementedError:
        return True
    together = _summed_gradients(task, features[:_CHECKED_ROWS], labels[:_CHECKED_ROWS])
    rounding = _NEGLIGIBLE_SHARE * max(float(each.norm()) for each in together.values())
    return not all(
        (alone[name].sum(dim=0) - gradient).norm() <= max(0.5 * float(gradient.norm()), rounding)
        for name, gradient in together.items()
    )


def gradients_among(
    task: Task, features: Floats, labels: Ints, companions: tuple[Floats, Ints]
) -> Tensors:
    """What each row adds to the gradient of a batch of the `companions`."""
    without = _summed_gradients(task, *companions)
    stacked = {name: each.new_empty((len(labels), *each.shape)) for name, each in without.items()}
    for at in range(len(labels)):
        joined = _summed_gradients(
            task,
            np.concatenate([companions[0], features[at : at + 1]]),
            np.concatenate([companions[1], labels[at : at + 1]]),
        )
        for name, gradient in joined.items():
            stacked[name][at] = gradient - without[name]
    return stacked


def _summed_gradients(task: Task, features: Floats, labels: Ints) -> Tensors:
    parameters = trainable(task.module)
    with torch.enable_grad(), users_code("Taking the model's gradient"):
        loss = len(labels) * task.loss(task.outputs(features), labels)
        found = torch.autograd.grad(loss, [*parameters.values()], materialize_grads=True)
    return dict(zip(parameters, found, strict=True))
