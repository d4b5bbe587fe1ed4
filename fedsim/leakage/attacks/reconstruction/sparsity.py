"""Exact records from one dense layer before a ReLU, after SPEAR (Dimitrov et al., 2024).

The gradient is the records' errors times their inputs. ReLU makes about half of each error zero,
so the errors are the sparse vectors in the gradient's column space, and they give the inputs.
"""

import numpy as np
import torch
from torch.nn import functional

from fedsim.core.arrays import Bools, Floats
from fedsim.leakage.attacks.reconstruction.dense import as_guess
from fedsim.leakage.attacks.reconstruction.front import Front
from fedsim.leakage.attacks.reconstruction.problem import EXACT, Guess, Problem
from fedsim.leakage.attacks.reconstruction.row_space import RowSpace, balanced

_STARTS, _PASSES = 512, 6
_DESCENT_STEPS, _POLISHING_STEPS = 150, 8
_MOST_RECORDS, _UNITS_PER_RECORD = 128, 4
# As shares of a typical value in an error, and in the layer's output.
_ZERO, _CLEARLY_OFF = 3e-3, 0.01
_INDEPENDENT = 0.02


def sparsity(problem: Problem, rng: np.random.Generator) -> Guess:
    front = Front.of(problem)
    layer = front.first
    if front.activation is not functional.relu or not layer.biased:
        raise NotImplementedError("it needs a bias in the first layer, and a ReLU after it")
    units, inputs = layer.weight.shape
    if problem.rows > (most := min(_MOST_RECORDS, units // _UNITS_PER_RECORD, inputs - 1)):
        raise NotImplementedError(
            f"the sum holds {problem.rows:,} records, and it can separate {most:,} in this layer"
        )
    space = RowSpace.of(layer.gradient, problem.rows)
    lengths = np.linalg.norm(space.left * space.values, axis=1)
    active = lengths * _ZERO > space.noise  # In the other units, noise would hide the zeros.
    rows: Floats = np.empty((0, inputs))
    directions: Floats = np.empty((0, space.rank))
    if not 0 < space.rank < active.sum():
        return as_guess(problem, rows, 0, layer)
    basis, scales = balanced(space.left[active])
    mixed = basis.T @ (scales[:, None] * layer.gradient[active])
    for done in range(_PASSES):
        problem.progress(done / _PASSES)
        found = _sparse_directions(basis, directions, rng)
        directions = _sparsest(basis, np.concatenate([directions, found]))
        # While some directions are missing, these rows still hold a part of the missing records.
        rows = np.linalg.pinv(directions.T) @ mixed
        rows = rows[rows[:, -1] != 0]
        rows = rows / rows[:, -1:]
        if len(rows) == space.rank and _agree(directions @ basis.T, rows @ layer.weight[active].T):
            errors = layer.likely_errors(space, rows, problem.rows)
            return as_guess(problem, rows[np.argsort(errors)], int((errors < EXACT).sum()), layer)
    return as_guess(problem, rows, 0, layer)


def _sparse_directions(basis: Floats, known: Floats, rng: np.random.Generator) -> Floats:
    """Unit vectors q that make `basis @ q` sparse. Half of them start away from those `known`."""
    starts = rng.standard_normal((_STARTS, basis.shape[1]))
    if len(known) < basis.shape[1]:
        starts[::2] -= starts[::2] @ np.linalg.pinv(known) @ known
    left, directions = torch.from_numpy(basis), functional.normalize(torch.from_numpy(starts))
    for step in np.geomspace(0.3, 0.003, _DESCENT_STEPS):  # On the L1 norm, along the sphere.
        slopes = (directions @ left.T).sign() @ left
        slopes -= (slopes * directions).sum(dim=1, keepdim=True) * directions
        directions = functional.normalize(directions - step * functional.normalize(slopes))
    is_repeat = (directions @ directions.T).abs().tril(-1).amax(dim=1) > 0.999
    directions = directions[~is_repeat]
    for softness in np.geomspace(1e-3, 1e-8, _POLISHING_STEPS):  # Reweighted least squares.
        weights = 1 / ((directions @ left.T).square() + softness / len(left))
        weighted = (weights[:, None] * left.T) @ left
        directions = functional.normalize(torch.linalg.solve(weighted, directions))
    return directions.numpy()


def _is_zero(errors: Floats) -> Bools:
    return np.asarray(np.abs(errors) < _ZERO / np.sqrt(errors.shape[1]))


def _sparsest(basis: Floats, directions: Floats) -> Floats:
    """Independent ones, among those with more zeros than chance gives a direction."""
    zeros, rank = _is_zero(directions @ basis.T).sum(axis=1), basis.shape[1]
    kept, outside = [], directions.copy()
    for at in np.argsort(-zeros, kind="stable"):
        length = np.linalg.norm(outside[at])
        if length > _INDEPENDENT and (zeros[at] > rank + 2 or rank == 1):
            kept.append(at)
            outside -= np.outer(outside @ outside[at], outside[at] / length**2)
    return directions[kept]


def _agree(errors: Floats, outputs: Floats) -> bool:
    """Whether each error is zero at the units that its rebuilt record leaves off."""
    off = outputs < -_CLEARLY_OFF * outputs.std()
    return bool(_is_zero(errors)[off].all() and (off.sum(axis=1) >= len(errors) - 1).all())
