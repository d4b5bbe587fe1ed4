"""What a generative model gives back of its training data."""

from fedsim.jobs.command import command
from fedsim.jobs.job import Job
from fedsim.trained import targets
from fedsim.trained.commands.memorize import pictures, texts
from fedsim.trained.commands.memorize.result import MemorizeResult
from fedsim.trained.commands.memorize.settings import MemorizeSettings


@command(MemorizeSettings, gated=True)
def memorize(job: Job[MemorizeSettings]) -> MemorizeResult:
    """Extract training data from a language model or a diffusion model."""
    audit = texts.audit if job.settings.about_text else pictures.audit
    # A downloaded model is large enough to gain from every core.
    with targets.seeded_and_quiet(job.settings.seed, one_thread=job.settings.model is None):
        result = audit(job)
    placebo = ["A placebo run: no canary was trained on."] if job.settings.placebo else []
    return result.model_copy(update={"notes": result.notes + placebo})
