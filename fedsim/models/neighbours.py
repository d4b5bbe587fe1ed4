"""Nearest neighbours by Euclidean distance."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from fedsim.core.arrays import Floats, Ints


def neighbours(points: Floats, among: Floats, count: int = 1) -> tuple[Floats, Ints]:
    search = NearestNeighbors(n_neighbors=min(count, len(among)), algorithm="brute").fit(among)
    distances, places = search.kneighbors(points)
    return distances, places


def distance_to_nearest(points: Floats, among: Floats) -> Floats:
    """Rounded, so that exact copies tie."""
    return np.asarray(neighbours(points, among)[0][:, 0].round(5))
