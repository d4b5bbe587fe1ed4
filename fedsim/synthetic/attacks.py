"""Attacks that see only what a generator produced."""

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from fedsim.core.arrays import Floats
from fedsim.models.neighbours import distance_to_nearest, neighbours


def nearest_sample(candidates: Floats, samples: Floats, reference: Floats | None) -> Floats:
    """Near a sample, and with a `reference` set, nearer than such a record usually is to others."""
    distance = distance_to_nearest(candidates, samples)
    if reference is None:
        return -distance
    return np.asarray(-distance / (neighbours(candidates, reference, 3)[0].mean(axis=1) + 1e-5))


def discriminator(
    candidates: Floats, samples: Floats, reference: Floats | None, rng: np.random.Generator
) -> Floats:
    """LOGAN from samples alone (Hayes et al. 2019): how far a record passes for one of them.

    The contrast is the `reference` set, or else the samples with each feature shuffled apart.
    """
    contrast = rng.permuted(samples, axis=0) if reference is None else reference
    forest = ExtraTreesClassifier(
        100, class_weight="balanced", random_state=int(rng.integers(2**32))
    )
    forest.fit(
        np.concatenate([samples, contrast]), np.arange(len(samples) + len(contrast)) < len(samples)
    )
    return np.asarray(forest.predict_proba(candidates)[:, 1])
