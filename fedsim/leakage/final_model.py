"""The last model of a run: its file, and what it leaks to someone who saw no round."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.core.streams import Stream
from fedsim.jobs.job import Job
from fedsim.leakage import optimizers
from fedsim.leakage.building import thread_count
from fedsim.leakage.games.membership import MembershipGame
from fedsim.leakage.population import Population
from fedsim.leakage.settings import RunSettings
from fedsim.models import files, fitting, saved
from fedsim.models.flat import FlatModel
from fedsim.models.layers import trainable
from fedsim.models.names import MODELS
from fedsim.models.predictors import Predict, predictor
from fedsim.models.seeding import repeatably
from fedsim.models.task import Task
from fedsim.trained.attacks import membership
from fedsim.trained.attacks.membership import ModelView, References
from fedsim.trained.attacks.oracle import Meter, Oracle

_METHODS = ("lira", "rmia", "loss")
_MOST_OTHER_ROWS = 128


def _with_weights(task: Task, weights: Floats) -> nn.Module:
    model = FlatModel(task)
    model.load(weights)
    return model.module


def save(
    name: str, job: Job[RunSettings], task: Task, weights: Floats, population: Population
) -> None:
    settings = job.settings
    described = {
        "format": 1,
        "holds": "classifier",
        "network": settings.model if settings.model in MODELS else saved.OWN,
        "hidden": settings.hidden,
        "size": population.inputs.size,
        "classes": population.class_names,
        "inputs": population.inputs.recipe,
    }
    module, card = _with_weights(task, weights), saved.Card.model_validate(described)
    job.save(name, lambda path: files.write(path, module, card))


def scores(
    job: Job[RunSettings],
    population: Population,
    game: MembershipGame,
    start: Task,
    weights: Floats,
) -> dict[str, Floats]:
    settings, rows = job.settings, game.known.rows[: game.known.candidates]
    features, labels, rng = (
        population.features[rows],
        population.labels[rows],
        Stream.ATTACK.rng(job.settings.seed, 1),
    )
    with repeatably(settings.seed, threads=thread_count(job, start, population)):
        last = replace(start, module=_with_weights(start, weights))
        oracle, references = Oracle(_predictor(last), Meter()), None
        if settings.references:
            inside = membership.halves(settings.references, len(rows), rng)
            answers = []
            for half in inside:
                model = _reference_model(
                    start, population, rows[half], game, rng, optimizers.factory_for(job)
                )
                answers.append(model(features))
                job.progress(len(answers), len(inside))
            references = References(inside, np.array(answers), model)
        view = ModelView(features, labels, oracle.query(features), oracle, references, rng)
        return membership.attack(view, _METHODS)[0]


def _reference_model(
    start: Task,
    population: Population,
    members: Ints,
    game: MembershipGame,
    rng: np.random.Generator,
    factory: fitting.OptimizerFactory | None,
) -> Predict:
    """The run without its defences, in one place, with auxiliary rows for the other clients'."""
    task, rules = start.copy(), game.rules
    parameters = list(trainable(task.module.train()).values())
    own = min(rules.batch_size, len(members))
    rest = min(rules.batch_size * (rules.cohort - 1), _MOST_OTHER_ROWS)
    share = 1 / game.settings.clients
    weights = task.tensor(np.repeat([share / own, (1 - share) / rest], [own, rest])).float()

    def steps() -> Iterator[fitting.Gradients]:
        for _ in range(game.settings.rounds * rules.local_steps):
            rows = np.append(
                rng.choice(members, own, replace=False), rng.choice(population.auxiliary, rest)
            )
            outputs = task.outputs(population.features[rows])
            loss = weights @ task.loss(outputs, population.labels[rows], reduction="none")
            yield fitting.gradients_of(loss, parameters)

    optimizer = factory(parameters) if factory else fitting.Sgd(parameters, rules.lr)
    fitting.descend(parameters, optimizer, steps())
    return _predictor(task)


def _predictor(task: Task) -> Predict:
    if task.objective.positive is None:
        return predictor(task.module.eval(), None)
    outputs = fitting.outputs_of(task.module)

    def chances(features: Floats) -> Floats:
        logits = torch.from_numpy(outputs(features)).reshape(-1, 1)
        return task.objective.class_logits(logits).softmax(dim=1).numpy()

    return predictor(chances, None)
