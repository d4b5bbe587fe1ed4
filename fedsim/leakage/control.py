"""The positive control of a run: the same audit, of the victim's bare update, with a sure leak."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from fedsim.core.errors import InputError
from fedsim.evidence.control import NOT_RUN, Assurance, Control
from fedsim.jobs.job import Job
from fedsim.leakage import blindness
from fedsim.leakage.audit import GameOutcome, SavedAs, run_game
from fedsim.leakage.building import thread_count
from fedsim.leakage.games.membership import MembershipGame
from fedsim.leakage.games.planted import with_planted_property
from fedsim.leakage.games.scheduled import ScheduledGame
from fedsim.leakage.games.twins import TwinGame
from fedsim.leakage.population import Population
from fedsim.leakage.settings import ScoringSettings
from fedsim.leakage.sources.simulation import Simulation
from fedsim.leakage.sources.source import Source
from fedsim.models.seeding import repeatably

_Settings = TypeVar("_Settings", bound=ScoringSettings)
_Game = TypeVar("_Game", bound=TwinGame | ScheduledGame | MembershipGame)

EASIEST: dict[str, object] = {
    "aggregation": "plain",
    "adversary": "server",
    "strategy": None,
    "mod": (),
    "placebo": False,
    "property_rate": 1.0,
    "engine": "local",
    "ray_address": None,
}
# These nearly always find the planted leak, and then the slower ones need not run.
_QUICK_METHODS = ("likelihood", "batch-norm", "tokens", "cosine")


@dataclass(frozen=True)
class Audited(Generic[_Settings]):
    """An audit that found no leak."""

    job: Job[_Settings]
    population: Population
    source: Source
    outcome: GameOutcome
    enough_trials: bool
    games: int = 1
    """How many have been played, for the progress bar."""


def assure(
    audited: Audited[_Settings],
    deal: Callable[[Population, _Settings], _Game],
    judge: Callable[[_Game, GameOutcome], Control],
) -> Assurance:
    """Plays the game that `deal` makes until `judge` finds its leak, or nothing is left to try."""
    settings, population = audited.job.settings, audited.population
    if settings.secret() == "property":
        population = with_planted_property(population, settings.seed)
    threads = thread_count(audited.job, audited.source.task, population)
    control, weights, failure = NOT_RUN, None, None
    for at, easier in enumerate(_attempts(settings, audited.outcome)):
        job = replace(audited.job, settings=easier).part(audited.games + at, audited.games + at + 1)
        saved_as = SavedAs(settings, audited.source.fingerprint(), _name(easier))
        try:
            game = deal(population, easier)
            with repeatably(settings.seed, threads=threads):
                source = Simulation(job, population, audited.source.task, game.rules)
                outcome = run_game(job, source, game, game.known.of(population), saved_as=saved_as)
            scores = {name: each for name, each in outcome.scores.items() if name in easier.method}
            control = judge(game, replace(outcome, scores=scores)) if scores else control
        except InputError as error:  # The audit itself is done, and its result must not be lost.
            failure = failure or str(error)
            continue
        if not easier.defence:
            weights = outcome.training.weights
        if control.passed:
            break
    causes = blindness.causes(
        settings,
        audited.population,
        audited.source,
        audited.outcome,
        enough_trials=audited.enough_trials,
        undefended_weights=weights,
    )
    if control == NOT_RUN and (failure or not causes):
        failure = failure or "No attack fits it. Choose another --method."
        causes.append(f"The positive control, which has no defence, could not be run. {failure}")
    elif not control.passed and not causes:
        causes.append(blindness.missed_control(settings, control, audited.outcome))
    return Assurance(control, causes)


def _attempts(settings: _Settings, outcome: GameOutcome) -> Iterator[_Settings]:
    for defence in _defences(settings):
        for methods in _stages(blindness.telling_methods(settings, outcome)):
            yield settings.model_copy(update=EASIEST | {"defence": defence, "method": methods})


def _defences(settings: ScoringSettings) -> Iterator[tuple[str, ...]]:
    """None; and then the run's clipping without its noise, since the learning rate may need it."""
    yield ()
    defences = settings.defences()
    clipping = {"dp": defences.dp, "dp-sgd": defences.dp_sgd}
    if noiseless := [f"{kind}:noise=0,clip={dp.clip}" for kind, dp in clipping.items() if dp]:
        yield tuple(noiseless)


def _stages(methods: Sequence[str]) -> Iterator[tuple[str, ...]]:
    quick = tuple(name for name in methods if name in _QUICK_METHODS)
    if quick:
        yield quick
    if len(methods) > len(quick):
        yield tuple(methods)


def _name(easier: ScoringSettings) -> str:
    """Of its game in a checkpoint."""
    clipped = "clipped " if easier.defence else ""
    return f"{clipped}control with {', '.join(easier.method)}"
