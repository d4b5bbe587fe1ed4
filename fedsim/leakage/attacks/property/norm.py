"""The baseline: the size of the observed gradient, and nothing else about it."""

from typing import ClassVar

import numpy as np

from fedsim.core.arrays import Floats
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.observation import Observation, Observer, squares


class GradientNorm:
    SAVED: ClassVar[tuple[str, ...]] = ("_norms", "_gap")

    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        self._twins = observer.auxiliary.twins
        self._norms: list[float] = []
        self._gap = 0.0

    def see(self, observation: Observation) -> None:
        if not (layers := observation.layers):
            raise NotImplementedError("it needs a trained dense layer")
        self._norms.append(np.sqrt(sum(float(np.square(layer.observed).sum()) for layer in layers)))
        if observation.age == 0:
            # The auxiliary rows tell whether the property makes gradients larger or smaller.
            sizes = sum(squares(layer.errors) * squares(layer.inputs) for layer in layers)
            without, with_property = np.asarray(sizes)[self._twins].mean(axis=0)
            self._gap += float(with_property - without)

    def scores(self) -> Floats:
        return np.asarray(np.copysign(self._norms, self._gap))
