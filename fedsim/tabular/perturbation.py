"""Undoes a secret linear map from a few rows whose true values are known."""

from dataclasses import dataclass

import numpy as np

from fedsim.core.arrays import Floats


@dataclass(frozen=True)
class Affine:
    """released = true @ matrix + offset"""

    matrix: Floats
    offset: Floats
    residual: Floats
    """The root mean square misfit of each released column; NaN with no row to spare."""

    def undo(self, released: Floats) -> Floats:
        return np.asarray(np.linalg.solve(self.matrix.T, (released - self.offset).T).T)


def fit(true: Floats, released: Floats) -> Affine | None:
    """Least squares on arrays of shape (known rows, columns). None if the map is singular."""
    rows, columns = true.shape
    if rows <= columns or not (_has_full_rank(true) and _has_full_rank(released)):
        return None
    centre, scale = true.mean(axis=0), true.std(axis=0)
    matrix = np.linalg.lstsq((true - centre) / scale, released - released.mean(axis=0))[0]
    if np.linalg.matrix_rank(matrix / released.std(axis=0), tol=1e-9) < columns:
        return None
    matrix /= scale[:, None]
    offset = released.mean(axis=0) - centre @ matrix
    misfit = ((true @ matrix + offset - released) ** 2).sum(axis=0)
    degrees_of_freedom = rows - columns - 1
    return Affine(matrix, offset, np.sqrt(misfit / (degrees_of_freedom or np.nan)))


def _has_full_rank(points: Floats) -> bool:
    if not (np.ptp(points, axis=0).all() and points.std(axis=0).all()):
        return False
    standard = (points - points.mean(axis=0)) / points.std(axis=0)
    return bool(np.linalg.matrix_rank(standard, tol=1e-9) == points.shape[1])
