"""When did the property come and go? Scores each round, then looks for steps in the scores."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from matplotlib.figure import Figure
from pydantic import Field, model_validator

from fedsim.core.arrays import Bools, Floats
from fedsim.core.errors import InputError
from fedsim.core.plurals import counted
from fedsim.core.streams import Stream
from fedsim.evidence.changes import MIN_TRIALS, ChangePoint, find_steps
from fedsim.evidence.control import Assurance, Conclusion, Control
from fedsim.evidence.intervals import auc_interval
from fedsim.evidence.judgement import Record, added
from fedsim.evidence.roc import auc
from fedsim.jobs.command import command
from fedsim.jobs.job import Job
from fedsim.leakage import cautions, narration, privacy
from fedsim.leakage import results as training
from fedsim.leakage.budgets import with_calibrated_noise
from fedsim.leakage.games.scheduled import ScheduledGame
from fedsim.leakage.next_steps import search_for_a_defence, without
from fedsim.leakage.population import Population, population_of
from fedsim.leakage.results import AdversaryDescription, TrainingResult
from fedsim.leakage.settings import TimingSettings
from fedsim.leakage.whole_state import with_whole_state_if_needed
from fedsim.report import remedies
from fedsim.report.judged import control_facts
from fedsim.report.methods import OF_TRAINING
from fedsim.report.opening import Opening, how_surely, what_leaks
from fedsim.report.plots import INK, NARROW, POSITIVE, WIDE, Picture
from fedsim.report.result import Fact, Row, Summary
from fedsim.report.wording import inconclusive, still_allowed

if TYPE_CHECKING:
    from fedsim.leakage.audit import GameOutcome

# The size of a gradient swings with the stage of training, which would pass for a change.
# Each of these has a score above which it takes the property to be there.
_NEUTRAL = {"likelihood": 0.0, "forest": 0.5, "shadow": 0.0}
_INEXACT = (
    "A sudden turn in training can pass for a change, most of all when --refresh is above 1. "
    "Compare with a --placebo run."
)
_CHANGE_ROUNDS = ("appears", "disappears", "joins")


class Change(Record):
    """What the adversary found. `round` is the first after the change."""

    round: int
    kind: Literal["appears", "disappears"]
    method: str
    p_value: float


class TrueChange(Record):
    round: int
    kind: str
    error: int | None
    """In rounds, to the nearest change that was found in the same direction."""


class TimingResult(TrainingResult):
    """When an adversary saw a property come and go, beside when it did."""

    command: Literal["timing"] = "timing"
    verdict: Conclusion
    control: Control | None = added(None)
    p_value: float
    changes: list[Change]
    true_changes: list[TrueChange]
    adversary: AdversaryDescription = Field(repr=False)
    rounds: list[int] = Field(min_length=1, repr=False)
    truth: list[bool] = Field(repr=False)
    scores: dict[str, list[float]] = Field(min_length=1, repr=False)

    @model_validator(mode="after")
    def _one_score_per_round(self) -> Self:
        if {len(self.truth), *map(len, self.scores.values())} != {len(self.rounds)}:
            raise ValueError("rounds, truth and scores differ in length")
        return self

    def opening(self) -> Opening:
        whom = self.adversary.role
        if training.server_adds_the_noise(self.settings):
            whom += f" {training.CENTRAL_NOISE}"
        secret = f"when rows with {self.settings.get('property')} come and go"
        surely = how_surely(self.verdict, self.p_value, control=self.control)
        return Opening(what_leaks(secret, self.verdict), whom, surely, *self._next_step())

    def _next_step(self) -> tuple[str, str]:
        settings = self.settings
        if self.verdict == "leaks":
            return search_for_a_defence(without(settings, *_CHANGE_ROUNDS))
        advice, changes = "Repeat it on another seed.", {"seed": settings.get("seed", 0) + 1}
        if self.verdict == "inconclusive":
            changes = remedies.remedies(self.finding, settings, TimingSettings)
            if "rounds" in changes:  # Each side of a change needs more of them.
                times = changes["rounds"] // settings["rounds"]
                changes |= {n: times * settings[n] for n in _CHANGE_ROUNDS if settings.get(n)}
            advice = remedies.advice(changes)
        return advice, remedies.command_with(self, TimingSettings, changes)

    def terms(self) -> list[Fact]:
        return [each for each in OF_TRAINING["property"].items() if each[0] in self.scores]

    def summary(self) -> Summary:
        rows: list[Row] = [
            (f"{c.round:,}", c.kind, c.method, f"{c.p_value:.2g}") for c in self.changes
        ]
        truths = [
            (
                f"Truly {change.kind}",
                f"round {change.round:,}; "
                + (
                    "not found"
                    if change.error is None
                    else f"found {counted(abs(change.error), 'round')} off"
                ),
            )
            for change in self.true_changes
        ]
        return Summary(
            [
                ("Round", "The property", "Best shown by", "p"),
                *(rows or [("none", "no change found", "", f"{self.p_value:.2g}")]),
            ],
            [*truths, *control_facts(self.control), *training.facts(self)],
            self.verdict,
            self.verdict == "leaks",
        )

    def pictures(self) -> dict[str, Picture]:
        draw, height = partial(_timeline, self), 1.1 + 1.6 * len(self.scores)
        return {"wide": Picture(draw, WIDE, height), "narrow": Picture(draw, NARROW, height)}


def _timeline(result: TimingResult, figure: Figure) -> None:
    rounds, truth = np.array(result.rounds), np.array(result.truth)
    for axes, scores in training.score_panels(figure, result.scores, "Round"):
        shown = training.thinned(len(rounds))
        full_height = axes.get_xaxis_transform()
        shade = {"color": POSITIVE, "alpha": 0.14, "linewidth": 0, "transform": full_height}
        axes.fill_between(rounds, 0, 1, truth.tolist(), label="property present", **shade)  # type: ignore[arg-type]
        axes.scatter(rounds[shown], scores[shown], 9, INK, linewidths=0, label="score")
        found = [change.round for change in result.changes]
        axes.vlines(found, 0, 1, POSITIVE, "dashed", label="change found", transform=full_height)
    training.legend_above(figure)


@command(TimingSettings)
@with_whole_state_if_needed
def timing(job: Job[TimingSettings]) -> TimingResult:
    """Measure whether an adversary can tell when a property appears, disappears or joins.

    Takes the arguments of `run`, with the rounds `appears`, `disappears` or `joins`.
    """
    population = population_of(job)
    job, game = with_calibrated_noise(job, ScheduledGame.with_changes(population, job.settings))
    settings = job.settings
    _check_length(game.rules.scored_rounds)
    # Imported here so that bad input is refused before torch and Flower load.
    from fedsim.leakage.audit import run_game
    from fedsim.leakage.building import build_task, thread_count
    from fedsim.leakage.control import Audited, assure
    from fedsim.leakage.sources.simulation import Simulation
    from fedsim.models.seeding import repeatably

    task = build_task(job, population, population.classes)
    with repeatably(settings.seed, threads=thread_count(job, task, population)):
        source = Simulation(job, population, task, game.rules)
        attacked = run_game(
            job, source, game, game.known.of(population), usual_methods=list(_NEUTRAL)
        )
    outcome, methods = attacked.training, list(attacked.scores)
    rounds = outcome.scored_rounds
    _check_length(len(rounds))
    steps, p_value = _find_steps(attacked.scores, settings.seed)
    truth, assurance = game.schedule[np.array(rounds) - 1], Assurance()
    if not steps:
        enough = _can_be_found(truth, settings.seed)
        audited = Audited(job, population, source, attacked, enough)
        assurance = assure(audited, partial(_with_a_change, rounds, truth), _judge_control)
    changes = [
        Change(
            round=rounds[step.at],
            kind="appears" if step.rises else "disappears",
            method=methods[step.series],
            p_value=step.p_value,
        )
        for step in steps
    ]
    true_changes = list(_true_changes(settings, changes))
    utility = outcome.utility(population)
    conclusion, finding = assurance.conclusion(p_value), _finding(settings, changes, true_changes)
    if conclusion == "inconclusive":
        finding = inconclusive(f"a change in whether anyone trains on {_rows(settings)}", assurance)
    elif conclusion == "not detected":
        finding += f" {_allowed(attacked.scores, truth, settings.seed)} {narration.tried(settings)}"
    return TimingResult(
        verdict=conclusion,
        control=assurance.control,
        p_value=p_value,
        finding=finding,
        notes=[
            *([_INEXACT] if changes else []),
            *cautions.about_the_game(game, None),
            *cautions.about_the_attacks(game, outcome, attacked.unfit),
            *cautions.about_training(game, outcome, utility),
            *population.notes,
        ],
        **job.record(),
        changes=changes,
        true_changes=true_changes,
        rounds=rounds,
        truth=truth.tolist(),
        scores={method: scores.tolist() for method, scores in attacked.scores.items()},
        adversary=narration.adversary(game, len(game.known.rows), outcome),
        utility=utility,
        privacy=list(privacy.account(game, outcome, None)),
        cost=outcome.cost(job.seconds()),
    )


def _find_steps(scores: dict[str, Floats], seed: int) -> tuple[list[ChangePoint], float]:
    neutral = [_NEUTRAL.get(method, -np.inf) for method in scores]
    return find_steps([*scores.values()], neutral, Stream.EVIDENCE.rng(seed))


def _can_be_found(truth: Bools, seed: int) -> bool:
    """Whether any change has enough rounds on both sides for perfect scores to show it."""
    return not _changes(truth) or bool(_find_steps({"perfect": truth.astype(float)}, seed)[0])


def _changes(truth: Bools) -> bool:
    return bool(truth.any() and not truth.all())


def _with_a_change(
    rounds: list[int], truth: Bools, population: Population, settings: TimingSettings
) -> ScheduledGame:
    """The control keeps the run's changes. If there were none, the property appears half way."""
    if not _changes(truth):
        half_way = {"appears": rounds[len(rounds) // 2], "disappears": None, "joins": None}
        settings = settings.model_copy(update=half_way)
    return ScheduledGame.with_changes(population, settings)


def _judge_control(game: ScheduledGame, outcome: "GameOutcome") -> Control:
    """A step counts only near a true change, since a turn in training can also make one."""
    truth = game.trials(np.array(outcome.training.scored_rounds))[0]
    steps = _find_steps(outcome.scores, game.settings.seed)[0]
    found = any(
        abs(step.at - at) <= MIN_TRIALS // 2 and step.rises == truth[at]
        for step in steps
        for at in np.flatnonzero(np.diff(truth)) + 1
    )
    best = max(auc(scores, truth) for scores in outcome.scores.values())
    return Control(auc=best, verdict="leaks" if found else "not detected")


def _allowed(scores: dict[str, Floats], truth: Bools, seed: int) -> str:
    if not _changes(truth):
        return "The rounds are all of one kind, so they put no limit on a leak's AUC."
    rng = Stream.EVIDENCE.rng(seed)
    return still_allowed(auc_interval(each, truth, None, rng) for each in scores.values())


def _check_length(scored: int) -> None:
    if scored < 2 * MIN_TRIALS:
        raise InputError(
            f"Finding a change takes {2 * MIN_TRIALS} scored rounds with the victim, and there "
            f"are {scored}. Raise --rounds."
        )


def _true_changes(settings: TimingSettings, changes: list[Change]) -> Iterator[TrueChange]:
    for kind in ("appears", "joins", "disappears"):
        if number := getattr(settings, kind):
            alike = (c.round for c in changes if (c.kind == "disappears") == (kind == "disappears"))
            error = min((found - number for found in alike), key=abs, default=None)
            yield TrueChange(round=number, kind=kind, error=error)


def _rows(settings: TimingSettings) -> str:
    return "the placebo property" if settings.placebo else f"rows with {settings.property}"


def _finding(settings: TimingSettings, changes: list[Change], true: list[TrueChange]) -> str:
    what = _rows(settings)
    if not changes:
        there = "" if true else ", and there was none"
        return f"A change in whether anyone trains on {what} was not detected{there}."
    found = " and ".join(f"{change.kind[:-1]} at round {change.round:,}" for change in changes)
    if settings.placebo or not true:
        return f"This is a false alarm: {what} seemed to {found}."
    truth = " and ".join(f"{change.round:,}" for change in true)
    return f"{narration.setting(settings)} sees {what} {found}. The truth is {truth}."
