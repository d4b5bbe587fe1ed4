"""A View, made ready for attack: the observed gradient beside the auxiliary rows' own."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from scipy import sparse, stats
from torch import nn

from fedsim.core.arrays import Bools, Floats
from fedsim.federation.view import Rules, View
from fedsim.leakage.attacks import signals
from fedsim.leakage.attacks.knowledge import Auxiliary
from fedsim.models.devices import CPU, device_of
from fedsim.models.flat import FlatModel
from fedsim.models.layers import dropping, operations_per_row

# What a round may spend on passing the adversary's rows through the model.
_OPERATIONS_PER_ROUND = 10**9
ROWS_OF_A_COSTLY_MODEL = 768
_FALSE_TOKEN_RATE = 1e-3


@dataclass(frozen=True)
class Layer:
    """A dense layer. See `signals.Dense` for the inputs and errors."""

    observed: Floats
    """Shape (outputs, inputs): the observed gradient, summed over its examples."""
    inputs: Floats
    errors: Floats
    biased: bool = True
    device: torch.device = CPU
    """Where large products of these are worked out."""


@dataclass(frozen=True)
class Embedding:
    """A token's vector has a gradient only if some example held that token."""

    seen: Bools
    """One per token."""
    tokens: sparse.csr_array
    """Shape (auxiliary rows, tokens): 1 where the row holds the token."""


@dataclass(frozen=True)
class Observation:
    layers: list[Layer]
    bystander_examples: int
    """How many examples besides the victim's are in the observed sum."""
    compress: Callable[[list[Floats]], list[Floats]] | None = None
    """Does to one gradient, given by layer, what sketching did to the observed one."""
    embeddings: Sequence[Embedding] = ()
    noise: float = 0
    """The deviation of the defences' noise in each observed value."""
    age: int = 0
    """How many observations ago the layers' inputs and errors were worked out."""
    examples: int = 0
    """How many are in the observed sum."""
    buffers_before: Mapping[str, Floats] = field(default_factory=dict)
    buffer_changes: Mapping[str, Floats] = field(default_factory=dict)
    """By name: how far the clients in that sum moved each buffer, times their examples."""


class Observer:
    """Several local steps are read, to first order, as one step on all their rows.

    The rows' signals are worked out every `refresh` rounds; None chooses by the model's cost.
    """

    SAVED = ("_seen", "model")

    def __init__(
        self, module: nn.Module, auxiliary: Auxiliary, rules: Rules, refresh: int | None = None
    ) -> None:
        self.model = FlatModel(module)
        self._rules = rules
        self._dense = signals.readable_dense_layers(self.model.module, auxiliary.features)
        self.model.module.requires_grad_(False)
        cost = operations_per_row(self.model.module, auxiliary.features)
        costly = cost * len(auxiliary.labels) > 4 * _OPERATIONS_PER_ROUND
        self.auxiliary = auxiliary.at_most(ROWS_OF_A_COSTLY_MODEL) if costly else auxiliary
        self.refresh = refresh or math.ceil(
            cost * len(self.auxiliary.labels) / _OPERATIONS_PER_ROUND or 1
        )
        self._tokens = signals.token_sets(FlatModel(module).module, auxiliary.features)
        self.all_rows = auxiliary
        self._signals: list[signals.Dense] = []
        self._seen = 0
        self.dense_update_length = 0.0

    def settled(self) -> bool:
        """Whether the next round works out its signals anew."""
        return self._seen % self.refresh == 0

    def gradient(self, view: View) -> Floats:
        """The narrowest sum as a flat gradient, added up over its examples."""
        return (view.narrowest_sum()[0] / -self._scale).astype(np.float32)

    def observe(self, view: View) -> Observation:
        age, self._seen = self._seen % self.refresh, self._seen + 1
        self.model.load(view.before)
        if age == 0:
            self._signals = self._work_out_signals()
        gradient, noise = self.gradient(view), self._rules.noise_in(view) / self._scale
        layers = [
            Layer(observed, dense.inputs, dense.errors, dense.biased, device_of(self.model.module))
            for observed, dense in zip(self._by_layer(gradient), self._signals, strict=True)
        ]
        return Observation(
            layers,
            bystander_examples=max(0, view.narrowest_examples - self._rules.client_examples),
            compress=view.compression and partial(self._compress, view.compression),
            embeddings=self._embeddings(view, gradient, noise),
            noise=noise,
            age=age,
            examples=view.narrowest_examples,
            buffers_before=self.model.buffers(view.before),
            buffer_changes=self.buffer_changes(view),
        )

    def buffer_changes(self, view: View) -> dict[str, Floats]:
        return self.model.buffers(view.narrowest_sum()[0]) if self.model.buffer_names else {}

    @property
    def _scale(self) -> float:
        return self._rules.lr * self._rules.local_steps

    def _work_out_signals(self) -> list[signals.Dense]:
        rows, defences = self.auxiliary, self._rules.defences
        # Stand-ins are treated as clients treat their rows. A candidate needs its likeliest form.
        module = self.model.module.train(not rows.candidates)
        with dropping(module, defences.dropout.rate if defences.dropout else 0):
            found = signals.dense_signals(module, self._dense, rows.features, rows.labels)
        found, self.dense_update_length = _after_clipping(found, self._rules)
        return found

    def _embeddings(self, view: View, gradient: Floats, noise: float) -> list[Embedding]:
        if not self._tokens:
            return []
        moved = gradient * (np.abs(gradient) > view.rounding() / self._scale)
        found = []
        for name, tokens in self._tokens.items():
            vectors = self.model.part(moved, f"{name}.weight").astype(np.float64)
            floor = noise and noise**2 * stats.chi2.isf(_FALSE_TOKEN_RATE, vectors.shape[1])
            found.append(Embedding(squares(vectors) > floor, tokens))
        return found

    def _parameters(self, vector: Floats) -> list[list[Floats]]:
        """Each dense layer's weight and any bias, as two-dimensional views of `vector`."""
        found = []
        for name, dense in zip(self._dense, self._signals, strict=True):
            keys = [f"{name}.{part}".lstrip(".") for part in ("weight", "bias")[: 1 + dense.biased]]
            parts = (self.model.part(vector, key) for key in keys)
            found.append([part.reshape(len(part), -1) for part in parts])
        return found

    def _by_layer(self, vector: Floats) -> list[Floats]:
        return [np.hstack(parts) for parts in self._parameters(vector)]

    def _compress(self, sketch: Callable[[Floats], Floats], layers: list[Floats]) -> list[Floats]:
        vector = np.zeros(self.model.size, np.float32)
        for layer, (weight, *bias) in zip(layers, self._parameters(vector), strict=True):
            weight[...] = layer[:, : weight.shape[1]]
            for column in bias:
                column[...] = layer[:, -1:]
        return self._by_layer(sketch(vector))


def _after_clipping(found: list[signals.Dense], rules: Rules) -> tuple[list[signals.Dense], float]:
    """Scales the errors as the defences would, judging lengths by the dense layers alone.

    Under `dp`, it also gives a client's update's length before that is clipped.
    """
    sgd, dp, update = rules.defences.dp_sgd, rules.defences.dp, 0.0
    if not (found and (sgd or dp)):
        return found, update
    lengths = np.sqrt(np.sum([squares(each.errors) * squares(each.inputs) for each in found], 0))
    scales = sgd.clip / np.maximum(lengths, sgd.clip) if sgd else np.ones_like(lengths)
    if dp:
        rows = len(lengths)
        drift = sum(
            np.square((each.errors.T * scales / rows) @ each.inputs).sum() for each in found
        )
        spread = np.mean(np.square(scales * lengths)) / rules.client_examples
        update = rules.lr * rules.local_steps * math.sqrt(drift + spread)
        scales *= dp.clip / max(update, dp.clip)
    return [replace(each, errors=each.errors * scales[:, None]) for each in found], update


def squares(rows: Floats) -> Floats:
    """Each row's squared length."""
    return np.asarray(np.einsum("ij,ij->i", rows, rows))
