"""A user's model, tried on two rows before anything depends on it."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError, users_code
from fedsim.models.layers import describe, trainable
from fedsim.models.outputs import logits_of


def instantiate(name: str, source: Any, inputs: Any, classes: int) -> nn.Module:
    """`source` is a module, which is copied, or builds one from `(inputs, classes)` or nothing."""
    with users_code(f"The model {name}", "It should take (inputs, classes) and give a Module."):
        if isinstance(source, nn.Module):
            module = copy.deepcopy(source)
        else:
            module = source(inputs, classes) if _takes_two(source) else source()
    if not isinstance(module, nn.Module):
        raise InputError(f"{name} gave a {type(module).__name__}. Return a torch.nn.Module.")
    return module.to("cpu", torch.float32)


def build(
    name: str, source: Any, inputs: Any, classes: int, features: Floats, task: str | None = None
) -> nn.Module:
    """Without the `task` of a federation, it must give a logit for each class."""
    module = instantiate(name, source, inputs, classes)
    _check_is_not_scripted(name, module)
    # The row with the largest value also finds an embedding that is too small.
    largest = int(features.reshape(len(features), -1).max(axis=1).argmax())
    _try(name, module, torch.from_numpy(features[[0, largest]]), classes, task)
    for layer in module.modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            layer.sparse = False  # The same gradient, in the form that is uploaded.
    if not trainable(module):
        raise InputError(f"The model {name} has nothing to train. Unfreeze a layer.")
    return module


def _check_is_not_scripted(name: str, module: nn.Module) -> None:
    """A frozen part may be. Others can be neither hooked nor copied with their gradients."""
    for place, layer in module.named_modules():
        if isinstance(layer, torch.jit.ScriptModule) and trainable(layer):
            part = f' in "{place}"' if place else ""
            raise InputError(
                f"The model {name} trains TorchScript{part}, whose layers fedsim cannot read. "
                "Give the torch.nn.Module from before torch.jit.script or torch.jit.trace."
            )


def _takes_two(source: Any) -> bool:
    try:
        inspect.signature(source).bind(None, None)
    except TypeError:
        return False
    return True


def _try(name: str, module: nn.Module, rows: torch.Tensor, classes: int, task: str | None) -> None:
    shape = ("rows", *rows.shape[1:])
    given = f"The model is given {rows.dtype} of shape {_shape(shape)}"
    module.eval()
    with torch.no_grad(), _running(module) as trace:
        try:
            output = module(rows)
        except Exception as error:  # It is the user's code.
            place = trace.open[-1] if trace.open else "its start"
            raise InputError(
                f"The model {name} fails at {place}: {error}. {given}; make that layer fit."
            ) from None
    logits = logits_of(output)
    fitting: list[tuple[int, ...]] = [(len(rows), classes)]
    each = "logit for each class" if task in (None, "classification") else "for each --label column"
    if classes == 1 or (task, classes) == ("classification", 2):
        fitting += [(len(rows),), (len(rows), 1)]
    if logits.shape not in fitting:
        gave = _shape(("rows", *logits.shape[1:]))
        raise InputError(
            f"The model {name} gives {gave} after {trace.last}, but the label needs (rows, "
            f"{classes}): one {each}. Change that layer."
        )


def _shape(sizes: tuple[object, ...]) -> str:
    return f"({', '.join(map(str, sizes))})"


class _Trace:
    """The layers that have been entered and not left, and the last one that was entered."""

    def __init__(self) -> None:
        self.open: list[str] = []
        self.last = "its last layer"

    def enter(self, layer: str) -> None:
        self.open.append(layer)
        self.last = layer

    def leave(self, *_: object) -> None:
        self.open.pop()


@contextmanager
def _running(module: nn.Module) -> Iterator[_Trace]:
    trace = _Trace()
    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            if isinstance(layer, torch.jit.ScriptModule):  # It takes no hooks.
                continue
            entering = layer.register_forward_pre_hook(
                lambda layer, _, name=name: trace.enter(describe(name, layer))
            )
            hooks.enter_context(entering)
            hooks.enter_context(layer.register_forward_hook(trace.leave))
        yield trace
