"""FedMIA (Zhu et al., CVPR 2025), for a server that sees each client's own update.

The other clients do not hold the candidate, so their updates show what score it gets by chance.
The score here is the candidate's coefficient in the regression, where the paper takes a cosine.
"""

import numpy as np
from scipy import stats

from fedsim.core.arrays import Floats, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.method import Method
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.observer import Observer

_FEWEST_OTHERS = 3


class FedMia(Method):
    NAME = "fedmia"

    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        self._regression, self._candidates = observer.regression, observer.auxiliary.candidates
        self._total, self._rounds = np.zeros(self._candidates), 0

    @staticmethod
    def runs_by_default(observer: Observer) -> bool:
        return observer.rules.sees_single_updates and observer.rules.cohort > _FEWEST_OTHERS

    def state_dict(self) -> State:
        return {"total": self._total, "rounds": self._rounds, "regression": self._regression}

    def load_state_dict(self, state: State) -> None:
        self._total, self._rounds = state["total"], state["rounds"]

    def see(self, observed: Observed) -> None:
        if len(observed.other_updates) < _FEWEST_OTHERS:
            return
        self._regression.move_to(observed)
        updates = [observed.update, *observed.other_updates]
        scores = np.array(
            [self._regression.coefficients(each)[: self._candidates] for each in updates]
        )
        self._total += calibrated(scores[0], scores[1:])
        self._rounds += 1

    def scores(self) -> Floats:
        if not self._rounds:
            raise NotImplementedError(
                f"it needs a server that sees the single updates of {_FEWEST_OTHERS} other clients"
            )
        return self._total / self._rounds


def calibrated(victim: Floats, others: Floats) -> Floats:
    """For each column, the CDF at the victim's value of a normal that is fitted to the others'.

    A value that is three deviations high is left out, as that client may hold a similar row.
    """
    usual = others <= others.mean(axis=0) + 3 * others.std(axis=0) + 1e-30
    mean, deviation = others.mean(axis=0, where=usual), others.std(axis=0, where=usual)
    return np.asarray(stats.norm.cdf(victim, mean, deviation + 1e-30))
