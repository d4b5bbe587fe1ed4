"""Private kernel k-means on random Fourier features, and each cluster's private mean."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fedsim.core.arrays import Floats, Ints
from fedsim.synthetic.plan import KMEANS_ROUNDS

_FREQUENCIES = 128
_COUNT_WEIGHT = 0.35
"""The part of a row's sensitivity that goes to the counts, which need less than the sums."""


@dataclass(frozen=True)
class Means:
    sizes: Floats
    means: Floats
    size_deviation: float
    deviations: Floats
    """The standard deviation of the noise on each cluster's means."""


def noisy_means(
    rows: Floats, cluster: Ints, clusters: int, bound: float, noise: float, rng: np.random.Generator
) -> Means:
    """One Gaussian mechanism for all sums and counts. Rows longer than `bound` are shortened."""
    shrink = bound / np.maximum(np.linalg.norm(rows, axis=1), bound)
    sums = sparse.csr_array((shrink, (cluster, np.arange(len(rows)))), (clusters, len(rows))) @ rows
    on_sums, on_counts = noise * bound / math.sqrt(1 - _COUNT_WEIGHT**2), noise / _COUNT_WEIGHT
    sizes = np.bincount(cluster, minlength=clusters) + rng.normal(0, on_counts, clusters)
    divisor = np.maximum(sizes, max(on_counts, 1))
    means = (sums + rng.normal(0, on_sums, sums.shape)) / divisor[:, None]
    return Means(sizes, means, on_counts, on_sums / divisor)


def fourier_features(rows: Floats, scale: float, rng: np.random.Generator) -> Floats:
    """Unit vectors with inner products near exp(−‖scale (x − y)‖² / 2) (Rahimi, Recht 2007)."""
    angles = rows @ rng.normal(0, scale, (rows.shape[1], _FREQUENCIES)).astype(rows.dtype)
    return np.asarray(np.hstack([np.cos(angles), np.sin(angles)]) / math.sqrt(_FREQUENCIES))


def kmeans(features: Floats, clusters: int, noise: float, rng: np.random.Generator) -> Ints:
    """Each row's cluster, which depends on the other rows only through the noisy centres."""
    overall = noisy_means(features, np.zeros(len(features), int), 1, 1, noise, rng).means
    centred = features - overall.astype(features.dtype)
    cluster = (centred @ rng.normal(size=(features.shape[1], clusters))).argmax(axis=1)
    for _ in range(KMEANS_ROUNDS):
        found = noisy_means(features, cluster, clusters, 1, noise, rng)
        # Noise lengthens a centre, most of all a small cluster's, which would then get no rows.
        offsets, excess = found.means - overall, features.shape[1] * found.deviations**2
        lengths = (offsets**2).sum(axis=1)
        trust = (1 - excess / lengths).clip(0.05, 1)
        nearness = trust * (centred @ offsets.T - trust * lengths / 2)
        # A cluster that is lost in the noise takes a random half of one of the largest instead.
        order = np.argsort(found.sizes)
        lost = order[: min((found.sizes < 2 * found.size_deviation).sum(), clusters // 2)]
        for small, large in zip(lost, order[::-1], strict=False):
            side = (centred - offsets[large]) @ rng.normal(size=features.shape[1])
            nearness[:, small] = nearness[:, large] + 1e-6 * side
        cluster = nearness.argmax(axis=1)
    return np.asarray(cluster)
