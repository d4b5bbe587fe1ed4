"""Deals the game once the victim's rows are known, with its control and its other sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedsim.core.arrays import Bools, Ints
from fedsim.core.streams import Stream
from fedsim.data.twins import match_twins
from fedsim.federation.apps.discovery import TrainingData
from fedsim.leakage.apps.games import MIN_TWINS, Membership, Property
from fedsim.leakage.apps.holders import Holders
from fedsim.leakage.apps.settings import AppSettings
from fedsim.leakage.games.planted import given_to_the_highest, probe_scores

# Without autograd, each known row costs a call of the app's train function.
_CANDIDATES, _CANDIDATES_WITHOUT_AUTOGRAD = 1_000, 200
_AUXILIARY, _AUXILIARY_WITHOUT_AUTOGRAD = 512, 64
_FEWEST_MEMBERS, _CONTROL_MEMBERS = 8, (16, 64)
_SIZE_STEPS = (1, 4, 16)


@dataclass(frozen=True)
class Deal:
    game: Membership | Property
    replays: list[Membership] | list[Property]
    """Games on the victim's bare update, outside the real run. The first is the control."""
    candidates: Ints
    auxiliary: Ints
    """Rows of the adversary's own client."""
    labels_match: bool = True


def membership(victim: TrainingData, adversary: TrainingData, settings: AppSettings) -> Deal:
    rng = Stream.SCHEDULE.rng(settings.seed)
    usual = _CANDIDATES if victim.backward_passes else _CANDIDATES_WITHOUT_AUTOGRAD
    game = Membership.deal(
        victim.rows,
        settings.candidates or usual,
        rng,
        keeps_the_rest=settings.candidates is None,
        placebo=settings.placebo and settings.attack == "membership",
    )
    two_batches = int(np.clip(2 * victim.batch_size, *_CONTROL_MEMBERS))
    smallest = min(two_batches, max(_FEWEST_MEMBERS, len(game.candidates) // 4))
    sizes = sorted({min(smallest * step, len(game.held)) for step in _SIZE_STEPS})
    replays = [game.with_a_victim_of(size, victim.rows, rng) for size in sizes]
    auxiliary = rng.permutation(adversary.rows)[: _auxiliary_rows(victim, settings)]
    return Deal(game, replays, game.candidates, auxiliary)


def property_(
    victim: TrainingData,
    adversary: TrainingData,
    settings: AppSettings,
    secret: Callable[[Any], object] | str,
) -> Deal:
    rng = Stream.SCHEDULE.rng(settings.seed)
    of_victim, of_adversary = (Holders.among(each, secret, rng) for each in (victim, adversary))
    both = of_victim.joined(of_adversary)
    victims, adversarys = np.split(np.arange(len(both.rows)), [len(of_victim.rows)])
    classes, holds = both.classes(), both.holds
    if settings.placebo:
        holds = np.concatenate([rng.permutation(holds[party]) for party in (victims, adversarys)])
    if len(match_twins(victims, classes, holds, rng)) < MIN_TWINS:
        classes = np.zeros_like(classes)
    pairs = _auxiliary_rows(victim, settings) // 2
    known = match_twins(adversarys, classes, holds, rng)[:pairs].ravel()

    def game(holds: Bools) -> Property:
        known_twins = match_twins(np.arange(len(known)), classes[known], holds[known], rng)
        return Property.deal(both.rows[match_twins(victims, classes, holds, rng)], known_twins, rng)

    real, scores = game(holds), probe_scores(both.ranks(), holds, classes)
    planted = given_to_the_highest(scores, holds, classes, (victims, known), rng)
    return Deal(real, [game(planted)], np.empty(0, int), both.rows[known], bool(classes.any()))


def _auxiliary_rows(victim: TrainingData, settings: AppSettings) -> int:
    usual = _AUXILIARY if victim.backward_passes else _AUXILIARY_WITHOUT_AUTOGRAD
    return settings.auxiliary_rows or usual
