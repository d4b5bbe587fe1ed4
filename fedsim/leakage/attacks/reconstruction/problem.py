"""What a method of reconstruction is given, and what it gives back."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from fedsim.core.arrays import Bools, Floats
from fedsim.leakage.attacks.reconstruction.columns import Columns
from fedsim.models.devices import as_array
from fedsim.models.task import Task

MOST_GUESSES = 512
EXACT = 0.01
"""Two records are the same if no standardised input differs by more than this."""


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One observed sum, and what the adversary knows besides."""

    task: Task
    """With the weights that the clients started from."""
    gradients: Mapping[str, Floats]
    """By trained parameter: the update as plain SGD would have made it, summed over examples."""
    change: Mapping[str, Floats]
    """By trained parameter: how far the clients' weights moved on average."""
    examples: int
    rows: int
    """How many distinct records are in the sum. Each epoch makes a record an example again."""
    steps: int
    adaptive: bool
    """Whether the optimiser scales each value's step by its gradients, as Adam does."""
    features: NDArray[Any]
    """The adversary's own records, as the model reads them."""
    labels: NDArray[Any]
    columns: Columns | None
    """None unless the records are rows of a table."""
    is_partial: bool = False
    """Whether a zero in the update may only mean that the value was not sent."""
    noise: float = 0
    """The deviation of the defences' noise in each value of `gradients`, as far as it is known."""
    effort: float = 1
    progress: Callable[[float], None] = lambda share: None

    @property
    def guesses(self) -> int:
        """How many records a method may name."""
        return min(self.rows, MOST_GUESSES)

    @property
    def is_text(self) -> bool:
        return self.features.dtype.kind == "i"

    def share_of(self, layers: Collection[str] | None) -> float:
        """Of the trained values, the share that lies in these layers. None stands for all."""
        sizes = {name: each.size for name, each in self.gradients.items()}
        read = (name for name in sizes if layers is None or name.rpartition(".")[0] in layers)
        return sum(map(sizes.__getitem__, read)) / sum(sizes.values())

    def weights_at(self, share: float | torch.Tensor) -> dict[str, torch.Tensor]:
        """The trained ones, this share of the way along the clients' change."""
        module = self.task.module
        return {
            name: module.get_parameter(name).detach() + share * self.task.tensor(change)
            for name, change in self.change.items()
        }


def without_decay(
    task: Task, change: Mapping[str, Floats], decay: Mapping[str, Floats], rounding: float = 0
) -> dict[str, Floats]:
    """What the records made of the `change`. A value that they did not move is exactly zero."""
    learnt = dict(change)
    for name in (name for name, each in decay.items() if each.any()):
        rest = change[name] - decay[name]
        error = rounding + 2 * np.spacing(np.abs(as_array(task.module.get_parameter(name))))
        learnt[name] = np.where((change[name] != 0) & (np.abs(rest) > error), rest, 0)
    return learnt


@dataclass(frozen=True)
class Guess:
    records: NDArray[Any]
    """As the model reads them, the most trusted first."""
    certified: Bools
    """Which of them the method vouches for."""
    read: Collection[str] | None = None
    """The layers whose gradients it rests on. None stands for all."""
    is_bag: bool = False
    """Whether it is one row that holds the tokens of all records, in no order."""

    @classmethod
    def uncertified(cls, records: NDArray[Any]) -> Self:
        return cls(records, np.zeros(len(records), bool))
