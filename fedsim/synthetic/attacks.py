"""Attacks that see only what a generator produced."""

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from fedsim.core.arrays import Floats
from fedsim.models.neighbours import distance_to_nearest, neighbours


def nearest_sample(candidates: Floats, samples: Floats, reference: Floats | None) -> Floats:
    """Minus the distance to the nearest sample, divided by that to any `reference` neighbours."""
    distance = distance_to_nearest(candidates, samples)
    if reference is None:
        return -distance
    return np.asarray(-distance / (neighbours(candidates, reference, 3)[0].mean(axis=1) + 1e-5))


def discriminator(
    candidates: Floats, samples: Floats, reference: Floats | None, rng: np.random.Generator
) -> Floats:
    """LOGAN from samples alone (Hayes et al. 2019): the probability that a record is a sample.

    The contrast is the `reference` set, or else the samples with each feature shuffled apart.
    """
    contrast = rng.permuted(samples, axis=0) if reference is None else reference
    seed = int(rng.integers(2**32))
    forest = ExtraTreesClassifier(100, class_weight="balanced", random_state=seed)
    both = np.concatenate([samples, contrast])
    forest.fit(both, np.arange(len(both)) < len(samples))
    return np.asarray(forest.predict_proba(candidates)[:, 1])
