"""What an attack looks like from outside."""

from typing import ClassVar, Protocol

import numpy as np

from fedsim.core.arrays import Floats
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.observation import Observation, Observer


class Method(Protocol):
    """Either call raises NotImplementedError, with the reason, if the model does not suit it."""

    SAVED: ClassVar[tuple[str, ...]]
    """The attributes that a checkpoint keeps. It is taken before an observation of age 0."""

    def see(self, observation: Observation) -> None:
        """Take in one round. Whatever is kept must be small: there may be a million."""

    def scores(self) -> Floats:
        """One per trial, higher if the property or the candidate was there."""


class MethodFactory(Protocol):
    """One for an uncommon kind of layer may also have `runs_by_default(observer)`."""

    def __call__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> Method: ...
