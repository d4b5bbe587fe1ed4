"""The layers of a transformer that read one vector for each token, and their row spaces."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.leakage.attacks.reconstruction.problem import Problem
from fedsim.leakage.attacks.reconstruction.row_space import RowSpace
from fedsim.models.devices import as_array
from fedsim.models.task import Task

_TOKENS_AT_ONCE = 4_096
# A tenth of a layer's width must be left, to show the noise and to test against.
_FULLEST = 0.9
_DEEPEST = 11


@dataclass(frozen=True)
class Projection:
    task: Task
    name: str
    checks: torch.Tensor
    """Directions at right angles to the row space, scaled to measure the distance from it."""

    @classmethod
    def named(cls, name: str, problem: Problem, checks: int, rng: np.random.Generator) -> Self:
        gradient = problem.gradients[f"{name}.weight"]
        if not isinstance(problem.task.module.get_submodule(name), nn.Linear):
            gradient = gradient.T  # As in GPT-2's Conv1D.
        tokens = problem.rows * problem.features.shape[1]
        # A text that the model already gets right lies in directions that are barely above noise.
        most = min(tokens, int(_FULLEST * min(gradient.shape)))
        space = RowSpace.of(gradient, most, keeps_weak=True)
        directions = space.checks(checks, rng)
        scale = np.sqrt((len(directions) - space.rank) / max(1, directions.shape[1]))
        return cls(problem.task, name, problem.task.tensor((scale * directions).astype(np.float32)))

    def distances(self, texts: Ints, places: slice) -> Floats:
        """Of what it reads at these `places` of each text, as a share of that input's length."""
        found = []
        for part in np.array_split(texts, -(-texts.size // _TOKENS_AT_ONCE)):
            inputs = _inputs_of(self.task, part, [self.name])[self.name][:, places]
            found.append(as_array((inputs @ self.checks).norm(dim=-1) / inputs.norm(dim=-1)))
        return np.concatenate(found)


def first_projections(problem: Problem) -> tuple[str | None, str]:
    """The first that reads only each token itself, if any; and an early one that reads others too.

    Rounding and dropout blur a wide layer the least.
    """
    task, texts = problem.task, np.array([[1, 2, 3], [2, 1, 3]])
    names = [
        name
        for name, layer in task.module.eval().named_modules()
        if not isinstance(layer, nn.Embedding)
        and np.ndim(problem.gradients.get(f"{name}.weight", 0)) == 2
    ]
    try:
        read = _inputs_of(task, texts, names)
    except (IndexError, RuntimeError) as error:
        raise NotImplementedError("it needs a model that reads texts of any length") from error
    by_token = {name: inputs for name, inputs in read.items() if inputs.shape[:-1] == texts.shape}
    mixing = [
        name
        for name, each in by_token.items()
        if not torch.allclose(each[0, -1], each[1, -1], atol=1e-6)
    ]
    if not mixing:
        raise NotImplementedError("it needs a transformer with trained dense layers")
    if problem.adaptive:
        raise NotImplementedError("the optimiser scales each value of the gradient on its own")
    first = next(iter(by_token))
    # The last layers may get a gradient from only one token of each text.
    early = mixing[: max(1, min(_DEEPEST, len(mixing) // 2))]
    wide = max(reversed(early), key=lambda name: by_token[name].shape[-1])
    return None if first in mixing else first, wide


class _Reached(Exception):  # noqa: N818 (it is no error)
    """Ends a forward pass once the wanted inputs are known."""


def _inputs_of(task: Task, texts: Ints, names: list[str]) -> dict[str, torch.Tensor]:
    """In the order in which the layers are called."""
    found: dict[str, torch.Tensor] = {}

    def keep(name: str, _: nn.Module, arguments: Any) -> None:
        if arguments:
            found.setdefault(name, arguments[0].float())
        if len(found) == len(names):
            raise _Reached

    with ExitStack() as hooks, torch.no_grad(), suppress(_Reached):
        for name in names:
            layer = task.module.get_submodule(name)
            hooks.enter_context(layer.register_forward_pre_hook(partial(keep, name)))
        task.outputs(texts)
    return found
