"""Was this person in the group behind a table of visits? (Pyrgelis et al., NDSS 2018)

The adversary knows the target's visits and those of some other people, none of whom is in the
group. It reads only the cells that the target visited.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fedsim.core.arrays import Floats, Ints
from fedsim.defences import discrete_laplace

_SHADOW_GROUPS = 100
# A cell that no reference person visited may still be visited by others.
_PRIOR_VISITS = 0.5


@dataclass(frozen=True)
class LocationKnowledge:
    reference: Ints
    """Shape (people, the target's cells): 1 where a person outside the group visited."""
    group_size: int
    noise: float
    """The scale of the discrete Laplace noise on each count."""


def likelihood(known: LocationKnowledge, released: Ints, rng: np.random.Generator) -> Floats:
    """The log ratio for each row of `released`, taking cells as independent."""
    rates = (known.reference.sum(axis=0) + _PRIOR_VISITS) / (len(known.reference) + 1)
    counts = np.arange(known.group_size + 1)[:, None]
    # Beyond the possible counts, the noise's tail gives the same ratio as at their edge.
    through_noise = discrete_laplace.weights(counts - counts.T, known.noise)
    present = through_noise @ stats.binom.pmf(counts - 1, known.group_size - 1, rates)
    absent = through_noise @ stats.binom.pmf(counts, known.group_size, rates)
    ratios = np.log(present + 1e-12) - np.log(absent + 1e-12)
    seen = released.clip(0, known.group_size)
    return np.asarray(np.take_along_axis(ratios, seen, axis=0).sum(axis=1))


def classifier(known: LocationKnowledge, released: Ints, rng: np.random.Generator) -> Floats:
    """The paper's attack: a classifier trained on reference groups with and without the target."""
    groups = rng.integers(len(known.reference), size=(2 * _SHADOW_GROUPS, known.group_size))
    inside = np.arange(len(groups)) % 2 == 1
    counts = known.reference[groups[:, 1:]].sum(axis=1)
    counts += np.where(inside[:, None], 1, known.reference[groups[:, 0]])
    counts += discrete_laplace.share(known.noise, 1, counts.shape, rng)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(_summary(counts), inside)
    return np.asarray(model.decision_function(_summary(released)))


def _summary(counts: Ints) -> Floats:
    """Three statistics of each row. With one feature per cell, a classifier would fit the noise."""
    share_visited = (counts > 0).mean(axis=1)
    return np.column_stack([counts.mean(axis=1), np.median(counts, axis=1), share_visited])


METHODS: dict[str, Callable[[LocationKnowledge, Ints, np.random.Generator], Floats]] = {
    "likelihood": likelihood,
    "classifier": classifier,
}
