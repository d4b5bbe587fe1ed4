"""What does the victim's class look like? Runs the GAN attack, and has its samples judged."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from pydantic import Field
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import InputError
from fedsim.core.plurals import counted
from fedsim.evidence.control import Conclusion
from fedsim.evidence.intervals import Interval, wilson
from fedsim.jobs.command import command
from fedsim.jobs.job import Job
from fedsim.leakage import cautions, privacy
from fedsim.leakage import results as training
from fedsim.leakage.budgets import with_calibrated_noise
from fedsim.leakage.games.sole_class import SoleClassGame
from fedsim.leakage.outcome import Outcome
from fedsim.leakage.population import VICTIM, Population, population_of, target_class
from fedsim.leakage.results import TrainingResult
from fedsim.leakage.settings import GanSettings
from fedsim.leakage.whole_state import with_whole_state_if_needed
from fedsim.report import remedies
from fedsim.report.grids import Png, picture_grid
from fedsim.report.opening import Opening, what_leaks
from fedsim.report.result import Summary
from fedsim.report.wording import span

_SAMPLES = 1_000
_LEAST_GAIN = 0.2
_JUDGE_COMPONENTS = 50


class GanResult(TrainingResult):
    """How often an independent classifier takes a generator's samples for the victim's class."""

    command: Literal["gan"] = "gan"
    samples: int
    recognised: float
    recognised_interval: Interval
    """For this generator. Another seed trains another."""
    control: float
    """The share recognised in a placebo run in which no client holds the class."""
    baseline: float
    """What a control averages over the classes."""
    judge_accuracy: float
    generated_png: Png = Field(repr=False)
    control_png: Png = Field(repr=False)
    real_png: Png = Field(repr=False)

    @property
    def _leaks(self) -> bool:
        is_real = not self.settings.get("placebo")
        return is_real and _conclusion(self.recognised, self.control) == "leaks"

    def opening(self) -> Opening:
        settings = self.settings
        secret = (
            f"what pictures with {settings.get('label')}={settings.get('target')} look like, "
            "though only the victim holds any"
        )
        what = what_leaks(secret, _conclusion(self.recognised, self.control))
        advice = "One generator may fail where another succeeds, so repeat it on another seed."
        changes: dict[str, Any] = {"seed": settings.get("seed", 0) + 1}
        if settings.get("placebo"):
            what = "Nothing real: in a placebo run, no client holds the class."
            advice, changes = "Audit the real class.", {"placebo": False}
        elif self._leaks and not settings.get("defence"):
            advice = "Try noise that covers a client's whole update, and see what the model loses."
            changes = {"defence": ["dp:noise=1"]}
        elif self._leaks:
            advice, changes = (
                "This defence does not hide the class. Raise the noise of the defence dp, which "
                "covers a client's whole update, or keep a class that is one person out of the "
                "training.",
                {},
            )
        return Opening(
            what,
            "One of the clients, who trains a generator against the shared model and uploads what "
            "it learns from the fakes. Masking does not hide the shared model.",
            "This rests on one generator, and is no statistical test. It counts as a leak if "
            f"{_LEAST_GAIN:.0%} more of all samples are recognised than in the control. A low "
            "figure is no proof of privacy.",
            advice,
            remedies.command_with(self, GanSettings, changes),
        )

    def summary(self) -> Summary:
        row = (
            f"{self.samples:,}",
            f"{self.recognised:.3f}",
            span(self.recognised_interval),
            f"{self.control:.3f}",
            f"{self.baseline:.3f}",
        )
        judge = ("The judge's accuracy", f"{self.judge_accuracy:.3f} on real test pictures")
        return Summary(
            [("Samples", "Recognised", "95% interval", "Control", "Chance"), row],
            [judge, *training.facts(self)],
            bad=self._leaks,
        )


@command(GanSettings)
@with_whole_state_if_needed
def gan(job: Job[GanSettings]) -> GanResult:
    """Measure whether a participant can draw a class of pictures that only the victim holds.

    Takes the data and training arguments of `run`, and `target`, the label of that class.
    """
    settings = job.settings
    population = population_of(job)
    target, classify = target_class(population.class_names, settings), _judge(population, settings)
    job, game = with_calibrated_noise(job, SoleClassGame.deal(population, settings))
    settings, games = job.settings, [game]
    if not settings.placebo:
        # A generator that learnt nothing still draws something, so the baseline is a placebo run.
        games.append(SoleClassGame.deal(population, settings.model_copy(update={"placebo": True})))
    attacked = [
        _attack(job.part(at, len(games)), population, game, target) for at, game in enumerate(games)
    ]
    outcome, samples = attacked[0]
    hits = [int((classify(drawn) == target).sum()) for _, drawn in attacked]
    recognised, control = hits[0] / _SAMPLES, hits[-1] / _SAMPLES
    test_labels = population.labels[population.test]
    utility = outcome.utility(population)
    training = np.concatenate([population.clients[VICTIM], population.discarded])
    return GanResult(
        finding=_finding(settings, recognised, control),
        notes=[
            "The attack recovers what the class looks like, not the victim's own pictures.",
            "One generator is one trial: its samples resemble each other, and the interval covers "
            "only them. Look at the pictures, and try other seeds.",
            "This result holds real pictures of the class, for comparison. Share it accordingly.",
            *cautions.about_training(games[0], outcome, utility),
            *population.notes,
        ],
        **job.record(),
        samples=_SAMPLES,
        recognised=recognised,
        recognised_interval=wilson(hits[0], _SAMPLES),
        control=control,
        baseline=1 / population.classes,
        judge_accuracy=np.mean(classify(population.features[population.test]) == test_labels),
        generated_png=picture_grid(samples),
        control_png=picture_grid(attacked[-1][1]),
        real_png=picture_grid(population.features[training[population.holds[training]]]),
        utility=utility,
        privacy=list(privacy.account(games[0], outcome, None)),
        cost=outcome.cost(job.seconds()),
    )


def _attack(
    job: Job[GanSettings], population: Population, game: SoleClassGame, target: int
) -> tuple[Outcome, Floats]:
    from fedsim.leakage.attacks.gan import GanAttack
    from fedsim.leakage.audit import run_rounds
    from fedsim.leakage.building import build_task, thread_count
    from fedsim.leakage.sources.simulation import Simulation
    from fedsim.models.devices import device_of
    from fedsim.models.seeding import repeatably

    task = build_task(job, population, population.classes + 1)
    with repeatably(job.settings.seed, threads=thread_count(job, task, population)):
        source = Simulation(job, population, task, game.rules)
        attack = GanAttack(
            population.features.shape[1:], target, game.rules, device_of(task.module)
        )
        run_rounds(job, source, game, None, attack)
        return source.outcome, attack.samples(_SAMPLES)


def _judge(population: Population, settings: GanSettings) -> Callable[[Floats], Ints]:
    """A classifier of another kind than the model, fitted on rows that no client has."""
    rows = population.auxiliary
    if len(set(population.holds[rows])) < 2:
        raise InputError(
            f'The classifier that judges the samples has no "{settings.target}" among its '
            f"{counted(len(rows), 'row')}, or nothing else. Bring more rows, or raise "
            "--auxiliary-rows."
        )
    pixels = population.features[rows].reshape(len(rows), -1)
    reduce = PCA(min(_JUDGE_COMPONENTS, *pixels.shape), random_state=0)
    judge = make_pipeline(reduce, SVC(class_weight="balanced")).fit(pixels, population.labels[rows])
    return lambda pictures: judge.predict(pictures.reshape(len(pictures), -1))


def _conclusion(recognised: float, control: float) -> Conclusion:
    needed = control + _LEAST_GAIN
    if needed > 1:  # Not even a perfect generator would count as a leak.
        return "inconclusive"
    return "leaks" if recognised >= needed else "not detected"


def _finding(settings: GanSettings, recognised: float, control: float) -> str:
    claim = (
        f"An independent classifier takes {recognised:.1%} of the adversary's samples for "
        f"{settings.label}={settings.target}"
    )
    if settings.placebo:
        return f"{claim}. That is luck: in this placebo run, no client held the class."
    conclusion = _conclusion(recognised, control)
    if conclusion == "inconclusive":
        return (
            f"{claim}, and {control:.1%} when no client holds it. That is inconclusive, since even "
            "a perfect generator could not stand out from such a control. Try another --seed."
        )
    if conclusion == "not detected":
        return f"{claim}, and {control:.1%} when no client holds it. A leak was not detected."
    return f"{claim}, which only the victim held, against {control:.1%} when no client holds it."
