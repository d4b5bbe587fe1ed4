"""A module whose whole state is read and written as one float32 vector."""

import copy
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.models.devices import CPU, as_array, beside, device_of
from fedsim.models.layers import chunks

_Vectors = TypeVar("_Vectors", Floats, torch.Tensor)


class FlatModel:
    """A private copy of `module`. The vector holds parameters and buffers, in state-dict order."""

    SAVED = ("module",)

    def __init__(self, module: nn.Module) -> None:
        self.module = copy.deepcopy(module)
        self._on_cpu = device_of(module) == CPU
        self._settled = self._on_cpu and not any(True for _ in self.module.buffers())
        self._state = self._arrays()
        self._spans: dict[str, slice] = {}
        self.size = 0
        for name, array in self._state.items():
            self._spans[name] = slice(self.size, self.size + array.size)
            self.size += array.size
        self.buffer_names = [name for name, _ in module.named_buffers() if name in self._spans]

    def _arrays(self) -> dict[str, Floats]:
        """On the CPU, they share memory with the module's tensors."""
        return {name: as_array(tensor) for name, tensor in self.module.state_dict().items()}

    def _follow_buffers(self) -> None:
        """A forward pass may have put a new tensor in a buffer's place."""
        if not self._settled:
            self._state = self._arrays()

    def read(self) -> Floats:
        self._follow_buffers()
        return np.concatenate([array.ravel() for array in self._state.values()], dtype=np.float32)

    def load(self, vector: Floats) -> None:
        if self._on_cpu:
            self._follow_buffers()
        for name, array in self._state.items():
            part = self.part(vector, name)
            # An averaged counter is near a whole number; truncating would lose one.
            array[...] = part if array.dtype.kind == "f" else np.rint(part)
            if name.endswith(("running_var", "num_batches_tracked")):
                np.maximum(array, 0, out=array)  # Noise or a server's momentum may overshoot.
        if not self._on_cpu:
            self.module.load_state_dict({k: torch.from_numpy(v) for k, v in self._state.items()})

    def counters(self) -> Bools:
        """Which places of the vector hold integers, such as BatchNorm's count of batches."""
        kinds = [np.full(array.size, array.dtype.kind != "f") for array in self._state.values()]
        return np.concatenate(kinds)

    def part(self, vectors: _Vectors, name: str) -> _Vectors:
        """The piece of vectors in this layout that belongs to the state-dict entry `name`."""
        shape = *vectors.shape[:-1], *self._state[name].shape
        return vectors[..., self._spans[name]].reshape(shape)

    def buffers(self, vector: Floats) -> dict[str, Floats]:
        """Its pieces that belong to buffers, such as BatchNorm's running statistics."""
        return {name: self.part(vector, name) for name in self.buffer_names}

    def evaluate(self, features: Floats, labels: Ints) -> tuple[float, float]:
        """Accuracy and mean cross-entropy."""
        if len(labels) == 0:
            raise ValueError("There are no examples to evaluate on.")
        logits, targets = self.logits(features), torch.from_numpy(labels)
        accuracy = (logits.argmax(dim=1) == targets).double().mean()
        return float(accuracy), float(nn.functional.cross_entropy(logits, targets))

    def logits(self, features: Floats) -> torch.Tensor:
        self.module.eval()
        with torch.no_grad():
            parts = [self.module(beside(self.module, features[rows])) for rows in chunks(features)]
        return torch.cat(parts).cpu()
