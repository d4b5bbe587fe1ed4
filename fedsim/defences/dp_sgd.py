"""One step of DP-SGD (Abadi et al. 2016)."""

import torch
from torch import nn
from torch.func import functional_call, grad_and_value, vmap

from fedsim.errors import InputError
from fedsim.models.layers import describe, trainable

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
    module: nn.Module, features: torch.Tensor, labels: torch.Tensor, *, clip: float, noise: float
) -> tuple[float, list[torch.Tensor]]:
    """The summed loss, and the noisy sum of the rows' clipped gradients. There may be no rows."""
    parameters = {name: parameter.detach() for name, parameter in trainable(module).items()}

    def loss(
        weights: dict[str, torch.Tensor], row: torch.Tensor, label: torch.Tensor
    ) -> torch.Tensor:
        logits = functional_call(module, weights, (row[None],))
        return nn.functional.cross_entropy(logits, label[None])

    per_row = vmap(grad_and_value(loss), in_dims=(None, 0, 0), randomness="different")
    sums = [torch.randn_like(parameter) * (noise * clip) for parameter in parameters.values()]
    chunk, total = max(1, _MAX_VALUES // sum(part.numel() for part in sums)), 0.0
    for start in range(0, len(labels), chunk):
        rows = slice(start, start + chunk)
        try:
            gradients, losses = per_row(parameters, features[rows], labels[rows])
        except RuntimeError:  # Some layers, such as GRU, cannot be vectorised.
            gradients, losses = _row_by_row(module, features[rows], labels[rows])
        flat = [part.reshape(len(losses), -1) for part in gradients.values()]
        lengths = torch.stack([part.norm(dim=1) for part in flat]).norm(dim=0)
        scales = clip / lengths.clamp(min=clip)
        for summed, part in zip(sums, flat, strict=True):
            summed += (scales @ part).view_as(summed)
        total += float(losses.sum())
    return total, sums


def _row_by_row(
    module: nn.Module, features: torch.Tensor, labels: torch.Tensor
) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    parameters, loss_of = trainable(module), nn.functional.cross_entropy
    losses = [loss_of(module(x[None]), y[None]) for x, y in zip(features, labels, strict=True)]
    rows = [
        torch.autograd.grad(loss, [*parameters.values()], materialize_grads=True) for loss in losses
    ]
    stacked = map(torch.stack, zip(*rows, strict=True))
    return dict(zip(parameters, stacked, strict=True)), torch.stack(losses).detach()
