"""The likelihood ratio of a narrow dense layer.

Its gradient is G = Σ δaᵀ over the examples, with input a and back-propagated error δ. Near
convergence its mean is about zero, and what the property changes is mostly how strong G is along
each direction of a. The auxiliary rows say how strong it should be with and without the property.
"""

import numpy as np
from scipy import linalg

from fedsim.core.arrays import Floats
from fedsim.leakage.attacks.observed import Layer
from fedsim.leakage.attacks.observer import squares
from fedsim.leakage.attacks.whitening import NEGLIGIBLE, moment
from fedsim.models.devices import product

# Ridges, as fractions of the mean eigenvalue.
_ERROR_RIDGE = 0.01
_INPUT_RIDGE = 0.001
# A rare category makes its direction's strength heavy-tailed; this keeps one from deciding alone.
_TAIL = 3.0
# A difference that the auxiliary rows show at this many standard errors is believed by half.
_STANDARD_ERRORS = 2.0


class SecondMomentTest:
    """How much likelier a gradient is from the rows `usual + change` than from `usual`.

    Both give the expected count of each auxiliary row among the summed examples.
    """

    def __init__(self, layer: Layer, usual: Floats, change: Floats, noise: float = 0) -> None:
        inputs, span, device = layer.inputs, None, layer.device
        if inputs.shape[1] > len(inputs):
            span = linalg.qr(inputs.T, mode="economic")[0]
            inputs = product(inputs, span, device)

        variances, axes = linalg.eigh(moment(layer.errors, usual, device))
        self._uninformative = min(variances.mean(), squares(inputs).mean()) < NEGLIGIBLE
        if self._uninformative:
            return
        variances += _ERROR_RIDGE * variances.mean()
        variances += noise**2 * inputs.shape[1] / squares(inputs).mean()
        self._whiten = (axes / np.sqrt(variances)).astype(np.float32)
        strengths = squares(product(layer.errors, self._whiten, device))

        # Along these directions the usual strength is 1, and the property changes it by `excess`.
        base = moment(inputs, usual * strengths, device)
        ridge = _INPUT_RIDGE * base.diagonal().mean() + noise**2 * (1 / variances).sum()
        base += (ridge + NEGLIGIBLE) * np.eye(len(base))
        excess, directions = linalg.eigh(moment(inputs, change * strengths, device), base)
        along = product(inputs, directions.astype(np.float32), device)
        doubt = np.square(change * strengths).astype(np.float32) @ np.square(np.square(along))
        excess *= excess**2 / (excess**2 + _STANDARD_ERRORS**2 * doubt + NEGLIGIBLE)
        self._expected = np.maximum(1 + excess, 1e-6)
        self._directions = directions if span is None else span @ directions

    def __call__(self, observed: Floats) -> float:
        if self._uninformative or not observed.any():
            return 0.0
        seen = np.square(self._whiten.T @ observed @ self._directions).sum(axis=0)
        seen /= _TAIL * (seen.mean() or 1)
        fit = (1 + _TAIL) * (np.log1p(seen) - np.log1p(seen / self._expected))
        return float((fit - np.log(self._expected)).sum())
