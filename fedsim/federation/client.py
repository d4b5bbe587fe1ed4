"""The ClientApp, which holds the product's only training loop."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import torch
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import Mod
from torch import nn

from fedsim.arrays import Floats, Ints
from fedsim.defences.dp_sgd import private_gradients
from fedsim.errors import InputError, users_code
from fedsim.federation import records
from fedsim.federation.records import LocalTraining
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


def client_app(task: Task, mods: Sequence[Mod] = ()) -> ClientApp:
    """Clients that take one SGD step per batch: FedSGD with one batch a round, FedAvg with more."""
    app = ClientApp(mods=list(mods))
    model = FlatModel(task.module)
    module, parameters = model.module, list(trainable(model.module).values())
    classes = int(task.labels.max()) + 1
    module.train()

    def step(rows: Ints, how: LocalTraining) -> tuple[float, Gradients, int]:
        """The mean loss, its gradients, and the examples that the step counts for."""
        features, labels = map(torch.from_numpy, (task.features[rows], task.labels[rows]))
        if how.dp_sgd_clip:
            # The expected batch, because the size of a sampled one is secret.
            size = how.dp_sgd_batch
            total, sums = private_gradients(
                module, features, labels, clip=how.dp_sgd_clip, noise=how.dp_sgd_noise
            )
            return total / size, [summed / size for summed in sums], size
        loss = nn.functional.cross_entropy(module(features), labels)
        return loss.item(), torch.autograd.grad(loss, parameters, materialize_grads=True), len(rows)

    @app.train()
    def train(message: Message, context: Context) -> Message:
        model.load(records.weights_in(message))
        client, number = int(context.node_config["partition-id"]), records.round_in(message)
        how, examples, losses = LocalTraining.asked_in(message), 0, []
        anchors = [parameter.detach().clone() for parameter in parameters if how.proximal_mu]
        for rows in task.batches(client, number):
            with dropping(module, how.dropout_rate), users_code("Training the model"):
                loss, gradients, counted = step(rows, how)
            check_loss(loss, classes=classes, number=number, over_chance=task.over_chance)
            if steer := task.steering.get(client):
                gradients = steer(module, gradients)
            with torch.no_grad():
                for parameter, anchor in zip(parameters, anchors, strict=False):
                    parameter.lerp_(anchor, task.lr * how.proximal_mu)
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter.sub_(gradient, alpha=task.lr)
            examples += counted
            losses.append(loss)
        # The loss is outside DP-SGD's guarantee.
        told = None if how.dp_sgd_clip else sum(losses) / len(losses)
        return Message(records.train_reply(model.read(), examples, told), reply_to=message)

    return app
