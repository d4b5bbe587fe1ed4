"""Looks inside any module: what it trains, and what enters and leaves its layers."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.models.outputs import widened

WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_CHUNK_VALUES = 2**19


@dataclass(frozen=True)
class Call:
    input: torch.Tensor
    output: torch.Tensor


def trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: value for name, value in module.named_parameters() if value.requires_grad}


def trains_all_it_holds(module: nn.Module) -> bool:
    """It has no buffers, and no frozen or tied weights."""
    return list(module.state_dict()) == list(trainable(module)) and not list(module.buffers())


def describe(name: str, layer: nn.Module) -> str:
    kind = f"{type(layer).__name__}({layer.extra_repr()})"
    return f'layer "{name}", {kind}' if name else kind


def chunks(features: Floats) -> list[Ints]:
    """The rows in runs of nearly equal length that fit the cache. None holds a lone row."""
    # A token becomes a whole vector.
    values = features.size * (1 if features.dtype.kind == "f" else 32)
    count = min(-(-values // _CHUNK_VALUES), len(features) // 2)
    return np.array_split(np.arange(len(features)), max(1, count))


@contextmanager
def recording(
    module: nn.Module, kinds: tuple[type[nn.Module], ...], *, traced: bool = False
) -> Iterator[dict[str, list[Call]]]:
    """The calls of each layer of these kinds, by name, in order of first call.

    With `traced`, the loss can be differentiated by each output even if all weights are frozen.
    """
    calls: dict[str, list[Call]] = defaultdict(list)

    def keep(name: str, _: nn.Module, arguments: Any, named: Any, output: torch.Tensor) -> Any:
        if traced and not output.requires_grad:
            output = output.detach().requires_grad_()
        call = Call(widened([*arguments, *named.values()][0]), widened(output))
        calls[name].append(call)
        return call.output.to(output.dtype, copy=True)  # The next layer may work in place.

    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            if isinstance(layer, kinds):
                hook = partial(keep, name)
                hooks.enter_context(layer.register_forward_hook(hook, with_kwargs=True))
        yield calls


@contextmanager
def dropping(module: nn.Module, rate: float) -> Iterator[None]:
    """While training, dropout on the inputs of every dense layer but one that reads the data."""

    def drop(layer: nn.Module, arguments: tuple[torch.Tensor]) -> torch.Tensor:
        return nn.functional.dropout(arguments[0], rate, layer.training)

    layers = hidden_dense_layers(module) if rate else []
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(drop))
        yield


def hidden_dense_layers(module: nn.Module) -> list[nn.Module]:
    layers = [layer for layer in module.modules() if isinstance(layer, (*WEIGHTED, nn.Embedding))]
    return [layer for layer in layers[1:] if isinstance(layer, nn.Linear)]
