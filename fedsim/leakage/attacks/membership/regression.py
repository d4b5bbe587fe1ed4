"""A member's gradient is part of the update, so it gets a large coefficient in the regression."""

import numpy as np

from fedsim.core.arrays import State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.membership.rounds import ScoredByRound
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.observer import Observer


class Regression(ScoredByRound):
    NAME = "regression"

    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        super().__init__(observer, rules, rng)
        self._regression = observer.regression

    @staticmethod
    def runs_by_default(observer: Observer) -> bool:
        return observer.needs_general_attacks()

    def state_dict(self) -> State:
        return super().state_dict() | {"regression": self._regression}

    def see(self, observed: Observed) -> None:
        self._regression.move_to(observed)
        self._add(self._regression.coefficients(observed.update)[: self._candidates])
