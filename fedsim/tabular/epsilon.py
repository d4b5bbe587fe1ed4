"""ε-privacy against adversaries with a Dirichlet prior (Machanavajjhala, Gehrke and Götz 2009).

With p_in and p_out the belief that a person has a value, when the release has and lacks their
row, it asks for p_in / p_out ≤ ε and (1 − p_out) / (1 − p_in) ≤ ε. So this ε is a ratio, at least
1, and not the exponent of differential privacy.
"""

import math
from dataclasses import dataclass

import numpy as np

from fedsim.core.arrays import Floats, Ints
from fedsim.tabular.classes import Classes


@dataclass(frozen=True)
class DirichletAdversary:
    """Class I has a shape and a finite stubbornness, II no shape, III an infinite stubbornness."""

    shape: Floats | None
    """The prior share of each sensitive value. None stands for the worst shape."""
    stubbornness: float
    """How many rows of outside data the prior is worth."""
    known_rows: int = 0

    @property
    def class_name(self) -> str:
        if self.shape is None:
            return "II"
        return "III" if math.isinf(self.stubbornness) else "I"

    def smallest_epsilon(self, classes: Classes) -> Floats:
        """The smallest ε that each class meets."""
        return classes.highest(self.ratios(classes), empty=1.0)

    def ratios(self, classes: Classes) -> Floats:
        """The ε of each value in each class, if all the known rows have other values."""
        unknown = classes.known[classes.owner] - self.known_rows
        certain = classes.count >= unknown
        unknown = np.where(certain, classes.count + 1, unknown)
        inside = classes.count / unknown
        other_rows = unknown - 1 + self.known_rows
        outside = self._belief_without_row(classes.value, classes.count - 1, other_rows)
        with np.errstate(divide="ignore"):
            ratio = np.maximum(inside / outside, (1 - outside) / (1 - inside))
        return np.where(certain, np.inf, ratio)

    def beliefs(self, counts: Ints, value: int) -> tuple[Floats, Floats]:
        """p_in and p_out of each value, for a person with `value` in a class with these counts."""
        values = np.arange(len(counts))
        others = counts - (values == value)
        return counts / counts.sum(), self._belief_without_row(values, others, others.sum())

    def _belief_without_row(self, values: Ints, matching: Ints, rows: Floats | float) -> Floats:
        if self.shape is None:
            # A prior counts each value at least once, and fewer is always worse.
            return np.asarray((matching + 1) / (rows + self.stubbornness))
        if math.isinf(self.stubbornness):
            return self.shape[values]
        weight = self.stubbornness * self.shape[values]
        return np.asarray((matching + weight) / (rows + self.stubbornness))
