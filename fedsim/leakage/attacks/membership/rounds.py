"""Adds up, over the rounds, the evidence that a candidate's score jumps in some of them."""

from abc import abstractmethod

import numpy as np

from fedsim.core.arrays import Floats, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.method import Method
from fedsim.leakage.attacks.observer import Observer
from fedsim.leakage.attacks.whitening import NEGLIGIBLE

# A candidate's usual score is its mean over about this many rounds.
_MEMORY = 10
# How far being in the batch is taken to lift a score, in deviations.
_LIFT = 3.0
_MEDIAN_TO_DEVIATION = 1.4826


class ScoredByRound(Method):
    """A member is in only a share of the rounds, so each adds the log ratio of a mixture."""

    @abstractmethod
    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        self._candidates = observer.auxiliary.candidates
        members = self._candidates * rules.member_share
        self._share = 1.0 if rules.epochs else rules.client_examples / members
        self._total, self._usual = np.zeros((2, self._candidates))
        self._rounds = 0

    def state_dict(self) -> State:
        return {"total": self._total, "usual": self._usual, "rounds": self._rounds}

    def load_state_dict(self, state: State) -> None:
        self._total, self._usual, self._rounds = state["total"], state["usual"], state["rounds"]

    def _add(self, scores: Floats, noisiness: float = 1) -> None:
        scores = in_deviations(scores)
        self._rounds += 1
        if self._share >= 1:
            self._total += scores.clip(-20, 20)
            return
        # A score that is high in every round comes from similar rows, and is subtracted: less so
        # under noise, which hides those rows, or if a member is in most of the batches.
        misleading = (1 - self._share) / noisiness
        jumps = in_deviations(scores - misleading * self._usual).clip(max=20)
        lifted = np.log(self._share) + _LIFT * jumps - _LIFT**2 / 2
        self._total += np.logaddexp(np.log1p(-self._share), lifted)
        self._usual += (scores - self._usual) / min(self._rounds, _MEMORY)

    def scores(self) -> Floats:
        return self._total


def in_deviations(values: Floats) -> Floats:
    return np.asarray(values / (_MEDIAN_TO_DEVIATION * np.median(np.abs(values)) + NEGLIGIBLE))
