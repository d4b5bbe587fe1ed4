"""A user's attack: a function from what the adversary observed in a round to a score."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.core.errors import InputError, users_code
from fedsim.federation.view import View
from fedsim.leakage.attacks.observation import Observer
from fedsim.models.flat import FlatModel


@dataclass(frozen=True, kw_only=True)
class Observed:
    """One round, as your own attack is shown it. The arrays are read-only."""

    model: nn.Module
    """Your attack's own copy, with the weights that the clients started from."""
    gradients: Mapping[str, Floats]
    """By parameter name: the narrowest sum that holds the victim's, added up over its examples."""
    buffers: Mapping[str, Floats] = field(default_factory=dict)
    """By name: how far each client in that sum moved a buffer, times its examples, added up."""
    examples: int
    """How many examples are in that sum."""
    features: Floats
    """The adversary's rows, as the model reads them. For membership, the candidates."""
    labels: Ints
    has_property: Bools
    """Of the adversary's rows. For membership, all False."""


Attack: TypeAlias = Callable[[Observed], ArrayLike]


class OwnMethod:
    """For membership the attack gives one score per candidate, and its rounds are added up."""

    SAVED = ("attack", "_total", "_by_round")

    def __init__(self, name: str, attack: Attack, observer: Observer) -> None:
        self._name, self._observer = name, observer
        # An object that keeps state starts each run as it was handed in.
        with users_code(f"Copying the attack {name}"):
            self.attack = copy.deepcopy(attack)
        self._model = FlatModel(observer.model.module)
        self._model.module.requires_grad_(True)
        self._total = np.zeros(observer.all_rows.candidates)
        self._by_round: list[float] = []

    def see(self, view: View) -> None:
        scores = self._ask(self._observed(view))
        wanted = (
            f"{len(self._total)} numbers, one per candidate" if self._total.size else "a number"
        )
        if scores.size != (self._total.size or 1) or not np.isfinite(scores).all():
            raise InputError(
                f"The attack {self._name} gave {np.array2string(scores, threshold=4)}. Each round "
                f"it should give {wanted}, neither NaN nor infinite."
            )
        if self._total.size:
            self._total += scores.ravel()
        else:
            self._by_round.append(scores.item())

    def scores(self) -> Floats:
        return self._total if self._total.size else np.array(self._by_round)

    def _ask(self, observed: Observed) -> Floats:
        with users_code(f"The attack {self._name}", passing=NotImplementedError):
            scores = self.attack(observed)
            return np.asarray(scores.detach() if hasattr(scores, "detach") else scores, float)

    def _observed(self, view: View) -> Observed:
        rows, model, gradient = self._observer.all_rows, self._model, self._observer.gradient(view)
        model.load(view.before)
        shown = [
            known[: rows.candidates or None] for known in (rows.features, rows.labels, rows.holds)
        ]
        for array in shown:
            array.flags.writeable = False
        return Observed(
            model=model.module,
            gradients={
                name: model.part(gradient, name) for name, _ in model.module.named_parameters()
            },
            buffers=self._observer.buffer_changes(view),
            examples=view.narrowest_examples,
            features=shown[0],  # type: ignore[arg-type]
            labels=shown[1],  # type: ignore[arg-type]
            has_property=shown[2],  # type: ignore[arg-type]
        )
