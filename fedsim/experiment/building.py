"""The model of a run: a built-in one or the user's own."""

import math
from collections.abc import Sequence
from typing import cast

from torch import nn

from fedsim.defences import dp_sgd
from fedsim.errors import InputError
from fedsim.experiment.job import Job
from fedsim.experiment.population import Population
from fedsim.experiment.settings import MODELS, TrainingSettings
from fedsim.experiment.streams import Stream
from fedsim.models import devices, own
from fedsim.models.cnn import Cnn
from fedsim.models.layers import hidden_dense_layers
from fedsim.models.mlp import mlp
from fedsim.models.seeding import seeded
from fedsim.models.tokens import Bag, TextCnn


def build_model(job: Job[TrainingSettings], population: Population, outputs: int) -> nn.Module:
    settings, size = job.settings, population.inputs.size
    device = devices.device_named(settings.device)
    with seeded(Stream.WEIGHTS.seed(settings.seed)):
        if settings.model in MODELS:
            module = built_in(settings.model, settings.hidden, size, outputs)
        else:
            source = job.parts[settings.model]
            module = own.build(settings.model, source, size, outputs, population.features)
    defences = settings.defences()
    if defences.dp_sgd:
        dp_sgd.check_model(module)
    if defences.dropout and not hidden_dense_layers(module):
        raise InputError(
            "The defence dropout acts on dense layers after the first, and this model has none. "
            "Drop it, or put nn.Dropout in the model."
        )
    return module.to(device)


def built_in(
    name: str, hidden: Sequence[int], size: int | tuple[int, ...], outputs: int
) -> nn.Module:
    if isinstance(size, tuple):
        if name == "cnn":
            return Cnn(size, outputs)
        layers = cast(nn.Sequential, mlp(math.prod(size), hidden, outputs))
        return nn.Sequential(nn.Flatten(), *layers)
    if name == "mlp":
        return mlp(size, hidden, outputs)
    return (TextCnn if name == "text" else Bag)(size, outputs)
