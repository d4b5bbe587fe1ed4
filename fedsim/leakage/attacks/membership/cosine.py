"""A member's own gradient is part of the observed one, so the two point the same way."""

import numpy as np

from fedsim.core.arrays import Floats, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.method import Method
from fedsim.leakage.attacks.observed import Layer, Observed
from fedsim.leakage.attacks.observer import Observer, squares
from fedsim.leakage.attacks.whitening import NEGLIGIBLE, Whitener

_RIDGE = 0.1
# Second moments change more slowly than single rows' errors do.
_WHITEN_EVERY = 10
# A candidate's usual cosine is its mean over about this many rounds.
_MEMORY = 10
# How far being in the batch is taken to lift a cosine, in deviations.
_LIFT = 3.0
_MEDIAN_TO_DEVIATION = 1.4826


class Cosine(Method):
    """The evidence that the whitened cosine of the two gradients jumps in some of the rounds.

    Whitening both sides of each layer removes what all rows have in common. A member is in only
    a share of the batches, so each round adds the log ratio of a mixture.
    """

    NAME = "cosine"

    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        self._candidates = observer.auxiliary.candidates
        self._victim_examples = rules.client_examples
        self._share = min(0.99, rules.client_examples / (self._candidates * rules.member_share))
        self._total, self._usual = np.zeros((2, self._candidates))
        self._rounds = 0
        self._layers: list[_WhitenedLayer] = []
        self._since_whitening = _WHITEN_EVERY

    def can_be_saved(self) -> bool:
        return self._since_whitening >= _WHITEN_EVERY

    def state_dict(self) -> State:
        return {"total": self._total, "usual": self._usual, "rounds": self._rounds}

    def load_state_dict(self, state: State) -> None:
        self._total, self._usual, self._rounds = state["total"], state["usual"], state["rounds"]

    def see(self, observed: Observed) -> None:
        if not (layers := observed.layers):
            raise NotImplementedError("it needs a trained dense layer")
        if observed.age == 0:
            if self.can_be_saved():
                examples = self._victim_examples + observed.bystander_examples
                per_example = observed.noise**2 / examples
                self._layers = [_WhitenedLayer(layer, per_example) for layer in layers]
                self._since_whitening = 0
            for whitened, layer in zip(self._layers, layers, strict=True):
                whitened.refresh(layer, self._candidates)
        self._since_whitening += 1
        pairs = zip(self._layers, layers, strict=True)
        products = np.sum([whitened.products(layer.observed) for whitened, layer in pairs], axis=0)
        lengths = np.sqrt(np.sum([whitened.squares for whitened in self._layers], axis=0))
        self._weigh(_in_deviations(products / (lengths + NEGLIGIBLE)))

    def _weigh(self, cosines: Floats) -> None:
        # A cosine that is high in every round comes from similar rows, and is subtracted: less so
        # under noise, which hides those rows, or if a member is in most of the batches.
        misleading = (1 - self._share) / self._layers[0].noisiness
        jumps = _in_deviations(cosines - misleading * self._usual).clip(max=20)
        lifted = np.log(self._share) + _LIFT * jumps - _LIFT**2 / 2
        self._total += np.logaddexp(np.log1p(-self._share), lifted)
        self._rounds += 1
        self._usual += (cosines - self._usual) / min(self._rounds, _MEMORY)

    def scores(self) -> Floats:
        return self._total


def _in_deviations(values: Floats) -> Floats:
    return np.asarray(values / (_MEDIAN_TO_DEVIATION * np.median(np.abs(values)) + NEGLIGIBLE))


class _WhitenedLayer:
    def __init__(self, layer: Layer, noise_variance: float) -> None:
        inputs, errors = layer.inputs, layer.errors
        sizes = [float(np.square(side).mean()) + NEGLIGIBLE for side in (errors, inputs)]
        # Noise is equally strong in every direction, so it flattens both sides.
        self._whiten_inputs = Whitener(inputs, _RIDGE, noise_variance / sizes[0])
        self._whiten_errors = Whitener(errors, _RIDGE, noise_variance / sizes[1])
        self.noisiness = 1 + noise_variance / sizes[0] / sizes[1]
        self._raw_inputs = inputs[:0]

    def refresh(self, layer: Layer, candidates: int) -> None:
        # The first layer's inputs are the data, which stay the same.
        if not np.array_equal(self._raw_inputs, layer.inputs[:candidates]):
            self._raw_inputs = layer.inputs[:candidates]
            inputs = self._whiten_inputs(self._raw_inputs)
            self._input_squares, self._inputs = squares(inputs), self._whiten_inputs(inputs)
        errors = self._whiten_errors(layer.errors[:candidates])
        self._errors = self._whiten_errors(errors)
        self.squares = self.noisiness * self._input_squares * squares(errors).astype(np.float64)

    def products(self, observed: Floats) -> Floats:
        through = self._inputs @ observed.T
        return np.asarray(
            self.noisiness * np.einsum("ij,ij->i", self._errors, through, dtype=float)
        )
