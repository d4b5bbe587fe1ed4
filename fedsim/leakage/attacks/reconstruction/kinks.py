"""Gives ReLU and max pooling the second derivatives of their smooth versions.

Their values and slopes stay as they are. Without this, nothing would tell a made-up record that it
should turn a unit on or off, or make another value the largest.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_POOLING_WIDTH = 0.3


class SoftKinks(TorchFunctionMode):
    """A kink is spread over this share of its inputs' mean size."""

    def __init__(self, width: float) -> None:
        super().__init__()
        self._width = width

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        if function in (functional.relu, torch.relu, torch.Tensor.relu):
            return arguments[0].relu() + _bend_of_softplus(arguments[0], self._width)
        output = function(*arguments, **named or {})
        if function is functional.max_pool2d and _is_by_quarters(*arguments, **named or {}):
            return output + _bend_of_logsumexp(arguments[0], output.detach())
        return output


def _bend_of_softplus(inputs: torch.Tensor, width: float) -> torch.Tensor:
    """The second-order term of its Taylor series, which is 0 here and has no slope."""
    fixed = inputs.detach()
    spread = width * fixed.abs().mean() + 1e-12
    slopes = (fixed / spread).sigmoid()
    return slopes * (1 - slopes) / (2 * spread) * (inputs - fixed).square()


def _is_by_quarters(
    inputs: torch.Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, **others: Any
) -> bool:
    is_plain = inputs.ndim == 4 and not padding and not others.get("ceil_mode")
    return is_plain and kernel_size in (2, (2, 2)) and stride in (None, 2, (2, 2))


def _bend_of_logsumexp(inputs: torch.Tensor, largest: torch.Tensor) -> torch.Tensor:
    def mean(values: torch.Tensor) -> torch.Tensor:
        return functional.avg_pool2d(values, 2)

    def enlarged(values: torch.Tensor) -> torch.Tensor:
        return functional.interpolate(values, scale_factor=2.0)

    inputs = inputs[..., : 2 * largest.shape[-2], : 2 * largest.shape[-1]]
    fixed = inputs.detach()
    spread = _POOLING_WIDTH * fixed.abs().mean() + 1e-12
    odds = ((fixed - enlarged(largest)) / spread).exp()
    weighted = odds / enlarged(mean(odds)) * (change := inputs - fixed)
    return (mean(weighted * change) - mean(weighted).square()) / (2 * spread)
