"""The property game: a secret, fair coin decides whether the victim's batch has the property.

The victim's rows are matched into twins with equal labels, one with the property and one without.
A round first draws twins, and only then does its coin pick a side. The twins are kept in disjoint
folds, and a round draws from one fold. If the property makes no difference to a row, exchanging
the two sides of a fold and turning over its coins gives the very same training run. That symmetry
makes the test in `evidence` exact, however often rows are reused and however rounds depend on
each other.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedsim.core.arrays import Bools, Ints
from fedsim.core.errors import InputError
from fedsim.core.streams import Stream
from fedsim.data import partition
from fedsim.data.twins import match_twins
from fedsim.evidence.folds import Folds
from fedsim.leakage.games.game import (
    Game,
    KnownRows,
    check_both_kinds,
    check_twins,
    epoch_rows,
    public_rules,
)
from fedsim.leakage.population import VICTIM, Population, usual_rows
from fedsim.leakage.settings import RunSettings

# With 12 folds p can fall to 1 in 4,096, enough for a verdict over several attacks.
MIN_FOLDS = 12
# Beyond this, more folds add little power and cut runs of dependent rounds shorter.
_MAX_FOLDS = 32


@dataclass(frozen=True)
class TwinGame(Game):
    settings: RunSettings
    known: KnownRows
    twins: list[Ints]
    """One array of shape (pairs, 2) per fold."""
    coins: Bools
    """One per round."""
    rounds_per_turn: int
    """How many rounds in a row draw from one fold."""

    @classmethod
    def deal(cls, population: Population, settings: RunSettings) -> Self:
        rng = Stream.SCHEDULE.rng(settings.seed)
        twins = match_twins(population.clients[VICTIM], population.labels, population.holds, rng)
        pairs = len(match_twins(population.auxiliary, population.labels, population.holds, rng))
        check_twins(len(twins), MIN_FOLDS, pairs, settings)
        known = auxiliary_twins(population, settings.seed)
        # If the victim's batch has to shrink, so do the others, and it keeps its share of the sum.
        batch = min(settings.batch_size, len(twins) // MIN_FOLDS)
        scored = settings.rounds - settings.unscored_rounds()
        # In an epoch the victim passes over one side of a fold, as another client over its rows.
        usual = max(batch, usual_rows(population.clients))
        count = len(twins) // (usual if settings.local_epochs else batch * settings.local_steps)
        count = min(scored, int(np.clip(count, MIN_FOLDS, _MAX_FOLDS)))
        if population.people is None:
            folds = np.array_split(twins, count)
        else:
            folds = _folds_of_people(population, count, batch, rng)
        smallest = min(map(len, folds))
        batch = min(batch, smallest)
        epoch = epoch_rows(smallest, batch, population.clients)
        rules = public_rules(settings, batch, epoch, population)
        rounds_per_turn = max(1, min(smallest // rules.distinct_rows, scored // len(folds)))
        coins = rng.random(settings.rounds) < 0.5
        return cls(settings, rules, population.clients, known, folds, coins, rounds_per_turn)

    @property
    def victim_rows(self) -> int:
        return 2 * sum(map(len, self.twins))

    def trials(self, numbers: Ints) -> tuple[Bools, Folds]:
        """The truth and the folds of the rounds that were scored."""
        truth = self.coins[numbers - 1]
        of_round = [self._place(number)[0] for number in numbers.tolist()]
        used, folds = np.unique(of_round, return_inverse=True)
        check_both_kinds(truth, self.rules, enough=len(used) >= 2)
        distinct = 2 * sum(len(self.twins[fold]) for fold in used) // self.rules.distinct_rows
        return truth, Folds(folds, max(distinct, 2 * len(used)))

    def victim_batches(self, number: int) -> list[Ints]:
        at, turn, visit = self._place(number)
        rng = Stream.BATCHES.rng(self.settings.seed, VICTIM, turn + self.settings.rounds)
        fold = self.twins[at]
        size, epochs = self.rules.batch_size, self.rules.epochs
        steps = self.rules.distinct_rows // size

        def draw(rows: Ints, per_step: int) -> Ints:
            positions = visit * steps * per_step + np.arange(steps * per_step)
            drawn = rng.permutation(rows)[positions % max(1, len(rows))]
            later = [rng.permutation(drawn) for _ in range(epochs - 1)]
            return np.concatenate([drawn, *later]).reshape(self.rules.local_steps, per_step)

        # Rows that only fill a batch up come from twins of their own, which keeps the symmetry.
        decided = self.rules.property_rows
        cut = len(fold) * decided // size
        chosen = draw(fold[:cut, int(self.coins[number - 1])], decided)
        return list(np.hstack([chosen, draw(fold[cut:, 0], size - decided)]))

    def _place(self, number: int) -> tuple[int, int, int]:
        """A round's fold, which turn of any fold it is in, and how far into that turn."""
        # Turns count from the first scored round, so the warm-up's are negative.
        turn, visit = divmod(number - 1 - self.settings.unscored_rounds(), self.rounds_per_turn)
        return turn % len(self.twins), turn, visit


def auxiliary_twins(population: Population, seed: int) -> KnownRows:
    rows, rng = population.auxiliary, Stream.ATTACK.rng(seed)
    labels, holds = population.labels[rows], population.holds[rows]
    return KnownRows(rows, match_twins(np.arange(len(rows)), labels, holds, rng))


def _folds_of_people(
    population: Population, most: int, batch: int, rng: np.random.Generator
) -> list[Ints]:
    """A person's rows stay in one fold. Takes the most folds that still fill a batch each."""
    assert population.people is not None
    rows = population.clients[VICTIM]
    people, labels, holds = population.people[rows], population.labels, population.holds
    rare = holds[rows] == (holds[rows].mean() < 0.5)
    for count in range(most, min(most, MIN_FOLDS) - 1, -1):
        owners = partition.spread(people, rare, count)
        folds = [match_twins(rows[owners == fold], labels, holds, rng) for fold in range(count)]
        if (smallest := min(map(len, folds))) >= batch:
            break
    if smallest == 0:
        raise InputError(
            f"The victim has too few people with and without the property to fill {MIN_FOLDS} "
            "folds of label-matched rows. Bring more people, or drop --group."
        )
    return folds
