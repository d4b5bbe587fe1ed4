"""The rows that an adversary has."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.federation.view import Rules


@dataclass(frozen=True)
class Auxiliary:
    """The adversary's own rows, and any that it is asked about.

    `twins` (pairs, 2) match rows without and with the property.
    """

    features: Floats
    labels: Ints
    holds: Bools
    twins: Ints
    candidates: int = 0
    """The first this many rows are those whose membership is in question."""
    strata: Ints | None = None
    """What twins are matched on, if the `labels`, which the loss gets, are not classes."""

    def like_bystanders(self, rules: Rules) -> Ints:
        """The rows that a client other than the victim could hold."""
        return np.flatnonzero(~self.holds | rules.others_hold_property)

    def at_most(self, count: int) -> Self:
        """The candidates and up to `count` other rows, twins first."""
        rows = np.concatenate(
            [np.arange(self.candidates), self.twins.ravel(), np.arange(len(self.labels))]
        )
        rows = rows[np.sort(np.unique(rows, return_index=True)[1])][: self.candidates + count]
        pairs = min(len(self.twins), count // 2)
        twins = self.candidates + np.arange(2 * pairs).reshape(pairs, 2)
        kept = self.features[rows], self.labels[rows], self.holds[rows]
        strata = None if self.strata is None else self.strata[rows]
        return type(self)(*kept, twins, self.candidates, strata)
