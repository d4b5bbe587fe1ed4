"""A row was in a batch only if all of its tokens have a gradient (Melis et al., S&P 2019)."""

import numpy as np
from scipy import sparse

from fedsim.core.arrays import Floats, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.method import Method
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.observer import Observer

WHOLE = 1.0
"""A score this high says that some round showed every token of the candidate."""


class Tokens(Method):
    """The largest share of a candidate's tokens seen in one round, weighted by their rarity.

    Among those that were seen whole, more sightings rank higher.
    """

    NAME = "tokens"

    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        self._candidates = observer.auxiliary.candidates
        self._best = np.zeros(self._candidates)
        self._sightings = np.zeros(self._candidates)
        self._rarities: sparse.csr_array | None = None

    @staticmethod
    def coverage(observer: Observer) -> float:
        return observer.share_of_trained(observer.embedding_layers[:1])

    def state_dict(self) -> State:
        return {"best": self._best, "sightings": self._sightings}

    def load_state_dict(self, state: State) -> None:
        self._best, self._sightings = state["best"], state["sightings"]

    def see(self, observed: Observed) -> None:
        if not observed.embeddings:
            raise NotImplementedError(
                "it needs a trained embedding of the tokens that is not tied to an output layer"
            )
        embedding = observed.embeddings[0]
        if self._rarities is None:
            rarity = 1 / np.maximum(embedding.tokens.sum(axis=0, dtype=float), 1)
            self._rarities = sparse.csr_array(embedding.tokens[: self._candidates] * rarity)
        unseen = ~embedding.seen
        missed, whole = (self._rarities @ np.column_stack([unseen, np.ones(len(unseen))])).T
        share = 1 - missed / whole
        self._best = np.maximum(self._best, share)
        self._sightings += share == WHOLE

    def scores(self) -> Floats:
        if (self._best == WHOLE).all() and np.ptp(self._sightings) == 0:
            raise NotImplementedError(
                "every token's vector moved in every round, as by weight decay"
            )
        return self._best + np.log1p(self._sightings)
