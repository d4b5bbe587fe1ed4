"""The methods of reconstruction, built in and the user's own."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError, suggestion, users_code
from fedsim.core.parts import GivenObjects
from fedsim.leakage.attacks import signals
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.own import Attack
from fedsim.leakage.attacks.reconstruction.division import division
from fedsim.leakage.attacks.reconstruction.features import features
from fedsim.leakage.attacks.reconstruction.matching import matching
from fedsim.leakage.attacks.reconstruction.problem import Guess, Problem
from fedsim.leakage.attacks.reconstruction.sentences import sentences
from fedsim.leakage.attacks.reconstruction.span import span
from fedsim.leakage.attacks.reconstruction.sparsity import sparsity
from fedsim.leakage.attacks.reconstruction.tokens import tokens
from fedsim.models.devices import as_array

Method: TypeAlias = Callable[[Problem, np.random.Generator], Guess]
"""It raises NotImplementedError, with the reason, if it does not fit."""

_BY_KIND: dict[str, tuple[Method, ...]] = {
    "rows": (division, span, sparsity, matching),
    "pictures": (division, span, sparsity, features, matching),
    "texts": (tokens, sentences),
}


def methods_for(kind: str, names: Sequence[str], parts: GivenObjects) -> dict[str, Method]:
    """The built-in ones among the `names`, or else all for this kind of record; and the user's."""
    known = {method.__name__: method for method in _BY_KIND[kind]}
    chosen = [name.lower() for name in names if ":" not in name]
    if unknown := [name for name in chosen if name not in known]:
        raise InputError(
            f'There is no method "{unknown[0]}" that rebuilds {kind}. '
            f"{suggestion(unknown[0], known)} Your own is module:callable."
        )
    methods = {name: method for name, method in known.items() if name in (chosen or known)}
    for name in (name for name in names if ":" in name):
        with users_code(f"Copying the attack {name}"):
            methods[name] = partial(_own, name, copy.deepcopy(parts[name]))
    return methods


def _own(name: str, attack: Attack, problem: Problem, rng: np.random.Generator) -> Guess:
    with users_code(f"The attack {name}", passing=NotImplementedError):
        given = attack(_observed(problem))
        records = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given, float)
    shape = problem.features.shape[1:]
    records = records if records.size else records.reshape(0, *shape)
    fits = records.ndim == 2 if problem.is_text else records.shape[1:] == shape
    if not fits or len(records) > problem.examples or not np.isfinite(records).all():
        raise InputError(
            f"The attack {name} gave an array of shape {records.shape}. It should give up to "
            f"{problem.examples:,} records, each of shape {shape}, neither NaN nor infinite."
        )
    return Guess.uncertified(records[: problem.guesses].astype(problem.features.dtype))


def _observed(problem: Problem) -> Observed:
    """With copies, so that nothing that the attack changes reaches another."""
    task = problem.task.copy()

    def gradients_of(rows: ArrayLike) -> dict[str, Floats]:
        chosen = np.atleast_1d(np.asarray(rows))
        found = signals.row_gradients(
            problem.task, problem.features[chosen], problem.labels[chosen]
        )
        return {name: as_array(each) for name, each in found.items()}

    return Observed(
        model=task.module,
        update={name: each * problem.examples for name, each in problem.change.items()},
        gradients=copy.deepcopy(problem.gradients),
        examples=problem.examples,
        features=problem.features.copy(),
        labels=problem.labels.copy(),
        has_property=np.zeros(len(problem.labels), bool),
        gradients_of=gradients_of,
    )
