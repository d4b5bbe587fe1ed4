"""What the methods that optimise share: the model as clients run it, a budget, and the loop."""

from collections.abc import Callable, Sequence

import torch
from torch import nn

from fedsim.leakage.attacks.reconstruction.problem import Problem
from fedsim.models.task import Task

_FEWEST_STEPS = 30


def as_clients_run_it(task: Task) -> Task:
    """A copy without dropout, whose draws are secret, and with BatchNorm on each batch's own."""
    task = task.copy()
    for layer in task.module.eval().modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.running_mean = layer.running_var = None
    return task


def affordable_steps(problem: Problem, records: int, *, most: int, operations: float) -> int:
    """As many forward passes over the `records` as the `operations` pay for, times the effort."""
    cost = max(1, records * problem.task.operations_per_row(problem.features))
    return max(1, round(problem.effort * min(most, max(_FEWEST_STEPS, operations / cost))))


def descend(
    loss: Callable[[], torch.Tensor],
    free: Sequence[torch.Tensor],
    problem: Problem,
    *,
    steps: int,
    rate: float,
) -> None:
    """Adam, with a rate that falls to 0 along a cosine."""
    optimizer = torch.optim.Adam(free, rate, betas=(0.9, 0.99), eps=1e-12)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for done in range(steps):
        problem.progress(done / steps)
        slopes = torch.autograd.grad(loss(), free, materialize_grads=True)
        for each, slope in zip(free, slopes, strict=True):
            each.grad = slope.nan_to_num(0, 0, 0)
        optimizer.step()
        schedule.step()
