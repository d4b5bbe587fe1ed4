"""What the attacks share that train a classifier on shadows of the observed sum."""

import math
from abc import abstractmethod

import numpy as np

from fedsim.core.arrays import Floats, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.method import Method
from fedsim.leakage.attacks.observer import Observer

# A long run gets one classifier per stretch of rounds, which bounds the shadows held in memory.
_MAX_STRETCH = 1_000


class ShadowTrained(Method):
    @abstractmethod
    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        self._rng = rng
        stretches = math.ceil(rules.scored_rounds / _MAX_STRETCH)
        self._stretch = math.ceil(rules.scored_rounds / stretches)
        self._training: list[Floats] = []
        """The features of each draw of shadows, whose truth is `shadows.TRUTH`."""
        self._observed: list[Floats] = []
        self._scores: list[float] = []

    def state_dict(self) -> State:
        return {
            "rng": self._rng,
            "training": self._training,
            "observed": self._observed,
            "scores": self._scores,
        }

    def load_state_dict(self, state: State) -> None:
        self._training = state["training"]
        self._observed = state["observed"]
        self._scores = state["scores"]

    def scores(self) -> Floats:
        if self._observed:
            self._score_stretch()
        return np.array(self._scores)

    def _add(self, features: Floats) -> None:
        self._observed.append(features)
        if len(self._observed) == self._stretch:
            self._score_stretch()

    def _score_stretch(self) -> None:
        self._scores.extend(self._classify(np.concatenate(self._observed)).tolist())
        self._training, self._observed = [], []

    @abstractmethod
    def _classify(self, observed: Floats) -> Floats:
        """A score for each row, from a classifier that is trained on this stretch's shadows."""
