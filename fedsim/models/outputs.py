"""What a model's forward pass returns: a tensor, or a dict, tuple, list or object that holds it."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch

from fedsim.core.errors import InputError


def logits_of(output: Any) -> torch.Tensor:
    """The tensor that holds the predictions, in the shape that the model gave it."""
    found = output
    if isinstance(output, Mapping):
        tensors = [value for value in output.values() if torch.is_tensor(value)]
        found = output.get("logits", tensors[0] if len(tensors) == 1 else None)
    elif hasattr(output, "logits"):
        found = output.logits
    elif isinstance(output, tuple | list) and output:
        found = output[0]
    if not isinstance(found, torch.Tensor):
        raise InputError(
            f"The model gives a {type(output).__name__}, and no tensor in it is clearly the "
            'logits. Return a tensor, a dict with the key "logits", an object with .logits, or a '
            "tuple that starts with them."
        )
    return widened(found)


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """Autocast leaves half precision, in which losses are coarse and NumPy has no bfloat16."""
    return tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], output: Any) -> Any:
    """A copy of the output, of the same type, with each of its tensors changed."""
    if isinstance(output, torch.Tensor):
        return change(output)
    if isinstance(output, tuple | list):
        items = [map_tensors(change, each) for each in output]
        return type(output)(*items) if hasattr(output, "_fields") else type(output)(items)
    if isinstance(output, dict):
        changed = copy.copy(output)
        for key, value in output.items():
            changed[key] = map_tensors(change, value)
        return changed
    if hasattr(output, "logits") and hasattr(output, "__dict__"):
        changed = copy.copy(output)
        vars(changed).update(map_tensors(change, vars(output)))
        return changed
    return output


def row_of(output: Any, at: int, rows: int) -> Any:
    """One of the output's `rows`, as a batch of one."""
    return map_tensors(
        lambda each: each[at : at + 1] if each.shape[:1] == (rows,) else each, output
    )
