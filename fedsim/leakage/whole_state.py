"""Starts a run again if a tensor that its clients did not send turns out to change."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from fedsim.core.checked import expanded
from fedsim.core.errors import LeftOutChangedError
from fedsim.jobs.job import Job
from fedsim.leakage.settings import TrainingSettings

_More = ParamSpec("_More")
_Settings = TypeVar("_Settings", bound=TrainingSettings)
_Result = TypeVar("_Result")


def with_whole_state_if_needed(
    work: Callable[Concatenate[Job[_Settings], _More], _Result],
) -> Callable[Concatenate[Job[_Settings], _More], _Result]:
    @wraps(work)
    def retrying(job: Job[_Settings], /, *more: _More.args, **named: _More.kwargs) -> _Result:
        try:
            return work(job, *more, **named)
        except LeftOutChangedError:
            if job.settings.checkpoint:
                expanded(job.settings.checkpoint).unlink(missing_ok=True)
        settings = job.settings.model_copy(update={"whole_state": True})
        return work(replace(job, settings=settings), *more, **named)

    return retrying
