"""Chooses the rows of the clients other than the victim."""

from collections.abc import Callable
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any

import numpy as np

from fedsim.core.arrays import Ints
from fedsim.core.errors import InputError
from fedsim.federation.apps.choosing import RowChoice
from fedsim.federation.apps.discovery import TrainingData
from fedsim.federation.apps.shadow_calls import TrainCall
from fedsim.leakage.apps.holders import Holders

_FEWEST_ROWS = 2

# Ray sends a chooser with every message, so what a process has found out is kept outside it.
_KNOWN: dict[str, dict[int, tuple[TrainingData, Ints]]] = {}


@dataclass(frozen=True)
class OtherClients:
    """Each trains on a `share` of its rows, drawn anew in each round."""

    share: float = 1
    without: Callable[[Any], object] | str | None = None
    """A property that none of those rows may have."""
    name: str = field(default_factory=token_hex)

    def choice_for(self, call: TrainCall, rng: np.random.Generator) -> RowChoice | None:
        if self.share == 1 and not self.without:
            return None
        known = _KNOWN.setdefault(self.name, {})
        if call.client not in known:
            known[call.client] = self._allowed(call)
        data, allowed = known[call.client]
        count = max(_FEWEST_ROWS, round(self.share * len(data.rows)))
        return RowChoice(data, np.sort(rng.permutation(allowed)[:count]))

    def forget(self) -> None:
        _KNOWN.pop(self.name, None)

    def _allowed(self, call: TrainCall) -> tuple[TrainingData, Ints]:
        data = call.discover()
        if not self.without:
            return data, data.rows
        holders = Holders.among(data, self.without, np.random.default_rng(0))
        if holders.holds.all():
            raise InputError(
                f"Every row of client {call.client} has the property, so it cannot train without "
                "it. Add --background natural."
            )
        return data, holders.rows[~holders.holds]
