"""One step of DP-SGD (Abadi et al. 2016)."""

import torch
from torch import nn

from fedsim.core.errors import InputError
from fedsim.models.layers import describe, recording, trainable
from fedsim.models.task import Batch, Task

# Per-row gradients are held for this many values at a time.
_MAX_VALUES = 2**25


def check_model(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        mixes_rows = isinstance(layer, nn.modules.batchnorm._BatchNorm)
        if mixes_rows or getattr(layer, "track_running_stats", False):
            raise InputError(
                f"DP-SGD cannot bound one row's effect on {describe(name, layer)}, which pools a "
                "batch. Use GroupNorm or LayerNorm, or the defence dp."
            )


def private_gradients(
    task: Task, features: Batch, labels: Batch, *, clip: float, noise: float
) -> tuple[float, list[torch.Tensor]]:
    """The summed loss, and the noisy sum of the rows' clipped gradients. There may be no rows."""
    sums = [torch.randn_like(each) * (noise * clip) for each in trainable(task.module).values()]
    chunk, total = max(1, _MAX_VALUES // sum(part.numel() for part in sums)), 0.0
    for start in range(0, len(labels), chunk):
        rows = slice(start, start + chunk)
        gradients, losses = task.row_gradients(features[rows], labels[rows])
        flat = [part.reshape(len(losses), -1) for part in gradients.values()]
        lengths = torch.stack([part.norm(dim=1) for part in flat]).norm(dim=0)
        scales = clip / lengths.clamp(min=clip)
        for summed, part in zip(sums, flat, strict=True):
            summed += (scales @ part).view_as(summed)
        total += float(losses.sum())
    return total, sums


def clipped_dense_gradients(
    module: nn.Module, rows: torch.Tensor, clip: float
) -> list[torch.Tensor]:
    """The sum of the rows' clipped gradients, for dense layers that give one loss per row.

    A layer's gradient for one row is an outer product, so its length needs no gradient to be
    formed (Goodfellow 2015). Each layer must be called once, in the order of the parameters.
    """
    with torch.enable_grad(), recording(module, (nn.Linear,)) as recorded:
        losses = module(rows)
    calls = [call for (call,) in recorded.values()]
    errors = torch.autograd.grad(losses.sum(), [call.output for call in calls])
    pairs = [(call.input.detach(), error) for call, error in zip(calls, errors, strict=True)]
    squared = torch.stack([((a**2).sum(1) + 1) * (error**2).sum(1) for a, error in pairs]).sum(0)
    scales = (clip / squared.sqrt().clamp(min=clip))[:, None]
    return [part for a, e in pairs for part in ((scales * e).T @ a, (scales * e).sum(0))]
