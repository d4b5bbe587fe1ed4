"""Which of a client's rows have the property."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import stats

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.core.errors import InputError
from fedsim.data import properties
from fedsim.data.table import Table
from fedsim.federation.apps import items
from fedsim.federation.apps.discovery import TrainingData
from fedsim.federation.apps.loading import apps_code

_MOST_ROWS = 8_192


@dataclass(frozen=True)
class Holders:
    """Of a sample of one client's rows."""

    rows: Ints
    holds: Bools
    labels: list[str]
    traits: Floats

    @classmethod
    def among(
        cls, data: TrainingData, secret: Callable[[Any], object] | str, rng: np.random.Generator
    ) -> Self:
        """The `secret` is a function of an item, or an expression such as sex=Female."""
        rows = rng.permutation(data.rows)[:_MOST_ROWS]
        if isinstance(secret, str):
            found = properties.evaluate(secret, _table(data))
            rows = rows[found.known[rows]]
        holds, labels, traits = [], [], []
        for row in rows.tolist():
            with apps_code("The app's data set"):
                item = data.items[row]
            with apps_code("The function of --property", fix="Correct it"):
                holds.append(found.holds[row] if isinstance(secret, str) else bool(secret(item)))
            labels.append(items.label_of(item))
            traits.append(items.traits_of(item))
        return cls(rows, np.array(holds, bool), labels, np.array(traits))

    def joined(self, other: "Holders") -> "Holders":
        return Holders(
            np.concatenate([self.rows, other.rows]),
            np.concatenate([self.holds, other.holds]),
            self.labels + other.labels,
            np.concatenate([self.traits, other.traits]),
        )

    def classes(self) -> Ints:
        """All are 0 if the labels are not a few classes."""
        found = items.classes_of(self.labels)
        return np.zeros(len(self.rows), int) if found is None else found

    def ranks(self) -> Floats:
        return np.asarray(stats.rankdata(self.traits, axis=0) / len(self.rows), np.float32)


def _table(data: TrainingData) -> Table:
    if not data.frames:
        raise InputError(
            "The app's rows have no named columns. Give --property as module:function, a function "
            "of one item of its data set; or pass a DataFrame of its rows to fedsim.flower.rows."
        )
    frame = pd.concat([each.reset_index(drop=True) for each in data.frames], axis=1)
    table = Table.of_frame(frame.loc[:, ~frame.columns.duplicated()].assign(**{"": 0}))
    assert len(table) == len(frame)
    return table
