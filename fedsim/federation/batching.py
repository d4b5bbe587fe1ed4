"""Takes many clients' steps in one pass, ahead of the messages that ask for them.

Each client still gets its own message through its own mods. It is given the prepared result only if
it is asked to train from the very same weights, in the same way.
"""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import nn
from torch.func import functional_call, grad_and_value, vmap

from fedsim.arrays import Floats, Ints
from fedsim.federation.local_training import Task, Trained, Trainer
from fedsim.federation.records import LocalTraining
from fedsim.models.devices import CPU, as_array, beside, device_of
from fedsim.models.flat import FlatModel
from fedsim.models.layers import trainable
from fedsim.models.seeding import generator_states, seeded

# The values of one pass. On a CPU, more would leave the cache.
_CPU_VALUES, _GPU_VALUES = 2**22, 2**27
_FEWEST_CLIENTS = 5

Weights = dict[str, torch.Tensor]


class Batcher:
    """`invited(round)` lists the clients in the order in which they are asked."""

    def __init__(self, task: Task, invited: Callable[[int], Sequence[int]]) -> None:
        self._task, self._invited, self._model = task, invited, FlatModel(task.module)
        self._model.module.train()
        self._names = list(trainable(self._model.module))
        budget = _CPU_VALUES if device_of(task.module) == CPU else _GPU_VALUES
        steps = task.batches(0, 1)
        self._most = budget // (self._model.size + sum(map(len, steps)) * task.features[0].size)
        self._number = 0
        self._room = beside(task.module, np.empty((0, self._model.size), np.float32))
        self._waiting: dict[int, None] = {}
        self._ready: dict[int, Trained] = {}
        self._asked: tuple[Floats, LocalTraining] | None = None

    @classmethod
    def if_it_suits(cls, task: Task, invited: Callable[[int], Sequence[int]]) -> Self | None:
        """A model suits if it is small, dense, and gives the plain loop's result on a trial."""
        module = task.module
        kinds = {type(each) for each in module.modules() if list(each.parameters(recurse=False))}
        dense = kinds <= {nn.Linear, nn.LayerNorm}
        # Buffers, and frozen or tied weights, would each need a rule of their own.
        plain = list(module.state_dict()) == list(trainable(module)) and not list(module.buffers())
        if not (dense and plain and all(map(_is_fixed, _attributes(module)))):
            return None
        batcher = cls(task, invited)
        roomy = min(batcher._most, len(invited(1))) >= _FEWEST_CLIENTS
        return batcher if roomy and batcher._agrees_with_the_loop() else None

    def take(self, client: int, number: int, weights: Floats, how: LocalTraining) -> Trained | None:
        """None if the client has to train alone. The result lasts until the next call."""
        if how != LocalTraining(proximal_mu=how.proximal_mu):
            return None
        if number != self._number:
            self._number, self._ready, self._asked = number, {}, (weights, how)
            honest = (each for each in self._invited(number) if each not in self._task.steering)
            self._waiting = dict.fromkeys(honest)
        if not self._as_the_first(weights, how):
            return None
        if client in self._waiting:
            self._ready = self._prepare(client, weights, how)
        return self._ready.pop(client, None)

    def _as_the_first(self, weights: Floats, how: LocalTraining) -> bool:
        assert self._asked is not None
        first, first_how = self._asked
        same_bytes = isinstance(weights.base, bytes) and weights.base is first.base
        return how == first_how and (same_bytes or np.array_equal(weights, first))

    def _prepare(self, first: int, weights: Floats, how: LocalTraining) -> dict[int, Trained]:
        waiting = list(self._waiting)
        later = waiting[waiting.index(first) :]
        chosen = later[: -(-len(later) // -(-len(later) // self._most))]  # Passes of equal size.
        self._waiting = dict.fromkeys(later[len(chosen) :])
        by_shape: dict[tuple[int, ...], dict[int, Sequence[Ints]]] = defaultdict(dict)
        for client in chosen:
            batches = self._task.batches(client, self._number)
            by_shape[tuple(map(len, batches))][client] = batches
        # Used again for every pass: the system takes longer to hand out memory than we to fill it.
        if len(self._room) < len(chosen):
            self._room = self._room.new_empty((len(chosen), self._model.size))
        ready: dict[int, Trained] = {}
        for alike in by_shape.values():
            if len(alike) >= _FEWEST_CLIENTS:
                room = self._room[len(ready) : len(ready) + len(alike)]
                trained = self._together(list(alike.values()), weights, how.proximal_mu, room)
                ready.update(zip(alike, trained, strict=True))
        return ready

    def _together(
        self,
        batches: Sequence[Sequence[Ints]],
        weights: Floats,
        proximal_mu: float,
        flat: torch.Tensor,
    ) -> list[Trained]:
        """`batches` go by client and step, with one size in a step. `flat` takes the results."""
        task, model, module = self._task, self._model, self._model.module
        vector = beside(module, weights.copy())
        start = {name: model.part(vector, name) for name in self._names}
        moved = {name: model.part(flat, name) for name in self._names}
        losses: list[torch.Tensor] = []
        for rows in map(np.stack, zip(*batches, strict=True)):
            # All start from one model, so the first pass forward is a single product.
            current = moved if losses else start
            step = vmap(grad_and_value(self._loss), in_dims=(0 if losses else None, 0, 0))
            features, labels = (beside(module, each[rows]) for each in (task.features, task.labels))
            gradients, loss = step(current, features, labels)
            for name, part in moved.items():
                if losses and proximal_mu:
                    part.lerp_(start[name], task.lr * proximal_mu)
                torch.sub(current[name], gradients[name], alpha=task.lr, out=part)
            losses.append(loss)
        examples, by_client = sum(map(len, batches[0])), torch.stack(losses, dim=1).tolist()
        return [
            Trained(after, examples, own)
            for after, own in zip(as_array(flat), by_client, strict=True)
        ]

    def _loss(self, weights: Weights, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = functional_call(self._model.module, weights, (features,))
        return nn.functional.cross_entropy(logits, labels)

    def _agrees_with_the_loop(self) -> bool:
        """It does not if the model draws random numbers, counts, or branches on its input."""
        batches, weights = self._task.batches(0, 1), self._model.read()
        task = replace(self._task, batches=lambda *_: batches, steering={}, over_chance=math.inf)
        attributes = _attributes(self._model.module)
        with seeded(0):
            undrawn = generator_states()
            alone = Trainer(task).train(0, 1, weights, LocalTraining()).weights - weights
            if generator_states() != undrawn:
                return False
            try:
                [batched] = self._together(
                    [batches], weights, 0, self._room.new_empty((1, len(weights)))
                )
            except Exception:  # It is the user's code, under a transform that it may not expect.
                return False
        error = np.linalg.norm(batched.weights - weights - alone)
        after = _attributes(self._model.module)
        unchanged = all(map(_is_fixed, after)) and after == attributes
        return unchanged and bool(error <= 1e-3 * np.linalg.norm(alone))


def _attributes(module: nn.Module) -> list[object]:
    """What its layers hold besides what every layer does."""
    usual = vars(nn.Module())
    layers = (vars(layer) for layer in module.modules())
    return [value for held in layers for name, value in held.items() if name not in usual]


def _is_fixed(value: object) -> bool:
    """Anything else could gather state from client to client without a trace."""
    if isinstance(value, tuple):
        return all(map(_is_fixed, value))
    return value is None or isinstance(value, int | float | str) or inspect.isroutine(value)
