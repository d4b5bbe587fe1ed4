"""A client's steps in one round: the product's only training loop."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import torch
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import InputError, users_code
from fedsim.defences.dp_sgd import private_gradients
from fedsim.federation.records import LocalTraining
from fedsim.models.devices import beside
from fedsim.models.flat import FlatModel
from fedsim.models.layers import dropping, trainable

Gradients: TypeAlias = Sequence[torch.Tensor]
Steering: TypeAlias = Callable[[nn.Module, Gradients], Gradients]
"""Turns an honest step's gradients into those that an active adversary applies."""


def check_loss(loss: float, *, classes: int, number: int, over_chance: float) -> None:
    """Clipped or saturated training can blow up for ever without reaching infinity."""
    if not loss < over_chance * math.log(classes):
        raise InputError(
            f"Training diverged: by round {number} the loss was {loss:.3g}, where guessing gives "
            f"{math.log(classes):.3g}. Lower the learning rate, --lr."
        )


@dataclass(frozen=True)
class Task:
    """What the clients train. `batches(client, round)` gives the rows of each local step."""

    module: nn.Module
    features: Floats
    labels: Ints
    batches: Callable[[int, int], Sequence[Ints]]
    lr: float
    steering: Mapping[int, Steering] = field(default_factory=dict)
    """By client."""
    over_chance: float = 100
    """Training has diverged when a loss is this many times that of guessing."""


@dataclass(frozen=True)
class Trained:
    weights: Floats
    examples: int
    losses: Sequence[float]
    """One per step."""


Prepared: TypeAlias = Callable[[], Trained]
"""Finishes a client's training that was begun together with others'."""


class Trainer:
    """Takes one SGD step per batch: FedSGD with one batch a round, FedAvg with more."""

    def __init__(self, task: Task) -> None:
        self._task, self._model = task, FlatModel(task.module)
        self._module = self._model.module.train()
        self._parameters = list(trainable(self._module).values())
        self._classes = int(task.labels.max()) + 1

    def train(self, client: int, number: int, weights: Floats, how: LocalTraining) -> Trained:
        task, module, parameters = self._task, self._module, self._parameters
        self._model.load(weights)
        examples, losses = 0, []
        anchors = [parameter.detach().clone() for parameter in parameters if how.proximal_mu]
        for rows in task.batches(client, number):
            with dropping(module, how.dropout_rate), users_code("Training the model"):
                loss, gradients, counted = self._step(rows, how)
            self.check(loss, number)
            if steer := task.steering.get(client):
                gradients = steer(module, gradients)
            with torch.no_grad():
                for parameter, anchor in zip(parameters, anchors, strict=False):
                    parameter.lerp_(anchor, task.lr * how.proximal_mu)
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter.sub_(gradient, alpha=task.lr)
            examples += counted
            losses.append(loss)
        return Trained(self._model.read(), examples, losses)

    def check(self, loss: float, number: int) -> None:
        check_loss(loss, classes=self._classes, number=number, over_chance=self._task.over_chance)

    def _step(self, rows: Ints, how: LocalTraining) -> tuple[float, Gradients, int]:
        """The mean loss, its gradients, and the examples that the step counts for."""
        task, module = self._task, self._module
        features, labels = beside(module, task.features[rows]), beside(module, task.labels[rows])
        if how.dp_sgd_clip:
            # The expected batch, because the size of a sampled one is secret.
            size = how.dp_sgd_batch
            total, sums = private_gradients(
                module, features, labels, clip=how.dp_sgd_clip, noise=how.dp_sgd_noise
            )
            return total / size, [summed / size for summed in sums], size
        loss = nn.functional.cross_entropy(module(features), labels)
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        return loss.item(), gradients, len(rows)
