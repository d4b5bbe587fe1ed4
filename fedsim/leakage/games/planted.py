"""A property that the data surely holds, for the positive control."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import sparse, stats

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.core.streams import Stream
from fedsim.leakage.population import VICTIM, Population


def with_planted_property(population: Population, seed: int) -> Population:
    """The property goes to the rows that a probe for the real one scores highest.

    Each party keeps its count of rows with the property for each label, so the game has as many
    twins, folds and trials as the real one.
    """
    rng, holds, labels = Stream.PLACEBO.rng(seed, 1), population.holds, population.labels
    parties = (
        population.clients[VICTIM],
        population.discarded,
        population.auxiliary,
        population.test,
    )
    scores = probe_scores(_traits(population), holds, labels)
    return replace(population, holds=given_to_the_highest(scores, holds, labels, parties, rng))


def given_to_the_highest(
    scores: Floats, holds: Bools, labels: Ints, parties: Iterable[Ints], rng: np.random.Generator
) -> Bools:
    """Within each party and label, as many rows have it as before."""
    planted = holds.copy()
    for party in parties:
        for label in np.unique(labels[party]):
            rows = rng.permutation(party[labels[party] == label])
            planted[rows[np.argsort(scores[rows], kind="stable")]] = np.sort(holds[rows])
    return planted


def _traits(population: Population) -> Floats | sparse.csr_array:
    """Shape (rows, traits), from 0 to 1: ranks of columns or of brightness, or tokens held."""
    features = population.features
    if features.dtype.kind == "i":
        rows, places = np.nonzero(features)
        held = sparse.csr_array((np.ones(len(rows)), (rows, features[rows, places].astype(int))))
        held.data[:] = 1  # Repeats have been added up.
        return held
    # Unlike a single pixel, a channel's brightness survives pooling.
    columns = features.mean(axis=(2, 3)) if features.ndim == 4 else features
    # Standardising keeps the order of a column's values, unless it squashes them.
    ranks = np.empty((len(features), columns.shape[1] + len(population.inputs.squashed)), "f4")
    for at, column in enumerate([*columns.T, *population.inputs.squashed.values()]):
        ranks[:, at] = stats.rankdata(np.nan_to_num(column)) / len(column)
    return ranks


def probe_scores(traits: Floats | sparse.csr_array, holds: Bools, labels: Ints) -> Floats:
    """Weighs each trait by its covariance with the property among rows of one label."""
    classes = np.unique(labels, return_inverse=True)[1]
    surprise = holds - (np.bincount(classes, holds) / np.bincount(classes))[classes]
    return np.asarray(traits @ (surprise.astype("f4") @ traits))
