"""What a generator of pictures gives back of its training data."""

from dataclasses import dataclass

import numpy as np

from fedsim.core.arrays import Floats
from fedsim.models.neighbours import neighbours

_TIGHT = 0.4
"""A cluster's radius, as a share of the usual distance between neighbouring samples."""


@dataclass(frozen=True)
class SampleCluster:
    centre: Floats
    size: int


def tight_clusters(samples: Floats, least: int) -> list[SampleCluster]:
    """Groups of at least so many samples that are nearly the same, the largest first.

    A model that draws one picture again and again has memorized it (Carlini et al. 2023).
    """
    distances, places = neighbours(samples, samples, least)
    # An upper quantile with a floor, or a model that mostly copies would make this distance 0.
    usual = max(np.quantile(distances[:, -1], 0.75), 0.25 * np.sqrt(samples.var(axis=0).sum()))
    radius, taken, clusters = _TIGHT * usual, np.zeros(len(samples), bool), []
    # The tightest first, each taking all that is near it. Chains of neighbours would join pictures.
    for at in np.argsort(distances[:, -1])[: (distances[:, -1] <= radius).sum()]:
        if not taken[places[at]].any():
            centre = samples[places[at]].mean(axis=0)
            near = ~taken & (np.linalg.norm(samples - centre, axis=1) <= radius)
            clusters.append(SampleCluster(centre, int(near.sum())))
            taken |= near
    return sorted(clusters, key=lambda cluster: -cluster.size)
