"""The inverses of Flower's server optimisers: from two models to the clients' mean between them.

Each is given every round in which the server stepped, and rebuilds the optimiser's state from them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fedsim.core.arrays import Floats, State

_EPSILON = float(np.finfo(np.float32).eps)
_BLOCK = 2**14
"""Values solved for at a time, so that a large model needs no large temporary arrays."""
_LARGEST = 1e12
"""Keeps the squares of a value that is lost finite."""


class MeanUpdate(NamedTuple):
    values: Floats
    error: Floats
    """How far each value can be from the truth."""
    error_at_rest: Floats
    """How far from zero each value can be if the truth is zero."""


class Inverse(Protocol):
    def undo(self, number: int, change: Floats, error: Floats) -> MeanUpdate:
        """`change` is the model's in round `number`, and is known to within `error`."""


class NoOptimiser:
    """The model's change is the mean."""

    def undo(self, number: int, change: Floats, error: Floats) -> MeanUpdate:
        return MeanUpdate(change, error, error)


class MomentumInverse:
    """FedAvgM: velocity = momentum × velocity + mean, and change = rate × velocity.

    Each velocity is read from its own round's change, so errors do not build up.
    """

    STATE_VERSION = 1

    def __init__(self, rate: float, momentum: float) -> None:
        self._rate, self._momentum = rate, momentum
        self.velocity: Floats = np.zeros(1)
        self._error: Floats = np.zeros(1)

    def state_dict(self) -> State:
        return {"velocity": self.velocity, "error": self._error}

    def load_state_dict(self, state: State) -> None:
        self.velocity, self._error = state["velocity"], state["error"]

    def undo(self, number: int, change: Floats, error: Floats) -> MeanUpdate:
        velocity = change / self._rate
        error = error / abs(self._rate) + 4 * _EPSILON * np.abs(velocity)
        total_error = error + self._momentum * self._error
        mean = MeanUpdate(velocity - self._momentum * self.velocity, total_error, total_error)
        self.velocity, self._error = velocity, error
        return mean


@dataclass(frozen=True, kw_only=True)
class AdaptiveRule:
    """The steps of Reddi et al. (ICLR 2021) as Flower takes them, for a mean update d:

    m = beta_1 × m + (1 − beta_1) × d
    v = decay × v + gain × d²
    change = rate(round) × m / (√v + tau)
    """

    eta: float
    tau: float
    beta_1: float
    decay: float
    gain: float
    corrects_bias: bool = False
    """As Adam does."""
    signed: bool = False
    """As Yogi: the gain is negative where d² < v."""

    def rate(self, number: int) -> float:
        if not self.corrects_bias:
            return self.eta
        power = number + 1
        return self.eta * math.sqrt(1 - self.decay**power) / (1 - self.beta_1**power)


class AdaptiveInverse:
    """FedAdam, FedYogi and FedAdagrad, solved value by value.

    The change gives the ratio m / (√v + tau), so only √v, called the scale here, must be tracked.
    Where several means give the same ratio, it takes the smallest, since the others are mostly many
    times the scale. The error then covers them all. It is carried to first order, while the
    error at rest holds whichever roots were taken.
    """

    STATE_VERSION = 1

    def __init__(self, rule: AdaptiveRule) -> None:
        self.rule = rule
        self._tracked: Floats | None = None
        """Four rows: the latest ratio, its error, the scale, and its error."""

    def state_dict(self) -> State:
        return {"tracked": self._tracked}

    def load_state_dict(self, state: State) -> None:
        self._tracked = state["tracked"]

    @property
    def scale(self) -> Floats:
        assert self._tracked is not None
        return np.asarray(self._tracked[2])

    def start_from(self, first_moment: Floats, second_moment: Floats) -> None:
        scale = np.sqrt(second_moment.astype(np.float64))
        ratio = first_moment / (scale + self.rule.tau)
        self._tracked = np.stack([ratio, 8 * _EPSILON * np.abs(ratio), scale, _EPSILON * scale])

    def undo(self, number: int, change: Floats, error: Floats) -> MeanUpdate:
        if self._tracked is None:
            self._tracked = np.zeros((4, len(change)))
        rate, mean = self.rule.rate(number), np.empty((3, len(change)))
        with np.errstate(all="ignore"):
            for first in range(0, len(change), _BLOCK):
                block = slice(first, first + _BLOCK)
                ratio = change[block] / rate
                ratio_error = error[block] / abs(rate) + 8 * _EPSILON * np.abs(ratio)
                mean[:, block] = self._undo_block(self._tracked[:, block], ratio, ratio_error)
        return MeanUpdate(*mean)

    def _undo_block(self, tracked: Floats, ratio: Floats, ratio_error: Floats) -> MeanUpdate:
        """Brings `tracked` up to date in place."""
        rule, share = self.rule, 1 - self.rule.beta_1
        last_ratio, last_ratio_error, last_scale, last_scale_error = tracked
        carried = rule.beta_1 * last_ratio * (last_scale + rule.tau)
        carried_error = rule.beta_1 * last_ratio_error * (last_scale + rule.tau)

        # What rounding or noise can explain must not feed the scale, which would amplify it.
        resting = math.sqrt(rule.decay) * last_scale + rule.tau
        slack = ratio_error + carried_error / resting
        cautious = ratio - np.clip(ratio - carried / resting, -slack, slack)
        root, gain, scale, scale_spread = self._solve(cautious, carried, last_scale)
        mean = (ratio * (scale + rule.tau) - carried) / share

        # Differentiating the rules for m and v gives the new scale's error from the old one's.
        noise = 2 * (slack + ratio_error) * (scale + rule.tau)
        pull = gain * root / share
        slope = np.abs(scale - pull * ratio)
        inherited = rule.decay * last_scale - pull * rule.beta_1 * last_ratio
        growth = np.where(slope > 0, inherited / (scale - pull * ratio), 1)
        fresh = np.where(slope > 0, np.abs(pull) * noise / slope, 0) + 4 * _EPSILON * scale
        fresh += scale_spread + math.sqrt(rule.gain) * _unseen(noise / share, scale, rule.gain)
        error = np.abs(ratio * growth - rule.beta_1 * last_ratio) * last_scale_error
        error = 2 * (error + np.abs(ratio) * fresh + noise) / share
        if rule.signed:
            either_sign = np.abs(np.abs(mean) - last_scale) <= error + last_scale_error
            jump = np.where(either_sign, 2 * rule.gain * last_scale, 0)
            fresh, error = fresh + jump, error + np.abs(ratio) * jump / share
        scale_error = np.abs(growth) * last_scale_error + fresh

        # Without an update the ratio shrinks by a factor between these, whatever the true scale is.
        factors = rule.beta_1, rule.beta_1 / math.sqrt(max(rule.decay, _EPSILON))
        drifts = [np.abs(each * last_ratio * (scale + rule.tau) - carried) for each in factors]
        rounding = (ratio_error + factors[1] * last_ratio_error) * (scale + rule.tau)
        at_rest = (np.maximum(*drifts) + rounding) / share
        tracked[:] = ratio, ratio_error, scale, np.fmin(scale_error, _LARGEST)
        return MeanUpdate(mean, np.fmin(error, _LARGEST), at_rest)

    def _solve(self, ratio: Floats, carried: Floats, last_scale: Floats) -> list[Floats]:
        """The mean that gives `ratio`, its gain, its scale, and how far off a rival's scale is.

        Squaring `ratio × √(decay × v + gain × d²) = offset + share × d` gives a quadratic in d.
        """
        rule, share = self.rule, 1 - self.rule.beta_1
        kept, offset = rule.decay * last_scale**2, carried - ratio * rule.tau
        candidates = []
        for gain in (rule.gain, -rule.gain) if rule.signed else (rule.gain,):
            leading = share**2 - gain * ratio**2
            width = ratio * np.sqrt(np.maximum(gain * offset**2 + leading * kept, 0))
            candidates += [(side - offset * share) / leading for side in (width, -width)]
        # If errors have left no exact root, one of these comes nearest.
        candidates.append(-offset / share)
        roots = np.clip(np.nan_to_num(candidates), -_LARGEST, _LARGEST)
        gains = np.full_like(roots, rule.gain)
        if rule.signed:
            gains *= np.sign(roots**2 - kept)
        scales = np.sqrt(np.maximum(kept + gains * roots**2, 0))
        misses = np.abs((carried + share * roots) / (scales + rule.tau) - ratio)
        misses = np.nan_to_num(misses, nan=np.inf)
        fits = misses <= misses.min(axis=0) + 1e-9 * np.abs(ratio)
        best = np.where(fits, np.abs(roots), np.inf).argmin(axis=0)[None]
        chosen = [np.take_along_axis(each, best, axis=0)[0] for each in (roots, gains, scales)]
        return [*chosen, np.where(fits, np.abs(scales - chosen[2]), 0).max(axis=0)]


def _unseen(size: Floats, scale: Floats, gain: float) -> Floats:
    """What a mean of up to `size`, read as zero, adds to the scale, over √gain."""
    return np.asarray(size * np.fmin(1, math.sqrt(gain) * size / scale))
