"""Exact records from the gradients of two dense layers.

A record lies in the row space of the first layer's gradient, and its activations in that of the
second's. A mix of records passes only the first test, because the activation is not linear.
"""

from dataclasses import replace
from typing import TypeAlias

import numpy as np
import torch

from fedsim.core.arrays import Floats
from fedsim.leakage.attacks import signals
from fedsim.leakage.attacks.reconstruction.columns import Columns
from fedsim.leakage.attacks.reconstruction.dense import DenseLayer, as_guess, distinct, known_rows
from fedsim.leakage.attacks.reconstruction.front import Activation, Front
from fedsim.leakage.attacks.reconstruction.problem import EXACT, Guess, Problem
from fedsim.leakage.attacks.reconstruction.row_space import IN_THE_SPACE, RowSpace

_STARTS, _MOST_PASSES, _IDLE_PASSES = 256, 24, 3
_FIRST_STEPS, _LATER_STEPS, _SNAPS = 16, 4, 4
_SPARE_CHECKS, _FEWEST_CHECKS = 48, 4
_MOST_LABELS = 32
# An uncertified row may lie this far from the spaces.
_NEAR_THE_SPACE = 0.05
# Uncertified rows that differ by less than this in every input are taken for one record.
_ALIKE = 0.3

_Layers: TypeAlias = tuple[DenseLayer, DenseLayer]


def span(problem: Problem, rng: np.random.Generator) -> Guess:
    """Each record that is found is taken out of both gradients, which makes the rest easier."""
    front = Front.of(problem)
    if front.activation is None or front.second is None:
        raise NotImplementedError(
            "it needs two dense layers with one of torch's usual activations between them, and "
            "no dropout or normalisation"
        )
    layers = whole = front.first, front.second
    outputs, inputs = front.second.weight.shape
    if problem.rows > min(outputs, inputs - _FEWEST_CHECKS):
        raise NotImplementedError(
            f"the sum holds {problem.rows:,} records, too many for layers of "
            f"{len(front.first.weight):,} and {outputs:,} units"
        )
    known = front.first.extended(known_rows(problem))
    found: Floats = known[:0].astype(np.float64)
    near = found
    left, idle = problem.rows, 0
    for done in range(_MOST_PASSES):
        problem.progress(done / _MOST_PASSES)
        search = _Search(*layers, front.activation, left, rng)
        if idle == _IDLE_PASSES or len(found) >= problem.rows or not search.is_possible:
            break
        rows, distances, errors = search.run(known, problem.columns)
        order = np.argsort(distances)
        sure = order[(distances[order] < IN_THE_SPACE) & (errors[order] < EXACT)]
        both = np.concatenate([found, rows[sure]])
        new = both[distinct(both, problem.rows)[len(found) :]]
        found, idle = np.concatenate([found, new]), 0 if len(new) else idle + 1
        near = rows[order[distances[order] < _NEAR_THE_SPACE]]
        if len(new):
            layers, left = _without(found, whole, problem)
    rows = np.concatenate([found, near])
    likely = [at for at in distinct(rows, problem.rows, _ALIKE) if at >= len(found)]
    rows = np.concatenate([found, rows[likely]])[: problem.guesses]
    return as_guess(problem, rows, len(found), *whole)


class _Search:
    """Damped Gauss-Newton steps towards both spaces, from many starts at once."""

    def __init__(
        self,
        first: DenseLayer,
        second: DenseLayer,
        activation: Activation,
        rows: int,
        rng: np.random.Generator,
    ) -> None:
        self._layer, self._activation, self._rows, self._rng = first, activation, rows, rng
        self._first, self._second = (RowSpace.of(each.gradient, rows) for each in (first, second))
        reads_bias = not first.biased or self._first.right[:, -1].any()
        self.is_possible = bool(self._first.rank and self._second.rank and reads_bias)
        count = self._first.rank + _SPARE_CHECKS
        self._checks = [
            torch.from_numpy(each.checks(count, rng)) for each in (self._first, self._second)
        ]

    def run(self, known: Floats, columns: Columns | None) -> tuple[Floats, Floats, Floats]:
        """Rows, their relative distances from the spaces, and their likely errors."""
        rows, distances, errors = self._solutions(known, columns)
        from_noise = self._layer.likely_errors(self._first, rows, self._rows)
        return rows, distances, np.maximum(errors, from_noise)

    def _solutions(self, known: Floats, columns: Columns | None) -> tuple[Floats, Floats, Floats]:
        nearest = np.argsort(self._first.distances(known))[: 2 * _STARTS]
        one, other = known[self._rng.choice(nearest, (2, _STARTS))]
        starts = one + self._rng.uniform(-0.5, 0.5, (_STARTS, 1)) * (other - one)
        solved = self._within_the_first_space(starts, _FIRST_STEPS)
        if columns is None or not columns.categories:
            return solved
        for _ in range(_SNAPS):
            solved = self._within_the_first_space(columns.snapped(solved[0]), _LATER_STEPS)
        numbers = np.eye(known.shape[1])[columns.numbers]
        return self._solve(columns.snapped(solved[0]), numbers, 2 * _LATER_STEPS)

    def _within_the_first_space(self, rows: Floats, steps: int) -> tuple[Floats, Floats, Floats]:
        origin, directions = np.zeros(rows.shape[1]), self._first.right
        if self._layer.biased:  # The last input must stay 1.
            last = directions[:, -1]
            origin = last @ directions / (last @ last)
            directions = np.linalg.svd(last[None])[2][1:] @ directions
        return self._solve(origin + (rows - origin) @ directions.T @ directions, directions, steps)

    def _solve(
        self, starts: Floats, directions: Floats, steps: int
    ) -> tuple[Floats, Floats, Floats]:
        rows, moves, weight = map(torch.from_numpy, (starts, directions, self._layer.weight))
        first_checks, second_checks = self._checks
        second_checks, of_the_bias = second_checks[: len(weight)], second_checks[len(weight) :]
        first_slopes, hidden_moves = moves @ first_checks, moves @ weight.T
        identity = torch.eye(len(moves), dtype=moves.dtype)
        for damping in [*np.geomspace(0.1, 1e-8, steps), None]:
            before = (rows @ weight.T).requires_grad_()
            after = self._activation(before)
            [slopes] = torch.autograd.grad(after.sum(), before)
            first = rows @ first_checks
            second = after.detach() @ second_checks + of_the_bias.sum(dim=0)
            second_slopes = (slopes[:, None] * hidden_moves) @ second_checks
            normal = second_slopes @ second_slopes.mT + first_slopes @ first_slopes.T
            if damping is not None:
                descent = second_slopes @ second[..., None] + first_slopes @ first[..., None]
                scale = normal.diagonal(dim1=1, dim2=2).mean(dim=1)[:, None, None] + 1e-12
                step = torch.linalg.solve(normal + damping * scale * identity, descent)
                rows = rows - step[..., 0] @ moves
        misses = first.norm(dim=1), second.norm(dim=1)
        distances = torch.maximum(
            misses[0] / rows.norm(dim=1), misses[1] / after.detach().norm(dim=1)
        )
        # A solution that can slide in some direction is no single record.
        flattest = torch.linalg.eigvalsh(normal)[:, :1].clamp(min=1e-30).sqrt()
        errors = (torch.hypot(*misses)[:, None] / flattest).sum(dim=1)
        return rows.numpy(), distances.numpy(), errors.numpy()


def _without(rows: Floats, layers: _Layers, problem: Problem) -> tuple[_Layers, int]:
    """Projects out the errors of those rows for which some label gives the true one.

    It also says how many records are left.
    """
    labels = np.unique(problem.labels, axis=0)[:_MOST_LABELS]
    records = as_guess(problem, rows, 0).records.repeat(len(labels), axis=0)
    tried = labels[np.tile(np.arange(len(labels)), len(rows))]
    found = signals.dense_signals(problem.task, [each.name for each in layers], records, tried)
    true_errors = RowSpace.of(layers[1].gradient.T, problem.rows)
    misses = true_errors.distances(found[1].errors).reshape(len(rows), -1)
    best = np.arange(len(rows)) * len(labels) + misses.argmin(axis=1)
    best = best[misses.min(axis=1) < IN_THE_SPACE]

    def reduced(layer: DenseLayer, errors: Floats) -> DenseLayer:
        basis = np.linalg.qr(errors[best].T.astype(np.float64))[0]
        return replace(layer, gradient=layer.gradient - basis @ (basis.T @ layer.gradient))

    first, second = (reduced(*each) for each in zip(layers, (e.errors for e in found), strict=True))
    return (first, second), problem.rows - len(best)
