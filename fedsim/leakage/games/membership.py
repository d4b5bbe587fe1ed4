"""The membership game: a secret, fair coin for each candidate row puts it in the victim's data.

Members and non-members are therefore alike in everything but that, and the coins are independent.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedsim.core.arrays import Bools, Ints
from fedsim.core.errors import InputError
from fedsim.core.streams import Stream
from fedsim.leakage.games.game import Game, KnownRows, public_rules
from fedsim.leakage.population import VICTIM, Population
from fedsim.leakage.settings import RunSettings

_MIN_CANDIDATES = 20
# Fewer members than these could not prove a leak.
_MIN_CONTROL_MEMBERS = 16
# The adversary's own rows only say what gradients usually look like.
_AUXILIARY_ROWS = 1_024


@dataclass(frozen=True)
class MembershipGame(Game):
    settings: RunSettings
    known: KnownRows
    coins: Bools
    """One per candidate."""
    members: Ints
    """All that the victim trains on."""

    @classmethod
    def deal(cls, population: Population, settings: RunSettings) -> Self:
        rng = Stream.SCHEDULE.rng(settings.seed)
        rows = rng.permutation(population.clients[VICTIM])
        if population.people is not None:
            # Another row of the same person would be half a member.
            rows = rng.permutation(rows[np.unique(population.people[rows], return_index=True)[1]])
        rows = rows[: settings.candidates]
        coins = held = rng.random(len(rows)) < 0.5
        if settings.placebo:
            held = Stream.PLACEBO.rng(settings.seed).random(len(rows)) < 0.5
        if len(rows) < _MIN_CANDIDATES or len(set(coins)) < 2 or not held.any():
            what = "people" if settings.group else "rows"
            raise InputError(
                f"The victim has {len(rows)} {what}, too few to split into members and "
                f"non-members. Bring enough for {_MIN_CANDIDATES} or more."
            )
        # Noise is fitted to the victim's steps and weight, which must then not follow the coins.
        members = len(rows) // 2 if settings.defences().noisy else int(held.sum())
        batch = min(settings.batch_size, len(rows) // 2)
        rules = public_rules(settings, batch, members, population)
        given = np.concatenate([rows, population.auxiliary[:_AUXILIARY_ROWS]])
        known = KnownRows(given, np.empty((0, 2), int), candidates=len(rows))
        return cls(settings, rules, population.clients, known, coins, rows[held])

    def with_few_members(self) -> Self:
        """For the positive control: the same candidates, of which the victim holds two batches."""
        count = max(2 * self.rules.batch_size, _MIN_CONTROL_MEMBERS)
        coins = self.coins & (self.coins.cumsum() <= count)
        rules = replace(self.rules, member_share=min(0.5, count / len(coins)))
        if rules.epochs:
            rows = min(count, rules.victim_rows)
            steps = rules.epochs * math.ceil(rows / rules.batch_size)
            rules = replace(rules, victim_rows=rows, local_steps=steps)
        return replace(self, rules=rules, coins=coins, members=self.known.rows[: len(coins)][coins])

    @property
    def victim_rows(self) -> int:
        return len(self.members)

    @property
    def sample_rate(self) -> float:
        """Under DP-SGD, the chance that a step takes a row. It must not depend on the coins."""
        return self.rules.batch_size / (len(self.coins) * self.rules.member_share)

    def trials(self, numbers: Ints) -> tuple[Bools, None]:
        return self.coins, None

    def victim_batches(self, number: int) -> list[Ints]:
        if self.rules.epochs and not self.rules.defences.dp_sgd:
            return self._random_batches(self.members, VICTIM, number)
        steps = range((number - 1) * self.rules.local_steps, number * self.rules.local_steps)
        return list(map(self._sampled if self.rules.defences.dp_sgd else self._in_turn, steps))

    def _sampled(self, step: int) -> Ints:
        rng = Stream.BATCHES.rng(self.settings.seed, VICTIM, step)
        return self.members[rng.random(len(self.members)) < self.sample_rate]

    def _in_turn(self, step: int) -> Ints:
        """Each epoch goes through all members in a new order. Its last batch wraps around."""
        size = min(self.rules.batch_size, len(self.members))
        epoch, at = divmod(step, -(-len(self.members) // size))
        order = Stream.BATCHES.rng(self.settings.seed, VICTIM, epoch).permutation(self.members)
        return order.take(np.arange(at * size, (at + 1) * size), mode="wrap")
