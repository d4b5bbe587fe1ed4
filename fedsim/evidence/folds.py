"""Groups of trials that depend on each other."""

from dataclasses import dataclass

from fedsim.core.arrays import Ints


@dataclass(frozen=True)
class Folds:
    """Trials whose truth is a fair coin, grouped so that those that share data share a fold.

    Without a leak, flipping every coin of one fold must leave the scores as likely as before.
    """

    of_trial: Ints
    """The fold of each trial, numbered from 0 without gaps."""
    distinct_trials: int
    """How many trials the data could fill without using anything twice."""

    @property
    def count(self) -> int:
        return int(self.of_trial.max()) + 1
