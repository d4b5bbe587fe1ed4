"""A model whose changing state is read and written as one float32 vector."""

from operator import attrgetter

import numpy as np
import torch
from torch import nn

from fedsim.core.arrays import Bools, Floats
from fedsim.core.errors import InputError, LeftOutChangedError, users_code
from fedsim.core.layout import Layout
from fedsim.models.devices import CPU, as_array, device_of
from fedsim.models.layers import trainable
from fedsim.models.seeding import seeded
from fedsim.models.state import dense_state, not_finite, same
from fedsim.models.task import Task

_TRIAL_STEPS = 3


def needless(task: Task, sample: Floats, *, buffers: bool = True) -> frozenset[str]:
    """The second names of tied tensors, and the frozen parameters and buffers that never change.

    A pass may itself move such a tensor, as it does BatchNorm's statistics or a moving average of
    the weights, so some are tried on the `sample`. Without `buffers`, those all count as changing.
    """
    first_names, before = _first_names(task), dense_state(task.module)
    repeated = {name for name, first in first_names.items() if name != first}
    held = before if buffers else dict(task.module.named_parameters())
    untrained = (held.keys() & before.keys()) - trainable(task.module).keys() - repeated
    if not untrained:
        return frozenset(repeated)
    trial = task.copy()
    with seeded(0), torch.no_grad(), users_code("Training the model"):
        for _ in range(_TRIAL_STEPS):
            for parameter in trainable(trial.module.train()).values():
                parameter.mul_(0.99).add_(0.001)
            trial.outputs(sample)
            after = dense_state(trial.module)
            untrained = {name for name in untrained if same(before[name], after[name])}
    return frozenset(repeated | untrained)


def _first_names(task: Task) -> dict[str, str]:
    """For each entry of the state dict, the first that holds the same tensor."""
    first: dict[int, str] = {}
    state = dense_state(task.module)
    return {name: first.setdefault(id(tensor), name) for name, tensor in state.items()}


class FlatModel:
    """A private copy of a task. The vector holds its state dict, less what the task leaves out."""

    def __init__(self, task: Task) -> None:
        self.task = task.copy()
        self.module = self.task.module
        self._state, self._first_names = self._arrays(), _first_names(self.task)
        # A module may make its extra state anew each time that it is asked.
        has_extra_state = any(name.endswith("_extra_state") for name in self._state)
        self._loads_in_place = device_of(self.module) == CPU and not has_extra_state
        self._shares_memory = self._loads_in_place and not list(self.module.buffers())
        self.layout = Layout({name: array.shape for name, array in self._state.items()})
        self.size = self.layout.size
        self._buffer_names = [
            name for name, _ in self.module.named_buffers() if name in self._state
        ]

    def _arrays(self) -> dict[str, Floats]:
        """On the CPU, they share memory with the module's tensors."""
        state = dense_state(self.module)
        return {name: as_array(state[name]) for name in state if name not in self.task.left_out}

    def _follow_buffers(self) -> None:
        """A forward pass may have put a new tensor in a buffer's place."""
        if not self._shares_memory:
            self._state = self._arrays()

    def read(self) -> Floats:
        self._follow_buffers()
        return np.concatenate([array.ravel() for array in self._state.values()], dtype=np.float32)

    def load(self, vector: Floats) -> None:
        if self._loads_in_place:
            self._follow_buffers()
        for name, array in self._state.items():
            part = self.layout.part(vector, name)
            # An averaged counter is near a whole number; truncating would lose one.
            array[...] = part if array.dtype.kind == "f" else np.rint(part)
            if name.endswith(("running_var", "num_batches_tracked")):
                np.maximum(array, 0, out=array)  # Noise or a server's momentum may overshoot.
        if not self._loads_in_place:
            state = {name: torch.tensor(array) for name, array in self._state.items()}
            self.module.load_state_dict(state, strict=False)

    def check_left_out(self, original: nn.Module) -> None:
        """Training may move a tensor that the trial in `needless` did not."""
        if not self.task.left_out:
            return
        now, before = dense_state(self.module), dense_state(original)
        for name in sorted(self.task.left_out):
            first = self._first_names[name]
            expected = before[name] if first == name else now[first]
            if now[name] is expected or same(now[name], expected):
                continue
            if name in not_finite(original):
                raise InputError(
                    f'Training changes "{name}", which starts with infinity or NaN, so its change '
                    "cannot be averaged. Start it at a finite value."
                )
            raise LeftOutChangedError(
                f'Training changed "{name}", which clients do not send because it stayed the same '
                "in a trial. Add --whole-state."
            )

    def counters(self) -> Bools:
        """Which places of the vector hold integers, such as BatchNorm's count of batches."""
        kinds = [np.full(array.size, array.dtype.kind != "f") for array in self._state.values()]
        return np.concatenate(kinds)

    def change_of(self, name: str, update: Floats) -> Floats:
        """The part of an update for any entry of the state dict. A constant's is zero."""
        for held in (name, self._first_names[name]):
            if held in self.layout.shapes:
                return np.asarray(self.layout.part(update, held))
        return np.zeros(attrgetter(name)(self.module).shape, update.dtype)

    def parameters(self, update: Floats) -> dict[str, Floats]:
        return {name: self.change_of(name, update) for name, _ in self.module.named_parameters()}

    def buffers(self, vector: Floats) -> dict[str, Floats]:
        """Its parts that belong to buffers, such as BatchNorm's running statistics."""
        return {name: self.layout.part(vector, name) for name in self._buffer_names}
