"""The GAN attack's setting: only the victim holds rows of one class."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedsim.core.arrays import Ints
from fedsim.core.errors import InputError
from fedsim.leakage.games.game import Game, public_rules
from fedsim.leakage.population import VICTIM, Population
from fedsim.leakage.settings import GanSettings


@dataclass(frozen=True)
class SoleClassGame(Game):
    @classmethod
    def deal(cls, population: Population, settings: GanSettings) -> Self:
        """The victim holds the whole class and as many other rows; under a placebo, only others."""
        rows = np.concatenate([population.clients[VICTIM], population.discarded])
        of_class, others = rows[population.holds[rows]], rows[~population.holds[rows]]
        if not (len(of_class) and len(others)):
            raise InputError(
                f'The victim needs training rows with the label "{settings.target}" and with '
                "others. Choose a more common --target, or another --partition."
            )
        held = others if settings.placebo else np.concatenate([of_class, others[: len(of_class)]])
        clients = [held, *population.clients[1:]]
        return cls(
            settings, public_rules(settings, settings.batch_size, len(held), population), clients
        )

    def victim_batches(self, number: int) -> list[Ints]:
        return self._random_batches(self.clients[VICTIM], VICTIM, number)
