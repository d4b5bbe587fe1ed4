"""When did the property come and go? Scores each round, then looks for steps in the scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fedsim.core.errors import InputError
from fedsim.core.streams import Stream
from fedsim.data import sources
from fedsim.evidence.changes import MIN_TRIALS, find_steps
from fedsim.evidence.judgement import verdict
from fedsim.jobs.job import Job, Out, Progress, execute
from fedsim.leakage import cautions, narration, privacy
from fedsim.leakage.games.scheduled import ScheduledGame
from fedsim.leakage.population import populate
from fedsim.leakage.settings import TimingSettings
from fedsim.report.kinds.timing import Change, TimingResult, TrueChange

# The size of a gradient swings with the stage of training, which would pass for a change.
# Each of these two has a score above which it takes the property to be there.
_NEUTRAL = {"likelihood": 0.0, "forest": 0.5}
_INEXACT = (
    "A sudden turn in training can pass for a change, most of all when --refresh is above 1. "
    "Compare with a --placebo run."
)


def timing(
    data: sources.Source, *, out: Out = None, progress: Progress | None = None, **settings: Any
) -> TimingResult:
    """Measure whether an adversary can tell when a property appears, disappears or joins.

    Takes the arguments of `run`, with the rounds `appears`, `disappears` or `joins`.
    """
    return execute(TimingSettings, work, data, settings, out, progress)


def work(job: Job[TimingSettings]) -> TimingResult:
    settings = job.settings
    population = populate(job.table(), settings)
    game = ScheduledGame.with_changes(population, settings)
    _check_length(game.rules.scored_rounds)
    from fedsim.leakage.building import build_model
    from fedsim.leakage.watching import play

    module = build_model(job, population, population.classes)
    watched = play(job, population, game, module, usual_methods=list(_NEUTRAL))
    outcome, methods = watched.outcome, list(watched.scores)
    rounds = outcome.scored_rounds
    _check_length(len(rounds))
    neutral = [_NEUTRAL.get(method, -np.inf) for method in methods]
    steps, p_value = find_steps(
        [*watched.scores.values()], neutral, Stream.EVIDENCE.rng(settings.seed)
    )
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
    utility = outcome.utility(population.labels[population.test])
    return TimingResult(
        verdict=verdict(p_value),
        p_value=p_value,
        finding=_finding(settings, changes, true_changes),
        notes=[
            *[_INEXACT] * bool(changes),
            *cautions.about_the_game(game, None),
            *cautions.about_the_attacks(game, outcome, watched.unfit),
            *cautions.about_training(game, outcome, utility),
            *population.notes,
        ],
        **job.record(),
        changes=changes,
        true_changes=true_changes,
        rounds=rounds,
        truth=game.schedule[np.array(rounds) - 1].tolist(),
        scores={method: scores.tolist() for method, scores in watched.scores.items()},
        adversary=narration.adversary(game, len(game.known.rows), outcome),
        utility=utility,
        privacy=list(privacy.account(game, outcome, None)),
        cost=outcome.cost(job.seconds()),
    )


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


def _finding(settings: TimingSettings, changes: list[Change], true: list[TrueChange]) -> str:
    what = "the placebo property" if settings.placebo else f"rows with {settings.property}"
    if not changes:
        there = "" if true else ", and there was none"
        return f"A change in whether anyone trains on {what} was not detected{there}."
    found = " and ".join(f"{change.kind[:-1]} at round {change.round:,}" for change in changes)
    if settings.placebo or not true:
        return f"This is a false alarm: {what} seemed to {found}."
    truth = " and ".join(f"{change.round:,}" for change in true)
    return f"{narration.setting(settings)} sees {what} {found}. The truth is {truth}."
