"""What every class of a release must meet."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from fedsim.core.arrays import Bools, Floats
from fedsim.tabular.classes import Classes
from fedsim.tabular.epsilon import DirichletAdversary

Diversity: TypeAlias = Literal["distinct", "entropy", "recursive"]

# So that a class exactly at a limit passes, whatever the rounding.
_SLACK = 1e-9


@dataclass(frozen=True)
class LDiversity:
    least: float
    kind: Diversity = "distinct"
    c: float = 1.0

    def met(self, classes: Classes) -> Bools:
        if self.kind == "recursive":
            return classes.recursive_c(int(self.least)) < self.c
        found = classes.entropy_l() if self.kind == "entropy" else classes.distinct
        return found >= self.least - _SLACK

    def __str__(self) -> str:
        figures = f"({self.c:g}, {self.least:g})" if self.kind == "recursive" else f"{self.least:g}"
        return f"{self.kind} {figures}-diversity"


@dataclass(frozen=True)
class TCloseness:
    most: float
    overall: Floats
    ordered: bool = False

    def met(self, classes: Classes) -> Bools:
        distance = classes.ordered_distance if self.ordered else classes.equal_distance
        return distance(self.overall) <= self.most + _SLACK

    def __str__(self) -> str:
        return f"{self.most:g}-closeness"


@dataclass(frozen=True)
class EpsilonPrivacy:
    epsilon: float
    adversary: DirichletAdversary

    def met(self, classes: Classes) -> Bools:
        return self.adversary.smallest_epsilon(classes) <= self.epsilon + _SLACK

    def __str__(self) -> str:
        return f"{self.epsilon:g}-privacy"


Criterion: TypeAlias = LDiversity | TCloseness | EpsilonPrivacy


@dataclass(frozen=True)
class Criteria:
    k: int = 1
    others: tuple[Criterion, ...] = ()

    def met(self, classes: Classes) -> Bools:
        passed = classes.sizes >= self.k
        for criterion in self.others:
            passed &= criterion.met(classes)
        return np.asarray(passed)

    def __str__(self) -> str:
        named = [f"{self.k}-anonymity"] if self.k > 1 or not self.others else []
        return " and ".join([*named, *map(str, self.others)])
