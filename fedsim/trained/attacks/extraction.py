"""Copies of a model, from its answers (Tramèr et al. 2016)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from fedsim.core.arrays import Floats, Ints
from fedsim.models import fitting
from fedsim.models.input_encoding import InputEncoding
from fedsim.models.mlp import mlp
from fedsim.models.predictors import Predict
from fedsim.trained.attacks.oracle import Oracle

_HIDDEN = (256,)
_STEPS, _BATCH = 600, 128
_PROPOSALS = 3
_TEMPERATURE = 2.0


@dataclass(frozen=True)
class Linear:
    """Each class's log odds against the first, as a linear function of the `terms`."""

    terms: list[tuple[int, int | None]]
    """Each is a column's number, and a category's code or None for a numeric column."""
    weights: Floats
    """Shape (terms, classes)."""
    intercepts: Floats
    fill: Floats
    """What stands in for a missing number."""

    def predict(self, rows: Floats) -> Floats:
        rows = np.where(np.isnan(rows), self.fill, rows)
        logits = _design(rows, self.terms) @ self.weights + self.intercepts
        return np.asarray(softmax(logits, axis=1))


def unknowns(levels: Ints) -> list[tuple[int, int | None]]:
    """A term for each numeric column, and for each category but a column's first."""
    terms: list[tuple[int, int | None]] = []
    for at, count in enumerate(levels.tolist()):
        terms += [(at, code) for code in range(1, count)] if count else [(at, None)]
    return terms


def _design(rows: Floats, terms: list[tuple[int, int | None]]) -> Floats:
    columns = [rows[:, at] if code is None else rows[:, at] == code for at, code in terms]
    return np.column_stack(columns).astype(float)


def solve(oracle: Oracle, space: InputEncoding) -> Linear:
    """Exact for a logistic model, from one query at a typical row and one for each unknown."""
    terms, base = unknowns(space.levels), np.where(space.levels == 0, space.centre, 0)
    rows = np.tile(base, (len(terms) + 1, 1))
    for row, (at, code) in zip(rows[1:], terms, strict=True):
        row[at] = base[at] + space.scale[at] if code is None else code
    logs, design = np.log(oracle.query(rows).clip(1e-300)), _design(rows, terms)
    odds = logs - logs[:, :1]
    weights = (odds[1:] - odds[0]) / (design[1:] - design[0]).diagonal()[:, None]
    return Linear(terms, weights, odds[0] - design[0] @ weights, base)


def copies(
    oracle: Oracle,
    space: InputEncoding,
    own: Floats,
    counts: Sequence[int],
    rng: np.random.Generator,
) -> Iterator[Predict]:
    """A network that imitates the answers, after each of these numbers of queries.

    It asks about the adversary's `own` unlabelled rows first, then about blends of them, choosing
    those of which the copy so far is least sure.
    """
    own = rng.permutation(own)
    rows = own[: min(counts[0], len(own))]
    answers = oracle.query(rows)
    module = mlp(space.encode(rows).shape[1], _HIDDEN, answers.shape[1])
    outputs = fitting.outputs_of(module)

    def predict(cells: Floats) -> Floats:
        return np.asarray(softmax(_TEMPERATURE * outputs(space.encode(cells)), axis=1))

    for count in counts:
        fresh = own[len(rows) : count]
        if wanted := count - len(rows) - len(fresh):
            proposed = _blends(own, space, _PROPOSALS * wanted, rng)
            top = np.sort(predict(proposed), axis=1)
            fresh = np.concatenate([fresh, proposed[np.argsort(top[:, -1] - top[:, -2])[:wanted]]])
        if len(fresh):
            rows = np.concatenate([rows, fresh])
            answers = np.concatenate([answers, oracle.query(fresh)])
        # Softened answers say more of where the boundaries are (Hinton, Vinyals and Dean 2015).
        soft = answers ** (1 / _TEMPERATURE)
        inputs, soft = space.encode(rows), soft / soft.sum(axis=1, keepdims=True)
        total = max(8, _STEPS * _BATCH // max(len(rows), _BATCH))
        for lr, epochs in ((3e-3, round(0.75 * total)), (5e-4, round(0.25 * total))):
            fitting.fit_classifier(module, inputs, soft, rng, epochs=epochs, lr=lr, batch=_BATCH)
        yield predict


def _blends(own: Floats, space: InputEncoding, count: int, rng: np.random.Generator) -> Floats:
    first, second = own[rng.integers(len(own), size=(2, count))]
    share = rng.random((count, 1)) / 2
    crossed = np.where(rng.random(first.shape) < share, second, first)
    mixed = np.where(space.levels == 0, first + share * (second - first), crossed)
    return np.asarray(np.where(rng.random((count, 1)) < 0.5, mixed, crossed))
