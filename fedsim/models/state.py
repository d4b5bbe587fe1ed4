"""The tensors that a module holds, and which of them can be sent as numbers."""

import torch
from torch import nn
from torch.nn.parameter import is_lazy


def dense_state(module: nn.Module) -> dict[str, torch.Tensor]:
    """The state dict without what no array can hold: sparse tensors, and other extra state."""
    state = module.state_dict(keep_vars=True)
    return {name: each for name, each in state.items() if _is_dense(each)}


def all_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    """`dense_state`, and the buffers that a state dict omits."""
    buffers = {name: each for name, each in module.named_buffers() if _is_dense(each)}
    return buffers | dense_state(module)


def _is_dense(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def not_finite(module: nn.Module) -> frozenset[str]:
    """The entries that hold infinity or NaN, as a mask does. No difference of them is defined."""
    return frozenset(
        name
        for name, each in dense_state(module).items()
        if not (each.is_meta or is_lazy(each) or each.isfinite().all())
    )


def same(first: torch.Tensor, second: torch.Tensor) -> bool:
    """As `torch.equal`, but NaN equals itself."""
    if first.shape != second.shape:
        return False
    return first.equal(second) or bool(((first == second) | first.isnan() & second.isnan()).all())
