"""The last model of a run: its file, and what it leaks to someone who saw no round."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.core.streams import Stream
from fedsim.data import writing
from fedsim.jobs.job import Job
from fedsim.leakage.games.membership import MembershipGame
from fedsim.leakage.population import Population
from fedsim.leakage.settings import RunSettings
from fedsim.models import files, fitting, saved
from fedsim.models.devices import beside
from fedsim.models.names import MODELS
from fedsim.models.predictors import Predict, predictor
from fedsim.models.seeding import repeatably
from fedsim.trained.attacks import membership
from fedsim.trained.attacks.membership import ModelView, References
from fedsim.trained.attacks.oracle import Meter, Oracle

_METHODS = ("lira", "rmia", "loss")
_MOST_OTHER_ROWS = 128


def save(name: str, module: nn.Module, population: Population, settings: RunSettings) -> None:
    described = {
        "format": 1,
        "holds": "classifier",
        "network": settings.model if settings.model in MODELS else saved.OWN,
        "hidden": settings.hidden,
        "size": population.inputs.size,
        "classes": population.class_names,
        "inputs": population.inputs.recipe,
    }
    with writing.drafted(name) as draft:
        files.write(draft, module, saved.Card.model_validate(described))


def scores(
    job: Job[RunSettings],
    population: Population,
    game: MembershipGame,
    start: nn.Module,
    final: nn.Module,
) -> dict[str, Floats]:
    settings, rows = job.settings, game.known.rows[: game.known.candidates]
    features, labels, rng = (
        population.features[rows],
        population.labels[rows],
        Stream.ATTACK.rng(job.settings.seed, 1),
    )
    with repeatably(settings.seed):
        oracle, references = Oracle(predictor(final, None), Meter()), None
        if settings.references:
            inside = membership.halves(settings.references, len(rows), rng)
            answers = []
            for half in inside:
                model = _imitation(start, population, rows[half], game, rng)
                answers.append(model(features))
                job.progress(len(answers), len(inside))
            references = References(inside, np.array(answers), model)
        view = ModelView(features, labels, oracle.query(features), oracle, references, rng)
        return membership.attack(view, _METHODS)[0]


def _imitation(
    start: nn.Module,
    population: Population,
    members: Ints,
    game: MembershipGame,
    rng: np.random.Generator,
) -> Predict:
    """The run without its defences, in one place, with auxiliary rows for the other clients'."""
    module, rules = copy.deepcopy(start), game.rules
    features, labels = beside(module, population.features), beside(module, population.labels)
    own = min(rules.batch_size, len(members))
    rest = min(rules.batch_size * (rules.cohort - 1), _MOST_OTHER_ROWS)
    share = 1 / game.settings.clients
    weights = beside(module, np.repeat([share / own, (1 - share) / rest], [own, rest])).float()

    def losses() -> Iterator[torch.Tensor]:
        for _ in range(game.settings.rounds * rules.local_steps):
            rows = np.append(
                rng.choice(members, own, replace=False), rng.choice(population.auxiliary, rest)
            )
            yield weights @ nn.functional.cross_entropy(
                module(features[rows]), labels[rows], reduction="none"
            )

    fitting.descend(module, losses(), torch.optim.SGD(module.parameters(), rules.lr))
    return predictor(module, None)
