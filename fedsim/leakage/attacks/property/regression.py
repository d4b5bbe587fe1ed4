"""An update needs the gradients of rows that are like its own to be explained, with either sign."""

import numpy as np

from fedsim.core.arrays import Floats, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.method import Method
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.observer import Observer


class SquaredCoefficients(Method):
    """How much larger the squared coefficients are for twins with the property than without."""

    NAME = "regression"

    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        self._regression = observer.regression
        self._scores: list[float] = []

    @staticmethod
    def runs_by_default(observer: Observer) -> bool:
        return observer.needs_general_attacks()

    def state_dict(self) -> State:
        return {"scores": self._scores, "regression": self._regression}

    def load_state_dict(self, state: State) -> None:
        self._scores = state["scores"]

    def see(self, observed: Observed) -> None:
        self._regression.move_to(observed)
        squares = np.square(self._regression.coefficients(observed.update))
        without, with_property = squares[self._regression.rows.twins].mean(axis=0)
        self._scores.append(float((with_property - without) / ((with_property + without) or 1)))

    def scores(self) -> Floats:
        return np.array(self._scores)
