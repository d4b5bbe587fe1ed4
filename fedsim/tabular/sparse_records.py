"""Finds a person among sparse records, such as ratings, from a few roughly known items."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logsumexp

from fedsim.core.arrays import Floats, Ints
from fedsim.tabular.classes import tally

_RATING_SCALE, _DAY_SCALE, _ECCENTRICITY = 1.5, 30.0, 1.5
_LEAST_WRONG = 0.02
_MIN_LOG_ODDS = math.log(9)


@dataclass(frozen=True)
class Ratings:
    """One entry per rating. `stars` and `days` are NaN where they are not known."""

    user: Ints
    item: Ints
    stars: Floats
    days: Floats

    def __getitem__(self, chosen: Ints) -> "Ratings":
        return Ratings(self.user[chosen], self.item[chosen], self.stars[chosen], self.days[chosen])


@dataclass(frozen=True)
class ErrorBounds:
    """How far off the adversary believes its known ratings and dates may be."""

    stars: float
    days: float
    wrong: float
    """The share of the known items that the person never rated."""


@dataclass(frozen=True)
class RatingsRelease:
    ratings: Ratings
    """In order of item."""
    starts: Ints
    sizes: Ints
    """How many ratings each user has."""
    absent: int | None = None
    """A user to leave out, as if the release never held them."""

    @classmethod
    def of(cls, ratings: Ratings) -> Self:
        by_item = ratings[np.argsort(ratings.item, kind="stable")]
        return cls(by_item, np.append(0, np.cumsum(tally(ratings.item))), tally(ratings.user))

    @cached_property
    def users(self) -> int:
        return len(self.sizes) - (self.absent is not None)

    def of_item(self, item: int) -> Ratings:
        """An item of −1 is one that no one in the release rated."""
        rows = np.arange(self.starts[item], self.starts[item + 1]) if item >= 0 else np.arange(0)
        return self.ratings[rows[self.ratings.user[rows] != self.absent]]


@dataclass(frozen=True)
class UserGuess:
    user: int
    score: float
    named: bool
    """Whether the score is high enough for the attack to name this user."""


def scoreboard(release: RatingsRelease, known: Ratings, errors: ErrorBounds) -> UserGuess:
    """Narayanan and Shmatikov (2008). The score is the best user's lead, in standard deviations."""
    scores = np.zeros(len(release.sizes))
    for item, stars, day in zip(known.item, known.stars, known.days, strict=True):
        rated = release.of_item(item)
        gaps = np.abs([(rated.stars - stars) / _RATING_SCALE, (rated.days - day) / _DAY_SCALE])
        alike = np.where(np.isnan(gaps).all(axis=0), 1, np.nansum(np.exp(-gaps), axis=0))
        scores[rated.user] += alike / math.log(max(len(rated.user), 2))
    second, best = np.partition(scores, -2)[-2:]
    spread = scores.std() if release.absent is None else np.delete(scores, release.absent).std()
    lead = float((best - second) / spread) if best > second else 0.0
    return UserGuess(int(scores.argmax()), lead, lead >= _ECCENTRICITY)


def likelihood(release: RatingsRelease, known: Ratings, errors: ErrorBounds) -> UserGuess:
    """Bayes' rule, with even odds that the person is in the release. The score is the log odds.

    A known item is one of the person's own, picked at random, or a mistake. So an item that a user
    lacks counts against them, and one that they have counts for less the more they rated.
    """
    wrong = max(errors.wrong, _LEAST_WRONG)
    ratios = np.full(len(release.sizes), len(known.item) * math.log(wrong))
    for item, stars, day in zip(known.item, known.stars, known.days, strict=True):
        rated = release.of_item(item)
        fit = _agreement(rated.stars - stars, errors.stars)
        fit *= _agreement(rated.days - day, errors.days)
        chance = fit / release.sizes[rated.user]
        # One more person of average size, so that a lone poor fit does not look like a good one.
        stranger = (chance.sum() + len(release.sizes) / len(release.ratings.user)) / release.users
        ratios[rated.user] += np.log1p((1 - wrong) / wrong * chance / stranger)
    if release.absent is not None:
        ratios[release.absent] = -np.inf
    best = int(ratios.argmax())
    rivals = np.append(np.delete(ratios, best), math.log(release.users))
    odds = float(ratios[best] - logsumexp(rivals))
    return UserGuess(best, odds, odds >= _MIN_LOG_ODDS)


def _agreement(gap: Floats, error: float) -> Floats:
    """1 within the stated error or where nothing is known, and falling quickly beyond it."""
    return np.asarray(np.exp(-np.nan_to_num(np.abs(gap) - error).clip(0) / (error / 4 + 0.25)))


METHODS = {"likelihood": likelihood, "scoreboard": scoreboard}


def attributes_needed(records: int, epsilon: float, delta: float) -> float:
    """Narayanan and Shmatikov's bound: with so many known attributes, the best match is
    (1 − ε − δ)-similar to the person with a chance of 1 − ε.

    >>> round(attributes_needed(480_189, 0.1, 0.1), 2)
    146.02
    """
    return (math.log(records) - math.log(epsilon)) / -math.log1p(-delta)
