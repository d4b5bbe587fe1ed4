"""What an audit needs of any training that it watches."""

from collections.abc import Generator
from typing import Protocol

from fedsim.core.arrays import State
from fedsim.federation.local_training import ChosenRows, Steering
from fedsim.federation.view import View
from fedsim.leakage.outcome import Outcome
from fedsim.models.task import Task


class Source(Protocol):
    task: Task
    outcome: Outcome
    """It is kept up to date as the rounds go by."""

    def views(
        self, rows: ChosenRows, steering: Steering | None
    ) -> Generator[tuple[int, View | None], None, None]:
        """Trains on the `rows` that the game chooses, and gives each round's number as it ends.

        With it comes the adversary's View, or None if the round's sum lacks the victim's update.
        With `steering`, the adversary's own client is active.
        """

    def blind_spots(self) -> list[str]:
        """Whole sentences about each strategy or mod that the adversary could not allow for."""

    def fingerprint(self) -> str:
        """Differs for other data, or for a model of another size."""

    def own_parts(self) -> State:
        """The user's objects among its state, which a checkpoint must find as they first were."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...
