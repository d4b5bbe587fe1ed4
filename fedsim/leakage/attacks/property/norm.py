"""The baseline: the size of the observed gradient, and nothing else about it."""

import numpy as np

from fedsim.core.arrays import Floats, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.method import Method
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.observer import Observer, squares


class GradientNorm(Method):
    NAME = "norm"

    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        self._twins = observer.auxiliary.twins
        self._norms: list[float] = []
        self._gap = 0.0

    @staticmethod
    def coverage(observer: Observer) -> float:
        return observer.share_of_trained(observer.dense_layers)

    def state_dict(self) -> State:
        return {"norms": self._norms, "gap": self._gap}

    def load_state_dict(self, state: State) -> None:
        self._norms, self._gap = state["norms"], state["gap"]

    def see(self, observed: Observed) -> None:
        if not (layers := observed.layers):
            raise NotImplementedError("it needs a trained dense layer")
        self._norms.append(np.sqrt(sum(float(np.square(layer.observed).sum()) for layer in layers)))
        if observed.age == 0:
            # The auxiliary rows tell whether the property makes gradients larger or smaller.
            sizes = sum(squares(layer.errors) * squares(layer.inputs) for layer in layers)
            without, with_property = np.asarray(sizes)[self._twins].mean(axis=0)
            self._gap += float(with_property - without)

    def scores(self) -> Floats:
        return np.asarray(np.copysign(self._norms, self._gap))
