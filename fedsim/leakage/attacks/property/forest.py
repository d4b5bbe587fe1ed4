"""The random-forest attack of Melis, Song, De Cristofaro and Shmatikov (S&P 2019)."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.preprocessing import normalize

from fedsim.core.arrays import Bools, Floats, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.method import Method
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.observer import Observer
from fedsim.leakage.attacks.property import shadows

_TREES = 100
_MIN_LEAF = 5
# A long run gets one forest per stretch of rounds, which bounds the shadows held in memory.
_MAX_STRETCH = 1_000
# Between two refreshes of the auxiliary rows, more shadows would add little.
_SHADOWS_EVERY = 5


class Forest(Method):
    NAME = "forest"

    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        self._shadows = shadows.Shadows(observer.auxiliary, rules, rng)
        self._token_shadows = shadows.Shadows(observer.all_rows, rules, rng)
        self._rng = rng
        stretches = math.ceil(rules.scored_rounds / _MAX_STRETCH)
        self._stretch = math.ceil(rules.scored_rounds / stretches)
        self._training: list[Floats] = []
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

    def see(self, observed: Observed) -> None:
        layers, embeddings = observed.layers, observed.embeddings
        if not (layers or embeddings):
            raise NotImplementedError("it needs a trained dense layer or embedding")
        if observed.age % _SHADOWS_EVERY == 0 or not self._training:
            others = observed.bystander_examples
            tokens = [self._token_shadows.draw_tokens(each, others) for each in embeddings]
            self._training.append(pooled(self._shadows.draw(observed), tokens))
        gradients = [layer.observed[None] for layer in layers]
        self._observed.append(pooled(gradients, [each.seen[None] for each in embeddings]))
        if len(self._observed) == self._stretch:
            self._score_stretch()

    def scores(self) -> Floats:
        if self._observed:
            self._score_stretch()
        return np.array(self._scores)

    def _score_stretch(self) -> None:
        seed = int(self._rng.integers(2**32))
        forest = RandomForestClassifier(
            _TREES, min_samples_leaf=_MIN_LEAF, random_state=seed, n_jobs=-1
        )
        # scikit-learn's threads race for the warning filters, lose them, and then warn of that.
        with warnings.catch_warnings(record=True):
            forest.fit(np.concatenate(self._training), np.tile(shadows.TRUTH, len(self._training)))
        forest.set_params(n_jobs=1)  # Threads would add the trees' votes in a varying order.
        self._scores.extend(forest.predict_proba(np.concatenate(self._observed))[:, 1].tolist())
        self._training, self._observed = [], []


def pooled(gradients: list[Floats], tokens: Sequence[Bools] = ()) -> Floats:
    """The largest absolute gradient at each input of each layer, scaled to unit length.

    Takes one array (samples, outputs, inputs) per layer, and adds which tokens were seen.
    """
    largest = [np.maximum(layer.max(axis=1), -layer.min(axis=1)) for layer in gradients]
    scaled = [normalize(np.hstack(largest))] if largest else []
    return np.hstack([*scaled, *tokens], dtype=np.float32)
