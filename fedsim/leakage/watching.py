"""Plays a game while the adversary scores what it sees."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError
from fedsim.core.streams import Stream
from fedsim.jobs.job import Job
from fedsim.leakage.attacks.adversary import Adversary
from fedsim.leakage.attacks.knowledge import Auxiliary
from fedsim.leakage.attacks.observation import Observer
from fedsim.leakage.attacks.steering import Ascent, PropertyHead
from fedsim.leakage.games.membership import MembershipGame
from fedsim.leakage.games.scheduled import ScheduledGame
from fedsim.leakage.games.twins import TwinGame
from fedsim.leakage.outcome import Outcome
from fedsim.leakage.population import Population
from fedsim.leakage.settings import WatchSettings
from fedsim.leakage.sources.simulation import train
from fedsim.models.seeding import repeatably


@dataclass(frozen=True)
class Watched:
    outcome: Outcome
    scores: dict[str, Floats]
    """By method."""
    unfit: dict[str, str]
    """Why each other method gave none."""


def play(
    job: Job[WatchSettings],
    population: Population,
    game: TwinGame | ScheduledGame | MembershipGame,
    module: nn.Module,
    alpha: float = 0,
    usual_methods: Sequence[str] = (),
) -> Watched:
    """With `alpha` above 0, the adversary also steers the model.

    The `usual_methods` run unless the settings choose built-in ones; by default all do.
    """
    settings, rows = job.settings, game.known.rows
    known = population.features[rows], population.labels[rows], population.holds[rows]
    auxiliary = Auxiliary(*known, game.known.twins, game.known.candidates)
    with repeatably(settings.seed):
        adversary = Adversary(
            settings.secret(),
            Observer(module, auxiliary, game.rules, settings.refresh),
            game.rules,
            Stream.ATTACK.rng(settings.seed),
            chosen=[name.lower() for name in settings.method if ":" not in name] or usual_methods,
            own={name: job.parts[name] for name in settings.method if ":" in name},
        )
        steering = None
        if alpha:
            kind = Ascent if auxiliary.candidates else PropertyHead
            steering = kind(
                module, auxiliary, game.rules, alpha, Stream.STEERING.rng(settings.seed)
            )
        outcome = train(job, population, game, module, adversary=adversary, steering=steering)
        if not outcome.scored_rounds:
            raise InputError(
                "No scored round held the victim's update. Raise --rounds or --clients-per-round, "
                "or lower --dropout."
            )
        return Watched(outcome, adversary.scores(), adversary.unfit)
