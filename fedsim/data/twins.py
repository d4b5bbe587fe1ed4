"""Label-matched pairs of rows, so that a batch's labels say nothing about its property."""

import numpy as np

from fedsim.core.arrays import Bools, Ints


def match_twins(rows: Ints, labels: Ints, holds: Bools, rng: np.random.Generator) -> Ints:
    """As many disjoint pairs of `rows` with equal labels as there are, in random order.

    Shape (pairs, 2): column 0 lacks the property and column 1 has it.
    """
    rows = rng.permutation(rows)
    pairs = [np.empty((0, 2), int)]
    for label in np.unique(labels[rows]):
        alike = rows[labels[rows] == label]
        without, with_property = alike[~holds[alike]], alike[holds[alike]]
        count = min(len(without), len(with_property))
        pairs.append(np.column_stack([without[:count], with_property[:count]]))
    return rng.permutation(np.concatenate(pairs))
