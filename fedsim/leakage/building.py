"""The task of a run, with a built-in model or the user's own."""

from dataclasses import replace

import joblib
import torch

from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError
from fedsim.core.streams import Stream
from fedsim.data.targets import in_order
from fedsim.defences import dp_sgd
from fedsim.jobs.job import Job
from fedsim.leakage.checkpoints.file import left_out_at_start
from fedsim.leakage.population import Population
from fedsim.leakage.settings import RunSettings, TrainingSettings
from fedsim.models import devices, own
from fedsim.models.built_in import built_in
from fedsim.models.flat import needless
from fedsim.models.layers import hidden_dense_layers
from fedsim.models.names import MODELS
from fedsim.models.objective import Objective
from fedsim.models.own_loss import with_own_loss
from fedsim.models.seeding import seeded
from fedsim.models.state import not_finite
from fedsim.models.task import Task

_LOSS_TRIAL_ROWS = 32
# A model is large if one row's forward pass takes this many operations, or it has this many values.
_MANY_OPERATIONS, _MANY_PARAMETERS = 10**8, 10**7


def build_task(job: Job[TrainingSettings], population: Population, outputs: int) -> Task:
    settings, size = job.settings, population.inputs.size
    device, defences = devices.device_named(settings.device), settings.defences()
    # A model may keep something of the first rows that it sees, which no noise would cover.
    tried_on = population.features[population.auxiliary] if defences.noisy else population.features
    with seeded(Stream.WEIGHTS.seed(settings.seed)):
        if settings.model in MODELS:
            module = built_in(settings.model, settings.hidden, size, outputs)
        else:
            source = job.parts[settings.model]
            module = own.build(settings.model, source, size, outputs, tried_on, settings.task)
    if defences.dropout and not hidden_dense_layers(module):
        raise InputError(
            "The defence dropout acts on dense layers after the first, and this model has none. "
            "Drop it, or put nn.Dropout in the model."
        )
    sample = population.features[: max(2, settings.batch_size)]
    if settings.whole_state:
        left_out: frozenset[str] = frozenset()
    elif settings.checkpoint:
        left_out = left_out_at_start(settings.checkpoint, Task(module), sample)
    else:
        left_out = needless(Task(module), sample)
    left_out |= not_finite(module)
    with seeded(0):
        task = _with_objective(Task(module.to(device), left_out), job, population, tried_on[:2])
    if defences.dp_sgd:
        rows = population.auxiliary[:_LOSS_TRIAL_ROWS]
        dp_sgd.check_model(task, population.features[rows], population.targets[rows])
    if isinstance(settings, RunSettings):
        _check_last_model_can_be_used(task.objective, settings)
    return task


def thread_count(job: Job[TrainingSettings], task: Task, population: Population) -> int:
    if asked := job.settings.threads:
        return min(asked, job.cores or asked)
    if sum(each.numel() for each in task.module.parameters()) < _MANY_PARAMETERS:
        with seeded(0):
            if task.copy().operations_per_row(population.features) < _MANY_OPERATIONS:
                return 1
    return job.cores or joblib.cpu_count()


def _with_objective(
    task: Task, job: Job[TrainingSettings], population: Population, tried_on: Floats
) -> Task:
    settings, positive = job.settings, None
    if settings.task == "classification" and settings.model not in MODELS:
        task.module.eval()  # As its first trial left it.
        with torch.no_grad():
            if task.logits(tried_on).shape[1] == 1:
                positive = in_order(population.class_names)[1]
    task = replace(task, objective=Objective(settings.task, positive))
    if not settings.loss:
        return task
    rows = population.auxiliary[:_LOSS_TRIAL_ROWS]
    sample = population.features[rows], population.targets[rows]
    return with_own_loss(task, settings.loss, job.parts[settings.loss], *sample)


def _check_last_model_can_be_used(objective: Objective, settings: RunSettings) -> None:
    if objective.positive is None:
        return
    if settings.save_model:
        raise InputError(
            "--save-model writes a classifier with a logit for each class, and this model gives "
            "one for two. Drop it, or give the model two outputs."
        )
    if settings.final_model and objective.own and objective.own.takes_probabilities:
        raise InputError(
            "--final-model reads one output as a logit, and this model gives a probability. Drop "
            "it, or move the sigmoid into the loss."
        )
