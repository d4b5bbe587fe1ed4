"""A dense layer with its gradient, and the flat rows that the exact methods work on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import nn

from fedsim.core.arrays import Floats
from fedsim.leakage.attacks.reconstruction.problem import EXACT, Guess, Problem
from fedsim.leakage.attacks.reconstruction.row_space import RowSpace
from fedsim.models.devices import as_array

_NOISE_MARGIN = 4


@dataclass(frozen=True)
class DenseLayer:
    """With a bias, both matrices have it as a last column, and every input ends in a 1."""

    name: str
    weight: Floats
    gradient: Floats
    biased: bool

    @classmethod
    def named(cls, name: str, problem: Problem) -> Self | None:
        """None unless clients train its weight and any bias."""
        layer = problem.task.module.get_submodule(name)
        parts = {f"{name}.{kind}".lstrip("."): each for kind, each in layer.named_parameters()}
        if hasattr(layer, "parametrizations") or not parts.keys() <= problem.gradients.keys():
            return None
        weight = np.column_stack([as_array(each) for each in parts.values()])
        gradient = np.column_stack([problem.gradients[part] for part in parts])
        return cls(name, weight.astype(np.float64), gradient.astype(np.float64), len(parts) > 1)

    def extended(self, inputs: Floats) -> Floats:
        return np.pad(inputs, [(0, 0), (0, int(self.biased))], constant_values=1)

    def likely_errors(self, space: RowSpace, inputs: Floats, records: int) -> Floats:
        """How far the gradient's noise may move each extended input in its row `space`."""
        if space.rank == 1 < records:  # The one direction may be their mean.
            return np.full(len(inputs), np.inf)
        rest = self.gradient - space.left * space.values @ space.right
        spare = max(1, self.gradient.any(axis=1).sum() - space.rank)
        noise = np.linalg.norm(rest, axis=0) / np.sqrt(spare)
        # Noise in the bias's gradient scales the whole input.
        by_input = noise + self.biased * noise[-1] * np.abs(inputs)
        gains = np.linalg.norm(inputs @ space.right.T / space.values, axis=1)
        return np.asarray(_NOISE_MARGIN * gains * by_input.max(axis=1))

    def reading(self, scales: Floats, shifts: Floats) -> Self:
        """The same layer as a function of x, if its input is `scales * x + shifts`."""
        if not self.biased:
            return replace(self, weight=self.weight * scales, gradient=self.gradient / scales)
        weight, of_the_bias = self.weight[:, :-1], self.gradient[:, -1:]
        gradient = (self.gradient[:, :-1] - of_the_bias * shifts) / scales
        return replace(
            self,
            weight=np.column_stack([weight * scales, self.weight[:, -1] + weight @ shifts]),
            gradient=np.column_stack([gradient, of_the_bias]),
        )


def units_of(problem: Problem) -> Floats:
    units = np.ones(problem.features[0].size)
    if columns := problem.columns:
        units[columns.numbers] = columns.spreads(problem.features)
    return units


def known_rows(problem: Problem) -> Floats:
    """The adversary's records as flat rows, with a table's numbers in standard deviations."""
    return np.asarray(problem.features.reshape(len(problem.features), -1) / units_of(problem))


def separates_records(problem: Problem) -> bool:
    """Whether most records have a direction of their own in an early dense layer's gradient.

    The update then gives away the space that their inputs span, whether or not a method reads it.
    """
    modules = problem.task.module.named_modules()
    names = [name for name, each in modules if isinstance(each, nn.Linear)]
    for layer in filter(None, (DenseLayer.named(name, problem) for name in names[:2])):
        has_room = problem.rows < min(layer.gradient.any(axis=axis).sum() for axis in (0, 1))
        if has_room and 2 * RowSpace.of(layer.gradient, problem.rows).rank > problem.rows:
            return True
    return False


def distinct(rows: Floats, most: int, apart: float = EXACT) -> list[int]:
    """The places of the first rows that each differ from all that were kept before."""
    kept: list[int] = []
    left = np.arange(len(rows))
    while len(left) and len(kept) < most:
        kept.append(int(left[0]))
        left = left[np.abs(rows[left] - rows[left[0]]).max(axis=1) > apart]
    return kept


def as_guess(problem: Problem, rows: Floats, certified: int, *read: DenseLayer) -> Guess:
    """The first so many of the standardised `rows` are certified."""
    rows = rows[:, : problem.features[0].size] * units_of(problem)
    records = problem.columns.snapped(rows) if problem.columns else rows
    shaped = records.reshape(-1, *problem.features.shape[1:]).astype(np.float32)
    return Guess(shaped, np.arange(len(rows)) < certified, [layer.name for layer in read])
