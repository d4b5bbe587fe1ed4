"""Moves arrays to where a model runs, and back."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import linalg
from torch import nn

from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError
from fedsim.models.outputs import widened

CPU = torch.device("cpu")


def device_named(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        why = "torch finds no GPU" if torch.version.cuda else "this build of torch has no CUDA"
        raise InputError(f"--device cannot be cuda: {why}. Use --device cpu.")
    return torch.device(name)


def in_full_precision() -> AbstractContextManager[None]:
    """By default cuDNN convolves with 10 bits, which would pass for a defence."""
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


def device_of(module: nn.Module) -> torch.device:
    return next((parameter.device for parameter in module.parameters()), CPU)


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    """On the CPU, it shares the tensor's memory."""
    return widened(tensor.detach()).cpu().numpy()


def product(first: Floats, second: Floats, device: torch.device) -> Floats:
    """For matrices large enough to repay the trip to a GPU."""
    if device == CPU:
        return first @ second
    kind = np.result_type(first, second)
    left, right = (torch.from_numpy(each.astype(kind)).to(device) for each in (first, second))
    return as_array(left @ right)


def eigen(symmetric: Floats, device: torch.device) -> tuple[Floats, Floats]:
    """Eigenvalues, smallest first, and unit eigenvectors as columns."""
    if device == CPU:
        return linalg.eigh(symmetric, driver="evd")
    values, vectors = torch.linalg.eigh(torch.from_numpy(symmetric).to(device))
    return as_array(values), as_array(vectors)
