"""Games in which a schedule, not a coin, says when the victim's batches have the property."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedsim.core.arrays import Bools, Ints
from fedsim.core.streams import Stream
from fedsim.data.twins import match_twins
from fedsim.leakage.games.game import (
    Game,
    KnownRows,
    check_both_kinds,
    check_twins,
    epoch_rows,
    public_rules,
)
from fedsim.leakage.games.twins import auxiliary_twins
from fedsim.leakage.population import VICTIM, Population
from fedsim.leakage.settings import RunSettings, ScoringSettings, TimingSettings

PAPER_PERIOD = 5
_MIN_ROWS = 8


@dataclass(frozen=True)
class ScheduledGame(Game):
    settings: ScoringSettings
    known: KnownRows
    pools: tuple[Ints, Ints]
    """The victim's rows without and with the property. Each batch is drawn from them afresh."""
    schedule: Bools
    """One per round."""

    @classmethod
    def as_in_the_paper(cls, population: Population, settings: RunSettings) -> Self:
        """As the code of Melis et al. plays it, with the flaws that the twin game removes.

        Labels are not matched, and the victim has all training rows with the property and as many
        without. The adversary also has the test rows.
        """
        rng, holds = Stream.SCHEDULE.rng(settings.seed), population.holds
        unmatched = np.zeros(len(holds), int)
        held = np.concatenate([population.clients[VICTIM], population.discarded])
        twins = match_twins(held, unmatched, holds, rng)
        rows = np.concatenate([population.auxiliary, population.test])
        known = KnownRows(rows, match_twins(np.arange(len(rows)), unmatched, holds[rows], rng))
        pools = twins[:, 0], rng.permutation(held[holds[held]])
        schedule = np.arange(settings.rounds) % PAPER_PERIOD == 0
        return cls._of(population, settings, known, pools, schedule)

    @classmethod
    def with_changes(cls, population: Population, settings: TimingSettings) -> Self:
        """The pools have the same labels, so only the property changes."""
        rng = Stream.SCHEDULE.rng(settings.seed)
        twins = match_twins(population.clients[VICTIM], population.labels, population.holds, rng)
        never, numbers = settings.rounds + 1, np.arange(1, settings.rounds + 1)
        start = settings.appears or settings.joins or (1 if settings.disappears else never)
        schedule = (start <= numbers) & (numbers < (settings.disappears or never))
        pools = twins[:, 0], twins[:, 1]
        return cls._of(
            population, settings, auxiliary_twins(population, settings.seed), pools, schedule
        )

    @classmethod
    def _of(
        cls,
        population: Population,
        settings: ScoringSettings,
        known: KnownRows,
        pools: tuple[Ints, Ints],
        schedule: Bools,
    ) -> Self:
        smaller = min(map(len, pools))
        check_twins(smaller, _MIN_ROWS, len(known.twins), settings)
        batch = min(settings.batch_size, smaller)
        epoch = epoch_rows(smaller, batch, population.clients)
        rules = public_rules(settings, batch, epoch, population)
        return cls(settings, rules, population.clients, known, pools, schedule)

    @property
    def victim_rows(self) -> int:
        return sum(map(len, self.pools))

    def trials(self, numbers: Ints) -> tuple[Bools, None]:
        check_both_kinds(truth := self.schedule[numbers - 1], self.rules)
        return truth, None

    def victim_batches(self, number: int) -> list[Ints]:
        without, with_property = (self._drawn(pool, number) for pool in self.pools)
        count = self.rules.property_rows if self.schedule[number - 1] else 0
        pairs = zip(with_property, without, strict=True)
        return [np.concatenate([first[:count], rest[count:]]) for first, rest in pairs]

    def _drawn(self, pool: Ints, number: int) -> list[Ints]:
        if not self.rules.epochs:
            return self._random_batches(pool, VICTIM, number)
        rng = Stream.BATCHES.rng(self.settings.seed, VICTIM, number)
        return self._in_epochs(rng.choice(pool, self.rules.victim_rows, replace=False), rng)
