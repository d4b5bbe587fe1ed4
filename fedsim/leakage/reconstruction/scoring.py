"""Compares one round's guesses with the truth, beside a control that saw no update."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.leakage.attacks.reconstruction.problem import Guess, Problem
from fedsim.leakage.reconstruction.likeness import Likeness, Records, joined, named_tokens

Values: TypeAlias = dict[str, Floats]
"""By figure, one value for each of the victim's records."""

_CONTROL_DRAWS = 4


@dataclass(frozen=True)
class Truth:
    records: Records
    """The victim's in this round."""
    labels: Ints | None
    is_trial: Bools
    """A record that was a trial in an earlier round is not one again."""
    unseen: Records
    """Records like them that no one trained on."""
    others: Records | None
    """The rest of what may be in the sum, if that is known."""


@dataclass(frozen=True)
class Scored:
    values: Values
    paired: Records
    """The guess for each of the victim's records. From a bag, those of its tokens that it holds."""
    is_own: Bools
    """Whether the method made that guess. The control's stand in for any that it lacks."""
    nearness: Floats
    """For each trial, as a rank from 0 to 1."""
    whole: Bools
    """For each trial, whether the method rebuilt it whole."""
    certified: int
    certified_wrong: int | None


class RoundScorer:
    """The control guesses as many of the adversary's own records as a method may name."""

    def __init__(
        self, problem: Problem, truth: Truth, likeness: Likeness, rng: np.random.Generator
    ) -> None:
        self._truth, self._likeness, known = truth, likeness, len(problem.features)
        self._count = max(problem.guesses, len(truth.records))
        drawn = [np.resize(rng.permutation(known), self._count) for _ in range(_CONTROL_DRAWS)]
        self._controls = [problem.features[rows] for rows in drawn]
        self._trials = joined([truth.records[truth.is_trial], truth.unseen])
        self.is_member = np.arange(len(self._trials)) < truth.is_trial.sum()
        usual = np.mean([self._nearest(self._trials, each)[1] for each in self._controls], axis=0)
        self._usual = usual + 0.1 * usual.sum() / max(1, len(usual)) + 1e-9
        self.control = self.scored(Guess.uncertified(problem.features[:0]))

    def scored(self, guess: Guess) -> Scored:
        records, own = self._truth.records, guess.records
        if guess.is_bag:
            values = {"tokens": named_tokens(records, own)}
            nearness, never = _ranks(named_tokens(self._trials, own)), np.zeros_like(self.is_member)
            named = np.where(np.isin(records, own), records, 0)
            return Scored(values, named, np.ones(len(records), bool), nearness, never, 0, 0)
        controls = self._controls if len(own) < self._count else self._controls[:1]
        filled = [joined([own, each[len(own) :]]) for each in controls]
        places = [linear_sum_assignment(self._likeness.costs(records, each))[1] for each in filled]
        draws = [self._values(each[at]) for each, at in zip(filled, places, strict=True)]
        distances = self._nearest(self._trials, own)[1]
        # A common record is near some guess by chance, and so is near the control's too.
        relative = distances / self._usual
        return Scored(
            {name: np.mean([each[name] for each in draws], axis=0) for name in draws[0]},
            filled[0][places[0]],
            places[0] < len(own),
            _ranks(-relative) if len(own) else _ranks(distances),
            self._are_among(self._trials, own),
            *self._certified(own[guess.certified]),
        )

    def _values(self, paired: Records) -> Values:
        records = self._truth.records
        exact = self._likeness.same(records, paired).astype(float)
        return {"exact": exact} | self._likeness.figures(records, paired)

    def _certified(self, vouched: Records) -> tuple[int, int | None]:
        """Those that are right about another client's record count in neither figure."""
        right, others = self._are_among(vouched, self._truth.records), self._truth.others
        if others is None:
            return int(right.sum()), 0 if right.all() else None
        wrong = int((~right & ~self._are_among(vouched, others)).sum())
        return int(right.sum()) + wrong, wrong

    def _nearest(self, records: Records, among: Records) -> tuple[Ints, Floats]:
        if not (len(records) and len(among)):
            return np.zeros(len(records), int), np.zeros(len(records))
        distances = self._likeness.distances(records, among)
        return distances.argmin(axis=1), distances.min(axis=1)

    def _are_among(self, records: Records, among: Records) -> Bools:
        if not (len(records) and len(among)):
            return np.zeros(len(records), bool)
        return self._likeness.same(records, among[self._nearest(records, among)[0]])


def _ranks(scores: Floats) -> Floats:
    """So that rounds can be pooled."""
    return np.asarray((rankdata(scores) - 0.5) / max(1, len(scores)))


def shared_labels(counts: Floats, labels: Ints) -> float:
    """The share of the `labels` that counts in these proportions account for."""
    true = np.bincount(labels, minlength=len(counts))[: len(counts)]
    guessed = np.rint(counts * len(labels) / max(counts.sum(), 1e-12))
    return float(np.minimum(true, guessed).sum() / len(labels))
