"""What does the victim's class look like? Runs the GAN attack, and has its samples judged."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from fedsim.arrays import Floats, Ints
from fedsim.data import sources
from fedsim.errors import InputError
from fedsim.evidence.intervals import wilson
from fedsim.experiment import cautions, privacy
from fedsim.experiment.games.sole_class import SoleClassGame
from fedsim.experiment.job import Job, Out, Progress, prepare
from fedsim.experiment.population import VICTIM, Population, populate, target_class
from fedsim.experiment.settings import GanSettings
from fedsim.report import store
from fedsim.report.kinds.gan import GanResult, picture_grid
from fedsim.report.results import current_versions

_SAMPLES = 1_000
_JUDGE_COMPONENTS = 50


def gan(
    data: sources.Source, *, out: Out = None, progress: Progress | None = None, **settings: Any
) -> GanResult:
    """Measure whether a participant can draw a class of pictures that only the victim holds.

    Takes the data and training arguments of `run`, and `target`, the label of that class.
    """
    return gan_with(data, settings, out=out, progress=progress)


def gan_with(
    data: sources.Source, values: Mapping[str, Any], *, out: Out, progress: Progress | None
) -> GanResult:
    result = _attack(prepare(GanSettings, data, values, out, progress))
    if out is not None:
        store.save(result, out)
    return result


def _attack(job: Job[GanSettings]) -> GanResult:
    settings = job.settings
    population = populate(job.table(), settings)
    game, target = (
        SoleClassGame.deal(population, settings),
        target_class(population.class_names, settings),
    )
    classify = _judge(population, settings)
    from fedsim.attacks.gradients.gan import GanAttack
    from fedsim.experiment.building import build_model
    from fedsim.experiment.training import repeatably, train

    module = build_model(job, population, population.classes + 1)
    with repeatably(settings.seed):
        attack = GanAttack(population.features.shape[1:], target, game.rules)
        outcome = train(job, population, game, module, steering=attack)
        samples = attack.samples(_SAMPLES)
    hits = int((classify(samples) == target).sum())
    test_labels = population.labels[population.test]
    utility, baseline = outcome.utility(test_labels), 1 / population.classes
    training = np.concatenate([population.clients[VICTIM], population.discarded])
    return GanResult(
        finding=_finding(settings, hits / _SAMPLES, baseline),
        notes=[
            "The attack recovers what the class looks like, not the victim's own pictures.",
            "This result holds real pictures of the class, for comparison. Share it accordingly.",
            *["A placebo run: no client held the class, so there was nothing to draw."]
            * settings.placebo,
            *cautions.about_training(game, outcome, utility),
            *population.notes,
        ],
        settings=settings.model_dump(mode="json"),
        versions=current_versions(),
        samples=_SAMPLES,
        recognised=hits / _SAMPLES,
        recognised_interval=wilson(hits, _SAMPLES),
        baseline=baseline,
        judge_accuracy=np.mean(classify(population.features[population.test]) == test_labels),
        generated_png=picture_grid(samples),
        real_png=picture_grid(population.features[training[population.holds[training]]]),
        utility=utility,
        privacy=list(privacy.account(game, outcome, None)),
        cost=outcome.cost(job.seconds()),
    )


def _judge(population: Population, settings: GanSettings) -> Callable[[Floats], Ints]:
    """A classifier of another kind than the model, fitted on rows that no client has."""
    rows = population.auxiliary
    if len(set(population.holds[rows])) < 2:
        raise InputError(
            f'The classifier that judges the samples has no "{settings.target}" among its '
            f"{len(rows)} rows, or nothing else. Bring more rows, or raise --auxiliary-rows."
        )
    pixels = population.features[rows].reshape(len(rows), -1)
    reduce = PCA(min(_JUDGE_COMPONENTS, *pixels.shape), random_state=0)
    judge = make_pipeline(reduce, SVC(class_weight="balanced")).fit(pixels, population.labels[rows])
    return lambda pictures: judge.predict(pictures.reshape(len(pictures), -1))


def _finding(settings: GanSettings, recognised: float, baseline: float) -> str:
    return (
        f"An independent classifier takes {recognised:.1%} of the adversary's samples for "
        f"{settings.label}={settings.target}, a class that "
        f"{'no client' if settings.placebo else 'only the victim'} held. A generator that knew "
        f"nothing of it would average {baseline:.1%} over the classes."
    )
