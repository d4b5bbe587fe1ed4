"""The likelihood ratio of an embedding, from which tokens have a gradient at all."""

import numpy as np
from scipy import sparse

from fedsim.core.arrays import Floats

# A token's rate on either side is drawn towards its overall rate by this many sightings.
_PRIOR_SIGHTINGS = 2.0


def token_log_odds(tokens: sparse.csr_array, usual: Floats, change: Floats) -> Floats:
    """What seeing each token says for the rows `usual + change` against `usual`.

    It is the ratio given how many tokens were seen, so a defence that hides some at random
    weakens the evidence without biasing it.
    """
    overall = (tokens.sum(axis=0) + 0.5) / (tokens.shape[0] + 1)

    def rate(counts: Floats) -> Floats:
        rows = counts.sum() ** 2 / np.square(counts).sum()
        sightings = rows * (counts @ tokens) / counts.sum()
        return np.asarray((sightings + _PRIOR_SIGHTINGS) / (rows + _PRIOR_SIGHTINGS / overall))

    def log_absence(counts: Floats) -> Floats:
        return np.asarray(counts.sum() * np.log1p(-rate(counts)))

    gained, lost = change.clip(min=0), (-change).clip(min=0)
    kept = (usual - lost).clip(min=0)
    others = log_absence(kept) if kept.sum() > 1e-6 else 0
    without, with_property = (-np.expm1(others + log_absence(side)) for side in (lost, gained))
    return np.asarray(np.log(with_property / with_property.sum() / (without / without.sum())))
