"""The task of a run, with a built-in model or the user's own."""

from fedsim.core.errors import InputError
from fedsim.core.streams import Stream
from fedsim.defences import dp_sgd
from fedsim.jobs.job import Job
from fedsim.leakage.checkpoints.file import began_with_whole_state
from fedsim.leakage.population import Population
from fedsim.leakage.settings import TrainingSettings
from fedsim.models import devices, own
from fedsim.models.built_in import built_in
from fedsim.models.flat import needless
from fedsim.models.layers import hidden_dense_layers
from fedsim.models.names import MODELS
from fedsim.models.seeding import seeded
from fedsim.models.task import Task


def build_task(job: Job[TrainingSettings], population: Population, outputs: int) -> Task:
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
    left_out = needless(Task(module), population.features[: max(2, settings.batch_size)])
    if left_out and settings.checkpoint and began_with_whole_state(settings.checkpoint):
        left_out = frozenset()
    return Task(module.to(device), left_out)
