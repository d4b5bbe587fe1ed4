"""An update needs the gradients of rows that are like its own to be explained, with either sign."""

import numpy as np

from fedsim.core.arrays import Floats, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.method import Method
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.observer import Observer


def contrast(twins: Floats) -> float:
    """From coefficients of shape (pairs, 2), without and with the property. It lies within ± 1."""
    without, with_property = np.square(twins).mean(axis=0)
    return float((with_property - without) / ((with_property + without) or 1))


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
        coefficients = self._regression.coefficients(observed.update)
        self._scores.append(contrast(coefficients[self._regression.rows.twins]))

    def scores(self) -> Floats:
        return np.array(self._scores)
