"""What each of the adversary's rows would add to a model's gradient, layer by layer."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.models.devices import as_array
from fedsim.models.layers import chunks, recording
from fedsim.models.task import Batch, Task, Tensors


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
        if not more and first.input.shape[:-1] == (len(sample),) and _is_trained(module, name)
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
