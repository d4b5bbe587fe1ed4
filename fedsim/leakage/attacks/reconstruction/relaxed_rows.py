"""A table's rows while they are being optimised: each category is a softmax of free values."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fedsim.core.arrays import Floats
from fedsim.leakage.attacks.reconstruction.problem import Problem
from fedsim.models.devices import as_array

_LOGIT_OF_THE_START, _LOGIT_RATE = 1.0, 3.0
_PULL_TO_THE_MEAN = 0.01


class RelaxedRows:
    """All tensors have the shape (restarts, rows, inputs)."""

    def __init__(self, start: torch.Tensor, problem: Problem) -> None:
        assert problem.columns
        self._columns, known = problem.columns, problem.task.tensor(problem.features)
        self._blocks = torch.zeros(start.shape[-1], len(self._columns.categories)).to(start)
        for at, block in enumerate(self._columns.categories):
            self._blocks[block, at] = 1
        self._is_category = self._blocks.any(dim=1)
        self._low, self._high = known.amin(dim=0), known.amax(dim=0)
        self._means, self._spreads = known.mean(dim=0), known.std(dim=0)
        # A softmax of zeros gives each category, and none at all, its share of the known rows.
        self._shares = self._means + 0.1 / len(known)
        self._share_of_none = (1 - self._means @ self._blocks).clamp(min=0)
        scores = (start - self._means) / self._spreads.clamp(min=1e-12)
        logits = start * _LOGIT_OF_THE_START / _LOGIT_RATE
        self.free = torch.where(self._is_category, logits, scores).requires_grad_()

    def records(self) -> torch.Tensor:
        odds = self._shares * (_LOGIT_RATE * self.free * self._is_category).clamp(-30, 30).exp()
        totals = (odds @ self._blocks + self._share_of_none) @ self._blocks.T
        numbers = self._means + self._spreads * self.free
        return torch.where(self._is_category, odds / (totals + ~self._is_category), numbers)

    def penalty(self, records: torch.Tensor) -> torch.Tensor:
        """How far the numbers leave the range of the known ones, and their mean."""
        excess = (records - records.clamp(self._low, self._high)) / self._spreads.clamp(min=1e-12)
        return (
            (excess.square() + _PULL_TO_THE_MEAN * self.free.square()) * ~self._is_category
        ).mean()

    def pooled(self, best: int) -> Floats:
        """Each restart's rows are paired with those of the `best`, and each cell is the median."""
        restarts = as_array(self.records().detach())
        scales = np.where(as_array(self._is_category), 1, 2 * as_array(self._spreads) + 1e-12)
        paired = [
            rows[
                linear_sum_assignment(cdist(restarts[best] / scales, rows / scales, "cityblock"))[1]
            ]
            for rows in restarts
        ]
        pooled = np.where(as_array(self._is_category), np.mean(paired, 0), np.median(paired, 0))
        return self._columns.snapped(pooled.astype(np.float32))
