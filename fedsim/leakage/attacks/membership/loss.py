"""The baseline, which reads no gradient: the shared model fits its members better."""

import numpy as np

from fedsim.core.arrays import Floats, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.method import Method
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.observer import Observer
from fedsim.models.devices import as_array

_EVALUATIONS = 10


class Loss(Method):
    """A candidate's log-odds of its label, at ten rounds in the second half of the run.

    Under any loss but cross-entropy, the negative of that loss takes the place of the log-odds.
    Under an active adversary this watches the victim repair the damage (Nasr et al., S&P 2019).
    """

    NAME = "loss"

    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        self._task, rows = observer.model.task, observer.auxiliary
        self._features = rows.features[: rows.candidates]
        self._labels = rows.labels[: rows.candidates]
        self._evaluated = set(
            np.linspace(0.5, 1, _EVALUATIONS).dot(rules.scored_rounds).round().tolist()
        )
        self._seen = 0
        self._odds: list[Floats] = []

    def state_dict(self) -> State:
        return {"seen": self._seen, "odds": self._odds}

    def load_state_dict(self, state: State) -> None:
        self._seen, self._odds = state["seen"], state["odds"]

    def see(self, observed: Observed) -> None:
        self._seen += 1
        if self._seen in self._evaluated:
            self._odds.append(self._evaluate())

    def scores(self) -> Floats:
        return np.asarray(np.mean(self._odds or [self._evaluate()], axis=0))

    def _evaluate(self) -> Floats:
        odds = [
            as_array(self._task.log_odds(outputs, self._labels[rows]))
            for rows, outputs in self._task.predictions(self._features)
        ]
        return np.concatenate(odds)
