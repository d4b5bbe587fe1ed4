"""A client's steps in one round."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np
import torch

from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import InputError, users_code
from fedsim.defences.dp_sgd import private_gradients
from fedsim.federation.view import LocalTraining
from fedsim.models.fitting import Gradients, OptimizerFactory, Sgd, descend
from fedsim.models.flat import FlatModel
from fedsim.models.layers import dropping, trainable
from fedsim.models.task import Task

ChosenRows: TypeAlias = Callable[[int, int], Sequence[Ints]]
"""From a client and a round to the rows of each of its local steps."""
Tensors: TypeAlias = Sequence[torch.Tensor]
StepSteering: TypeAlias = Callable[[Task, Tensors], Tensors]
"""Turns an honest step's gradients into those that an active adversary applies."""


@runtime_checkable
class UploadSteering(Protocol):
    """An active adversary that trains honestly, and then edits the weights that it sends."""

    def upload(self, before: Floats, trained: Floats, examples: int) -> Floats:
        """The result goes through the client's mods and the protocol like any other."""


Steering: TypeAlias = StepSteering | UploadSteering

DIVERGED_AT = 100
"""Training has diverged when a loss is this many times that of guessing."""


def check_loss(loss: float, *, guessing: float, number: int, over_chance: float) -> None:
    """Clipped or saturated training can blow up for ever without reaching infinity."""
    if not -math.inf < loss < over_chance * guessing:
        usual = f", where guessing gives {guessing:.3g}" if guessing < math.inf else ""
        raise InputError(
            f"Training diverged: by round {number} the loss was {loss:.3g}{usual}. Lower the "
            "learning rate, --lr."
        )


@dataclass(frozen=True)
class Workload:
    """What the clients of a simulation train, and on which rows."""

    task: Task
    features: Floats
    labels: Ints
    """The targets that the task's loss gets."""
    batches: ChosenRows
    lr: float
    steering: Mapping[int, Steering] = field(default_factory=dict)
    """By client."""
    over_chance: float = DIVERGED_AT
    optimizer: OptimizerFactory | None = None
    """Each client makes one in each round. None is plain SGD."""


@dataclass(frozen=True)
class LocalResult:
    weights: Floats
    examples: int
    losses: Sequence[float]
    """One per step."""


Prepared: TypeAlias = Callable[[], LocalResult]
"""Finishes a client's training that was begun together with others'."""


class Trainer:
    """Takes one step per batch: FedSGD with one batch a round, FedAvg with more."""

    def __init__(self, workload: Workload) -> None:
        self._workload, self._model = workload, FlatModel(workload.task)
        self._parameters = list(trainable(self._model.module.train()).values())
        self._guessing = workload.task.objective.guessing_loss(workload.labels)

    def train(self, client: int, number: int, weights: Floats, how: LocalTraining) -> LocalResult:
        work = self._workload
        batches = (
            (work.features[rows], work.labels[rows]) for rows in work.batches(client, number)
        )
        steering = work.steering.get(client)
        if steering is None or not isinstance(steering, UploadSteering):
            return self.train_on(batches, number, weights, how, steering)
        honest = self.train_on(batches, number, weights, how)
        return replace(honest, weights=steering.upload(weights, honest.weights, honest.examples))

    def train_on(
        self,
        batches: Iterable[tuple[Floats, Ints]],
        number: int,
        weights: Floats,
        how: LocalTraining,
        steer: StepSteering | None = None,
    ) -> LocalResult:
        task, examples, losses = self._model.task, [], []
        rng = np.random.default_rng(how.dp_sgd_seed) if how.dp_sgd_seed else None

        def steps() -> Iterator[Gradients]:
            for features, labels in batches:
                with dropping(task.module, how.dropout_rate), users_code("Training the model"):
                    loss, gradients = self._step(features, labels, how, rng)
                self.check(loss, number)
                # Under DP-SGD it is the expected size, because that of a sampled batch is secret.
                examples.append(how.dp_sgd_batch or len(labels))
                losses.append(loss)
                if steer:
                    gradients = steer(task, _with_zeros(gradients, parameters))
                yield _with_proximal_term(gradients, parameters, start, how.proximal_mu)

        self._model.load(weights)
        parameters, factory = self._parameters, self._workload.optimizer
        start = [each.detach().clone() for each in parameters] if how.proximal_mu else []
        with users_code("The optimiser") if factory else nullcontext():
            optimizer = factory(parameters) if factory else Sgd(parameters, self._workload.lr)
            descend(parameters, optimizer, steps())
        self._model.check_left_out(self._workload.task.module)
        return LocalResult(self._model.read(), sum(examples), losses)

    def check(self, loss: float, number: int) -> None:
        over_chance = self._workload.over_chance
        check_loss(loss, guessing=self._guessing, number=number, over_chance=over_chance)

    def _step(
        self, features: Floats, labels: Ints, how: LocalTraining, rng: np.random.Generator | None
    ) -> tuple[float, Gradients]:
        """The mean loss and its gradients."""
        task = self._model.task
        if how.dp_sgd_clip:
            total, sums = private_gradients(
                task, features, labels, clip=how.dp_sgd_clip, noise=how.dp_sgd_noise, rng=rng
            )
            return total / how.dp_sgd_batch, [summed / how.dp_sgd_batch for summed in sums]
        loss = task.loss(task.outputs(features), labels)
        # An optimiser skips a parameter with no gradient, but decays one whose gradient is zero.
        return loss.item(), torch.autograd.grad(loss, self._parameters, allow_unused=True)


def _with_zeros(gradients: Gradients, parameters: Tensors) -> Tensors:
    pairs = zip(gradients, parameters, strict=True)
    return [torch.zeros_like(each) if gradient is None else gradient for gradient, each in pairs]


def _with_proximal_term(
    gradients: Gradients, parameters: Tensors, start: Tensors, mu: float
) -> Gradients:
    """FedProx adds μ/2 · ‖w − w₀‖² to the loss."""
    if not mu:
        return gradients
    triples = zip(_with_zeros(gradients, parameters), parameters, start, strict=True)
    return [gradient.add(now.detach() - first, alpha=mu) for gradient, now, first in triples]
