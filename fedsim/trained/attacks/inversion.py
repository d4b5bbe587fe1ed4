"""A picture of each class, from probabilities alone (after Fredrikson, Jha and Ristenpart 2015).

The attack measures how the log-probabilities move along a few hundred smooth patterns. It then
looks for the smoothest picture that is surely the class and equally unlike every other. Asking only
for a high probability would leave out all that the classes share, such as a face.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import fft

from fedsim.core.arrays import Floats
from fedsim.trained.attacks.oracle import Oracle

_CONFIDENCE = 0.99
_PROBE = 0.02
"""The size of a finite-difference step, as a share of a pixel's range."""
_NEAR_ENOUGH = 0.05


def invert(
    oracle: Oracle,
    shape: tuple[int, ...],
    bounds: tuple[float, float],
    detail: int,
    steps: int,
    progress: Callable[[int, int], None],
) -> Floats:
    """Shape (classes, pixels). `detail` is how many frequencies of each side are used."""
    patterns, weights = _patterns(shape, detail)
    patterns *= _PROBE * (bounds[1] - bounds[0]) * math.sqrt(patterns.shape[1])

    def logits(pictures: Floats) -> Floats:
        logs = np.log(oracle.query(pictures.clip(*bounds)).clip(1e-300))
        return np.asarray(logs - logs.mean(axis=1, keepdims=True))

    def inverse_slope(picture: Floats, here: Floats) -> Floats:
        """The Jacobian's weighted pseudo-inverse: the smoothest move for a change of the logits."""
        slope = (logits(picture + patterns) - here) * weights[:, None]
        return np.asarray(np.linalg.pinv(slope, rtol=1e-3) * weights @ patterns)

    grey = np.full(patterns.shape[1], sum(bounds) / 2)
    [start] = logits(grey[None])
    classes = len(start)
    margin = math.log((classes - 1) * _CONFIDENCE / (1 - _CONFIDENCE))
    wanted = (np.eye(classes) - 1 / classes) * margin
    pictures = (grey + (wanted - start) @ inverse_slope(grey, start)).clip(*bounds)
    # One step suffices for a linear model. Any other needs Gauss-Newton steps from each picture.
    for at, goal in enumerate(wanted):
        for _ in range(steps):
            if oracle.remaining < len(patterns) + 4:
                return np.asarray(pictures)
            [here] = logits(pictures[at : at + 1])
            if (miss := np.linalg.norm(goal - here)) < _NEAR_ENOUGH * np.linalg.norm(goal):
                break
            move = (goal - here) @ inverse_slope(pictures[at], here)
            tried = (pictures[at] + np.outer([1, 0.5, 0.2], move)).clip(*bounds)
            if (misses := np.linalg.norm(goal - logits(tried), axis=1)).min() >= miss:
                break
            pictures[at] = tried[misses.argmin()]
        progress(at + 1, classes)
    return np.asarray(pictures)


def _patterns(shape: tuple[int, ...], detail: int) -> tuple[Floats, Floats]:
    """The lowest cosines of each channel, and how strong each is in a natural picture."""
    channels, height, width = shape
    rows, columns = (fft.dct(np.eye(n), axis=0, norm="ortho")[:detail] for n in (height, width))
    frequency = np.hypot.outer(np.arange(len(rows)), np.arange(len(columns))).ravel()
    patterns = np.kron(np.eye(channels), np.kron(rows, columns))
    return patterns, np.tile(1 / np.sqrt(1 + frequency), channels)
