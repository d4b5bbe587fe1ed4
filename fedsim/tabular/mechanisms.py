"""The defences of a released statistic: rounding, noise, subsampling, and a privacy budget."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.core.errors import InputError, suggestion
from fedsim.defences import discrete_laplace

KINDS = ("none", "round", "gaussian", "sample", "dp")
_LARGEST = 1e9


@dataclass(frozen=True)
class Mechanism:
    """The adversary knows the mechanism, but not its random draws."""

    kind: str = "none"
    amount: float = 0.0
    """The step, the deviation, the rows sampled, or the whole budget ε."""
    query_epsilon: float = 0.0

    @classmethod
    def parse(cls, spec: str, kinds: tuple[str, ...] = KINDS) -> Self:
        kind, _, text = (part.strip() for part in spec.lower().partition(":"))
        if kind not in kinds:
            raise InputError(f'There is no defence "{kind}" here. {suggestion(kind, kinds)}')
        if kind == "none":
            return cls()
        try:
            amount = float(text)
        except ValueError:
            amount = math.nan
        if kind in ("round", "gaussian") and amount == 0:
            return cls()
        if not 1 / _LARGEST <= amount <= _LARGEST or (kind == "sample" and amount % 1):
            number = "whole number" if kind == "sample" else "number"
            raise InputError(f'The defence "{spec}" needs a positive {number}, as in {kind}:5.')
        return cls(kind, amount)

    def __str__(self) -> str:
        return self.kind if self.kind == "none" else f"{self.kind}:{self.amount:g}"

    @property
    def variance(self) -> float:
        """The variance of the rounding or the noise. Sampling error is not included."""
        if self.kind == "dp":
            return discrete_laplace.deviation(1 / self.query_epsilon) ** 2
        return self.amount**2 * {"round": 1 / 12, "gaussian": 1}.get(self.kind, 0)

    def rows_used(self, rows: int) -> int:
        """How many of the rows the figures come from."""
        if self.kind == "sample" and self.amount > rows:
            raise InputError(f"{self} asks for more than the {rows:,} rows. Sample fewer.")
        return int(self.amount) if self.kind == "sample" else rows

    def affordable_queries(self, queries: int) -> int:
        """How many counts are given before the budget is spent."""
        affordable = self.amount / self.query_epsilon + 1e-9 if self.kind == "dp" else queries
        return min(queries, int(affordable))

    def perturb(self, exact: Floats, rng: np.random.Generator) -> Floats:
        if self.kind == "round":
            return np.asarray(np.round(exact / self.amount) * self.amount)
        if self.kind == "gaussian":
            return exact + rng.normal(0, self.amount, exact.shape)
        if self.kind == "dp":
            return exact + discrete_laplace.share(1 / self.query_epsilon, 1, exact.shape, rng)
        return exact

    def counts(self, queries: Floats, cell: Ints, bits: Bools, rng: np.random.Generator) -> Floats:
        """Answers counting queries. They share one sample, so its error cannot be averaged out."""
        used = self.rows_used(len(bits))
        sampled = rng.permutation(len(bits)) < used
        exact = queries @ np.bincount(cell, bits & sampled)
        return self.perturb(exact * (len(bits) / used), rng)
