"""Builds the optimiser that each client makes anew at the start of each round."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError, users_code
from fedsim.jobs.job import Job
from fedsim.leakage import optimizer_specs
from fedsim.leakage.optimizer_specs import AdamWSpec, SgdSpec
from fedsim.leakage.settings import TrainingSettings
from fedsim.models.devices import as_array
from fedsim.models.fitting import OptimizerFactory, descend

_FIX = "It should take (parameters, lr=...) and give a torch.optim.Optimizer."


def factory_for(job: Job[TrainingSettings]) -> OptimizerFactory | None:
    """None for plain SGD, which has faster paths."""
    name, lr = job.settings.optimizer, job.settings.lr
    if (spec := optimizer_specs.parse(name)) is None:
        return _own(name, job.parts[name], lr)
    if isinstance(spec, SgdSpec):
        return None if spec == SgdSpec() else partial(torch.optim.SGD, lr=lr, **dict(spec))
    kind = torch.optim.AdamW if isinstance(spec, AdamWSpec) else torch.optim.Adam
    options = spec.model_dump(exclude={"beta1", "beta2"})
    return partial(kind, lr=lr, betas=(spec.beta1, spec.beta2), fused=True, **options)


def _own(name: str, source: Any, lr: float) -> OptimizerFactory:
    if not callable(source):
        raise InputError(
            f"--optimizer {name} cannot be called, and each client needs its own. {_FIX}"
        )
    try:
        inspect.signature(source).bind(None, lr=lr)
    except (TypeError, ValueError):
        raise InputError(f"The optimiser {name} takes other arguments. {_FIX}") from None
    factory: OptimizerFactory = partial(source, lr=lr)
    with users_code(f"The optimiser {name}", _FIX):
        step_sizes(factory)
    return factory


def step_sizes(factory: OptimizerFactory) -> tuple[float, float]:
    """How far a first step moves a weight of 0 whose gradient is 0.01, and one whose is 1."""
    weights = torch.nn.Parameter(torch.zeros(2, 2))
    weights.grad = torch.tensor([[0.01, 0.01], [1, 1]])
    factory([weights]).step()
    small, large = weights.detach().abs().mean(dim=1).tolist()
    return small, large


def is_adaptive(factory: OptimizerFactory | None) -> bool:
    """Whether it divides each value's step by the size of that value's gradients, as Adam does."""
    if factory is None:
        return False
    small, large = step_sizes(factory)
    return large < 10 * small


def weight_decay(
    factory: OptimizerFactory | None, weights: Mapping[str, torch.Tensor], steps: int
) -> dict[str, Floats]:
    """How far these steps move each weight that has no gradient. Nothing if that is not linear."""
    if factory is None or is_adaptive(factory):
        return {}
    moved = [torch.nn.Parameter(each.detach().clone()) for each in weights.values()]
    descend(moved, factory(moved), ([*map(torch.zeros_like, moved)] for _ in range(steps)))
    pairs = zip(weights.items(), moved, strict=True)
    return {name: as_array((after - before).detach()) for (name, before), after in pairs}
