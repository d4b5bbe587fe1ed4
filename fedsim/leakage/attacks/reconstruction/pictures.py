"""Pictures that are being optimised, with a prior that they are smooth."""

import torch
from torch.nn import functional

from fedsim.leakage.attacks.reconstruction.problem import Problem

# Changes are blurred before they are added, so coarse shapes settle before fine ones.
_BLURRED_SHARE = 0.9
_OUT_OF_RANGE = 10


class Pictures:
    def __init__(self, start: torch.Tensor, problem: Problem, smoothness: float) -> None:
        self._start, self._smoothness = start, smoothness
        self._low, self._high = float(problem.features.min()), float(problem.features.max())
        self._unit = (self._high - self._low) / 2 or 1
        self.free = torch.zeros_like(start, requires_grad=True)

    def records(self) -> torch.Tensor:
        planes = blurred = self.free.reshape(-1, 1, *self.free.shape[-2:])
        for _ in range(2):
            blurred = functional.avg_pool2d(blurred, 3, stride=1, padding=1)
        change = torch.lerp(planes, blurred, _BLURRED_SHARE).reshape(self.free.shape)
        return self._start + self._unit * change

    def penalty(self, records: torch.Tensor) -> torch.Tensor:
        """Their total variation, and how far they leave the range of known pictures."""
        variation = records.diff(dim=-1).abs().mean() + records.diff(dim=-2).abs().mean()
        excess = (records - records.clamp(self._low, self._high)) / self._unit
        return self._smoothness * variation / self._unit + _OUT_OF_RANGE * excess.square().mean()

    def finished(self) -> torch.Tensor:
        return self.records().detach().clamp(self._low, self._high)
