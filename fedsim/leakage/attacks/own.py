"""A user's attack: a function from what the adversary observed in a round to a score."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fedsim.core.arrays import Floats, State
from fedsim.core.errors import InputError, users_code
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.observer import Observer
from fedsim.models.flat import FlatModel

Attack: TypeAlias = Callable[[Observed], ArrayLike]


class OwnMethod:
    """For membership the attack gives one score per candidate, and its rounds are added up."""

    STATE_VERSION = 1

    def __init__(self, name: str, attack: Attack, observer: Observer) -> None:
        self._name = name
        # An object that keeps state starts each run as it was handed in.
        with users_code(f"Copying the attack {name}"):
            self.attack = copy.deepcopy(attack)
        self._model = FlatModel(observer.model.task)
        self._model.module.requires_grad_(True)
        self._total = np.zeros(observer.all_rows.candidates)
        self._by_round: list[float] = []

    def state_dict(self) -> State:
        return {"attack": self.attack, "total": self._total, "by_round": self._by_round}

    def load_state_dict(self, state: State) -> None:
        self.attack = state["attack"]
        self._total = state["total"]
        self._by_round = state["by_round"]

    def see(self, observed: Observed, weights: Floats) -> None:
        self._model.load(weights)
        scores = self._ask(self._private(observed))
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

    def _private(self, observed: Observed) -> Observed:
        """So that nothing that the attack changes reaches another."""
        for rows in (observed.features, observed.labels, observed.has_property):
            rows.flags.writeable = False
        return replace(
            observed,
            model=self._model.module,
            update=copy.deepcopy(observed.update),
            gradients=copy.deepcopy(observed.gradients),
            buffers=copy.deepcopy(observed.buffers),
        )
