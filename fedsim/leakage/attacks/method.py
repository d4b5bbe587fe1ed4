"""What a built-in attack has to offer."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from fedsim.core.arrays import Floats, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.observer import Observer


class Method(ABC):
    """`see` or `scores` raises NotImplementedError, with the reason, if the model does not fit."""

    NAME: ClassVar[str]
    READS_OWN_STATISTICS: ClassVar[bool] = False
    STATE_VERSION: ClassVar[int] = 1
    """Goes up when `state_dict` changes. The reader of checkpoints then needs a migration."""

    @abstractmethod
    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None: ...

    @staticmethod
    def runs_by_default(observer: Observer) -> bool:
        return True

    @staticmethod
    def coverage(observer: Observer) -> float:
        """The share of the trained values that it reads."""
        return 1.0

    @abstractmethod
    def see(self, observed: Observed) -> None:
        """Takes in one round. Whatever is kept must be small: there may be a million."""

    @abstractmethod
    def scores(self) -> Floats:
        """One per trial, higher if the property or the candidate was there."""

    @abstractmethod
    def state_dict(self) -> State:
        """It is taken only before a round whose `age` is 0."""

    @abstractmethod
    def load_state_dict(self, state: State) -> None: ...

    def can_be_saved(self) -> bool:
        """Whether all that `state_dict` leaves out will be worked out again before it is used."""
        return True
