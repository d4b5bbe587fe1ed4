"""Finds the moments at which scores step up or down.

The statistic compares the ranks of a few scores before a moment with as many after it. Being
local, it barely responds to the slow drift of a model in training.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from fedsim.core.arrays import Bools, Floats
from fedsim.evidence.judgement import LEVEL

_WINDOWS = (12, 24, 48)
# A smaller step, in deviations of the ranks, may come from refitting an attack.
_LEAST_STEP = 1.0
_DRAWS = 1_999
# Shuffles are worked on this many values at a time.
_CHUNK_VALUES = 2**19
MIN_TRIALS = 2 * _WINDOWS[0]


@dataclass(frozen=True)
class ChangePoint:
    at: int
    """The position of the first score after it."""
    rises: bool
    series: int
    """Which series shows it best."""
    p_value: float
    """Allowing for every moment, window and series that was tried."""


def find_steps(
    series: Sequence[Floats], neutral: Sequence[float], rng: np.random.Generator
) -> tuple[list[ChangePoint], float]:
    """The steps that are significant at the 1% level, in order, and the smallest p-value.

    A step counts only if most scores on its higher side are above the series' `neutral` score.
    The null distribution comes from shuffling the moments, the same way in all series.
    """
    ranks = np.array([_z_scores(stats.rankdata(scores)) for scores in series])
    null, length = _null_maxima(ranks, rng), ranks.shape[1]
    positive = np.array(series) > np.array(neutral)[:, None]
    found: list[ChangePoint] = []
    smallest, pending = 1.0, [(0, length)]
    while pending:
        start, stop = pending.pop()
        if stop - start < MIN_TRIALS:
            continue
        contrasts = _contrasts(ranks[:, start:stop])
        before, after = _window_sums(positive[:, start:stop])
        contrasts *= np.where(contrasts > 0, after, before) > np.reshape(_WINDOWS, (-1, 1, 1)) / 2
        window, which, at = map(int, np.unravel_index(np.abs(contrasts).argmax(), contrasts.shape))
        strongest = contrasts[window, which, at]
        p_value = (1 + int((null >= abs(strongest)).sum())) / (1 + len(null))
        smallest = min(smallest, p_value)
        if p_value <= LEVEL:
            at = start + _best_split(ranks[which, start:stop], at, _WINDOWS[window], strongest > 0)
            found.append(ChangePoint(at, bool(strongest > 0), which, p_value))
            pending += [(start, at), (at, stop)]
    return sorted(found, key=lambda step: step.at), smallest


def _z_scores(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / (values.std() or 1))


def _contrasts(values: Floats) -> Floats:
    """By window, the mean after each moment less the mean before it, in standard errors.

    A step that is smaller than `_LEAST_STEP` counts as 0.
    """
    before, after = _window_sums(values)
    steps, windows = after - before, np.reshape(_WINDOWS, (-1, *[1] * values.ndim))
    return np.asarray(steps * (np.abs(steps) >= _LEAST_STEP * windows) / np.sqrt(2 * windows))


def _window_sums(values: Floats | Bools) -> tuple[Floats, Floats]:
    """By window, the sums before and after each moment; 0 where the window does not fit."""
    length = values.shape[-1]
    sums = np.concatenate([np.zeros((*values.shape[:-1], 1)), values.cumsum(axis=-1)], axis=-1)
    before, after = np.zeros((2, len(_WINDOWS), *values.shape))
    for earlier, later, window in zip(before, after, _WINDOWS, strict=True):
        at = np.arange(window, length - window + 1)
        earlier[..., at] = sums[..., at] - sums[..., at - window]
        later[..., at] = sums[..., at + window] - sums[..., at]
    return before, after


def _null_maxima(ranks: Floats, rng: np.random.Generator) -> Floats:
    maxima, chunks = [], min(_DRAWS, 1 + _DRAWS * ranks.size // _CHUNK_VALUES)
    for draws in np.array_split(np.arange(_DRAWS), chunks):
        orders = rng.permuted(np.tile(np.arange(ranks.shape[1]), (len(draws), 1)), axis=1)
        maxima.append(np.abs(_contrasts(ranks[:, orders])).max(axis=(0, 1, 3)))
    return np.concatenate(maxima)


def _best_split(values: Floats, near: int, window: int, rises: bool) -> int:
    """The split that best fits two levels to the values around `near`."""
    start = max(0, near - window)
    around = values[start : near + window]
    before = np.arange(1, len(around))
    fit = (around.mean() - around).cumsum()[:-1] / np.sqrt(before * before[::-1])
    return start + 1 + int((fit if rises else -fit).argmax())
