"""A dense layer's gradient G = Σ δaᵀ has each example's input a in the span of its rows.

That singles the examples out while there are fewer of them than the layer has inputs and outputs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from fedsim.core.arrays import Floats, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.method import Method
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.observer import Observer, squares

# Directions weaker than this, beside the strongest, are rounding.
_RESOLUTION = 1e-5


class Span(Method):
    """How near a candidate's input ever came to the span, as minus the log of its distance."""

    NAME = "span"

    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        self._candidates = observer.auxiliary.candidates
        self._victim_examples = rules.client_examples
        self._nearest = np.full(self._candidates, np.inf)

    @staticmethod
    def coverage(observer: Observer) -> float:
        layer: Callable[[str], Any] = observer.task.module.get_submodule
        widest = max(observer.dense_layers, key=lambda name: min(layer(name).weight.shape))
        return observer.share_of_trained([widest])

    def state_dict(self) -> State:
        return {"nearest": self._nearest}

    def load_state_dict(self, state: State) -> None:
        self._nearest = state["nearest"]

    def see(self, observed: Observed) -> None:
        examples = self._victim_examples + observed.bystander_examples
        layer = max(observed.layers, key=lambda each: min(each.observed.shape), default=None)
        if layer is None or min(layer.observed.shape) <= examples:
            return
        gradient = layer.observed.astype(np.float64)
        strengths, mixes = linalg.eigh(gradient @ gradient.T, driver="evd")
        kept = np.flatnonzero(strengths > _RESOLUTION**2 * strengths[-1])[-examples:]
        basis = gradient.T @ (mixes[:, kept] / np.sqrt(strengths[kept]))
        inputs = layer.inputs[: self._candidates]
        inside = squares(inputs @ basis.astype(np.float32)) / squares(inputs).clip(1e-30)
        self._nearest = np.minimum(self._nearest, 1 - inside)

    def scores(self) -> Floats:
        if np.isinf(self._nearest).all():
            raise NotImplementedError(
                "it needs a dense layer with more inputs and outputs than the sum has examples"
            )
        return np.asarray(-np.log(self._nearest.clip(_RESOLUTION)))
