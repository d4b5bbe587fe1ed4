"""Many clients' steps under `torch.func`, for any small model of dense layers."""

import inspect
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import nn
from torch.func import grad_and_value, vmap

from fedsim.core.arrays import Floats, Ints
from fedsim.federation.local_training import LocalResult, Prepared, Trainer, Workload
from fedsim.federation.view import LocalTraining
from fedsim.models.devices import as_array
from fedsim.models.flat import FlatModel
from fedsim.models.layers import trainable, trains_all_it_holds
from fedsim.models.seeding import generator_states, seeded

_FEWEST_ALIKE = 5


class MappedSteps:
    def __init__(self, workload: Workload) -> None:
        self._workload, self._model = workload, FlatModel(workload.task)
        self._names = list(trainable(self._model.module.train()))
        rows = sum(map(len, workload.batches(0, 1)))
        self.values_per_client = self._model.size + rows * workload.features[0].size
        self._buffer = workload.task.tensor(np.empty((1, self._model.size), np.float32))

    @classmethod
    def if_suitable(cls, workload: Workload) -> Self | None:
        """A model suits if it is dense, and gives the plain loop's result on a trial."""
        module = workload.task.module
        kinds = {type(each) for each in module.modules() if list(each.parameters(recurse=False))}
        dense = kinds <= {nn.Linear, nn.LayerNorm}
        if not (dense and trains_all_it_holds(module) and all(map(_is_fixed, _attributes(module)))):
            return None
        steps = cls(workload)
        return steps if steps._agrees_with_the_loop() else None

    def prepare(
        self, batches: Mapping[int, Sequence[Ints]], weights: Floats, proximal_mu: float
    ) -> dict[int, Prepared]:
        by_shape: dict[tuple[int, ...], dict[int, Sequence[Ints]]] = defaultdict(dict)
        for client, own in batches.items():
            by_shape[tuple(map(len, own))][client] = own
        # Used again for every pass: the system takes longer to hand out memory than we to fill it.
        if len(self._buffer) < len(batches):
            self._buffer = self._buffer.new_empty((len(batches), self._model.size))
        ready: dict[int, Prepared] = {}
        for alike in by_shape.values():
            if len(alike) >= _FEWEST_ALIKE:
                buffer = self._buffer[len(ready) : len(ready) + len(alike)]
                prepared = self._train_together(list(alike.values()), weights, proximal_mu, buffer)
                ready.update(zip(alike, prepared, strict=True))
        return ready

    def _train_together(
        self,
        batches: Sequence[Sequence[Ints]],
        weights: Floats,
        proximal_mu: float,
        flat: torch.Tensor,
    ) -> list[Prepared]:
        """`batches` go by client and step, with one size in a step. `flat` takes the results."""
        workload, model, task = self._workload, self._model, self._model.task
        vector = task.tensor(weights.copy())
        start = {name: model.layout.part(vector, name) for name in self._names}
        moved = {name: model.layout.part(flat, name) for name in self._names}
        losses: list[torch.Tensor] = []
        for rows in map(np.stack, zip(*batches, strict=True)):
            # All start from one model, so the first pass forward is a single product.
            current = moved if losses else start
            step = vmap(grad_and_value(task.loss_at), in_dims=(0 if losses else None, 0, 0))
            features, labels = (
                task.tensor(each[rows]) for each in (workload.features, workload.labels)
            )
            gradients, loss = step(current, features, labels)
            for name, part in moved.items():
                if losses and proximal_mu:
                    part.lerp_(start[name], workload.lr * proximal_mu)
                torch.sub(current[name], gradients[name], alpha=workload.lr, out=part)
            losses.append(loss)
        examples, by_client = sum(map(len, batches[0])), torch.stack(losses, dim=1).tolist()
        return [
            partial(LocalResult, after, examples, own)
            for after, own in zip(as_array(flat), by_client, strict=True)
        ]

    def _agrees_with_the_loop(self) -> bool:
        """It does not if the model draws random numbers, counts, or branches on its input."""
        batches, weights = self._workload.batches(0, 1), self._model.read()
        workload = replace(
            self._workload, batches=lambda *_: batches, steering={}, over_chance=math.inf
        )
        attributes = _attributes(self._model.module)
        with seeded(0):
            generators = generator_states()
            alone = Trainer(workload).train(0, 1, weights, LocalTraining()).weights - weights
            if generator_states() != generators:
                return False
            try:
                [batched] = self._train_together([batches], weights, 0, self._buffer)
            except Exception:  # It is the user's code, under a transform that it may not expect.
                return False
        error = np.linalg.norm(batched().weights - weights - alone)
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
