"""What an adversary knows. Attacks get this and their auxiliary data, nothing else."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedsim.aggregation.protocol import Contribution
from fedsim.core.arrays import Floats, Ints
from fedsim.defences.specs import Defences


class LocalTraining(NamedTuple):
    """What a strategy or a mod asks of a client's training."""

    proximal_mu: float = 0
    dropout_rate: float = 0
    dp_sgd_clip: float = 0
    dp_sgd_noise: float = 0
    dp_sgd_batch: int = 0


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The public settings of the game."""

    lr: float
    batch_size: int
    local_steps: int
    property_rows: int
    """How many rows of a positive batch have the property."""
    others_hold_property: bool
    scored_rounds: int
    """At most this many are scored."""
    defences: Defences = Defences()  # noqa: RUF009 (it is frozen)
    cohort: int = 2
    """How many clients are invited to a round."""
    member_share: float = 0.5
    """The share of the candidates that the victim is expected to hold."""

    @property
    def noise_shares(self) -> int:
        """Distributed noise must be whole without the adversary's, which it can take out again."""
        return self.cohort - 1

    @property
    def client_examples(self) -> int:
        return self.batch_size * self.local_steps

    def local_training(self) -> LocalTraining:
        """What the defences ask of it."""
        dropout, private = self.defences.dropout, self.defences.dp_sgd
        how = LocalTraining(dropout_rate=dropout.rate if dropout else 0)
        if private is None:
            return how
        return how._replace(
            dp_sgd_clip=private.clip, dp_sgd_noise=private.noise, dp_sgd_batch=self.batch_size
        )

    def noise_in(self, view: "View") -> float:
        """The deviation of the defences' noise in each value of the observed sum."""
        clients, variance = view.observed_examples / self.client_examples, 0.0
        if dp := self.defences.dp:
            whole = (dp.noise * dp.clip * self.client_examples) ** 2
            if dp.mode == "distributed":
                variance += whole * clients / self.noise_shares
            elif view.decoded is None:  # A server sees the sum before it adds the noise.
                variance += whole
        if sgd := self.defences.dp_sgd:
            per_step = sgd.noise * sgd.clip * self.lr * self.local_steps
            variance += clients * self.local_steps * per_step**2
        return math.sqrt(variance)


@dataclass(frozen=True, kw_only=True)
class View:
    """One round as one adversary saw it. Vectors are flat, in the model's layout."""

    before: Floats
    after: Floats
    examples: int
    """The total weight of the round's average, which the server announces."""
    own: Contribution | None = None
    """A participant's own update, if it is in the average."""
    step: float = 0
    """The most by which the protocol rounded a weighted value of `own`."""
    decoded: Contribution | None = None
    """A server's closest look: the victim's update in the clear, or the mean that it decoded."""
    compression: Callable[[Floats], Floats] | None = None
    """What sketching, whose hashes are public, did to the sum on its way to this adversary."""
    client_update: Callable[[Floats, Ints], Floats] | None = None
    """Runs a client's own training from `before`, on these features and labels."""

    @property
    def observed_examples(self) -> int:
        if self.decoded is not None:
            return self.decoded.weight
        return self.examples - (0 if self.own is None else self.own.weight)

    def observed_sum(self) -> Floats:
        """Of the sums that hold the victim's update, the one with the fewest examples.

        Each update in it is weighted by its examples.
        """
        if self.decoded is not None:
            return self.decoded.values * np.float64(self.decoded.weight)
        total = (self.after.astype(np.float64) - self.before) * self.examples
        if self.own is not None:
            own = self.own.values * self.own.weight
            if self.compression is not None:
                own = own * (total != 0)  # Only the values that were applied hold any of it.
            total = total - own
        return np.asarray(total)

    def rounding(self) -> Floats:
        """How far from zero a value of the observed sum can be where no one else moved it."""
        if self.own is None:
            return np.zeros(len(self.before), np.float32)
        bound = self.step + self.examples * np.spacing(np.abs(self.after))
        return np.asarray(
            (bound + 1e-6 * np.abs(self.own.values) * self.own.weight) * (self.own.values != 0)
        )
