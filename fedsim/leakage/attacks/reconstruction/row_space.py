"""The gradient of a dense layer is a sum of outer products, so its rows span the layer's inputs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedsim.core.arrays import Floats

IN_THE_SPACE = 1e-3
"""How far a true record, or its error, may lie from a space, as a share of its length."""

# A singular value counts if it is this many times larger than one that only noise can explain.
_ABOVE_NOISE = 4
_FLOAT32_NOISE = 1e-6
_BALANCING_STEPS = 8


@dataclass(frozen=True)
class RowSpace:
    """A truncated singular value decomposition: the gradient is about `left * values @ right`."""

    left: Floats
    values: Floats
    right: Floats
    """Of shape (rank, inputs)."""
    noise: float
    """The deviation of each value of the gradient, as far as the discarded part shows it."""

    @classmethod
    def of(cls, gradient: Floats, most: int, *, keeps_weak: bool = False) -> Self:
        """The true rank is at `most` so many. Directions that may be noise are usually dropped."""
        left, values, right = np.linalg.svd(gradient.astype(np.float64), full_matrices=False)
        outputs, inputs = (int(gradient.any(axis=axis).sum()) for axis in (1, 0))
        floor = _FLOAT32_NOISE * values[0]
        if most < min(outputs, inputs):
            floor = max(floor, _ABOVE_NOISE * values[most])
        rank = int((values[:most] > 0 if keeps_weak else values > floor).sum())
        spare = max(1, (outputs - rank) * (inputs - rank))
        noise = float(np.linalg.norm(values[rank:]) / np.sqrt(spare))
        return cls(left[:, :rank], values[:rank], right[:rank], noise)

    @property
    def rank(self) -> int:
        return len(self.values)

    def distances(self, rows: Floats) -> Floats:
        """Each row's distance from the space, as a share of its length."""
        outside = rows - rows @ self.right.T @ self.right
        lengths = np.linalg.norm(rows, axis=1).clip(min=np.finfo(np.float32).tiny)
        return np.asarray(np.linalg.norm(outside, axis=1) / lengths)

    def checks(self, count: int, rng: np.random.Generator) -> Floats:
        """Up to so many random, orthonormal columns at right angles to the space."""
        width = self.right.shape[1]
        drawn = rng.standard_normal((width, min(count, width - self.rank)))
        return np.asarray(np.linalg.qr(drawn - self.right.T @ (self.right @ drawn))[0])


def balanced(basis: Floats) -> tuple[Floats, Floats]:
    """Orthonormal columns after the rows are scaled to count alike, and the rows' scales."""
    scales = np.ones(len(basis))
    for _ in range(_BALANCING_STEPS):
        lengths = np.linalg.norm(basis, axis=1)
        basis, scales = np.linalg.qr(basis / lengths[:, None])[0], scales / lengths
    return basis, scales
