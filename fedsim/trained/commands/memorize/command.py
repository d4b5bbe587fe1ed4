"""What a generative model gives back of its training data."""

from typing import Any

from fedsim.data.sources import Source
from fedsim.jobs.job import Job, Out, Progress, execute
from fedsim.report.kinds.model.memorize import MemorizeResult
from fedsim.trained import targets
from fedsim.trained.commands.memorize import pictures, texts
from fedsim.trained.settings import MemorizeSettings


def memorize(
    data: Source, *, out: Out = None, progress: Progress | None = None, **settings: Any
) -> MemorizeResult:
    """Extract training texts or pictures from a model, as `fedsim model memorize` does."""
    return execute(MemorizeSettings, work, data, settings, out, progress)


def work(job: Job[MemorizeSettings]) -> MemorizeResult:
    audit = texts.audit if job.settings.about_text else pictures.audit
    # A downloaded model is large enough to gain from every core.
    with targets.quietly(job.settings.seed, one_thread=job.settings.model is None):
        found = audit(job)
    found["notes"] += ["A placebo run: no canary was trained on."] * job.settings.placebo
    return MemorizeResult(**job.record(), **found)
