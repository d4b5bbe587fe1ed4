"""From what a user passed to checked settings and a table, before any long work."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Generic, Self, TypeAlias, TypeVar

from fedsim.core.checked import expanded, validate
from fedsim.core.errors import InputError
from fedsim.core.parts import Parts
from fedsim.data import sources, writing
from fedsim.data.table import Table
from fedsim.jobs import experiment_files
from fedsim.jobs.settings import DataSettings
from fedsim.report import store
from fedsim.report.result import Result, current_versions

Out: TypeAlias = str | PathLike[str] | None
Progress: TypeAlias = Callable[[int, int], None]

_Settings = TypeVar("_Settings", bound=DataSettings, covariant=True)
_Result = TypeVar("_Result", bound=Result)


@dataclass(frozen=True)
class Job(Generic[_Settings]):
    settings: _Settings
    source: sources.Source | None
    parts: Parts
    progress: Progress
    started: float = field(default_factory=time.perf_counter)

    def table(self) -> Table:
        return sources.load(self.given(), *self.settings.landmarks())

    def given(self, name: str | None = None) -> Any:
        """The data; or the path or the object that a setting's `name` stands for."""
        if name is not None:
            return self.parts.given.get(name, name)
        if self.source is None:
            raise InputError("No data is given. Name a table or an experiment file.")
        return self.source

    def other(self, name: str, *landmarks: str) -> Table:
        return sources.load(self.given(name), *landmarks or [""])

    def record(self) -> dict[str, Any]:
        """The fields by which any result can be repeated."""
        return {"settings": self.settings.model_dump(mode="json"), "versions": current_versions()}

    def part(self, at: int, parts: int) -> Self:
        """For one of several equal runs, which share one progress bar."""
        whole = self.progress
        return replace(self, progress=lambda done, total: whole(at * total + done, parts * total))

    def restarted(self) -> Self:
        return replace(self, started=time.perf_counter())

    def seconds(self) -> float:
        return round(time.perf_counter() - self.started, 2)


def silent(done: int, total: int) -> None:
    """The progress that no one asked for."""


def gather(
    data: sources.Source | None, values: Mapping[str, Any], kind: type[DataSettings] = DataSettings
) -> dict[str, Any]:
    """An experiment file's values, if `data` is one, overridden by those that were passed."""
    values = {key: fspath(v) if isinstance(v, PathLike) else v for key, v in values.items()}
    quick = str(values.pop("quick", False)).lower() == "true"
    if experiment_files.is_experiment_file(data):
        stored = experiment_files.read_experiment(expanded(str(data)), kind, quick=quick)
        values = experiment_files.located(stored | values, kind)
        if not values.get("data") and not kind.DATA_OPTIONAL:
            raise InputError(f'{data} names no data. Add a line such as data = "people.csv".')
    elif quick:
        raise InputError("--quick needs an experiment file with a [quick] table. Drop it.")
    elif isinstance(data, str | PathLike):
        values = {"data": fspath(data)} | values
    return values


def prepare(
    kind: type[_Settings],
    data: sources.Source | None,
    values: Mapping[str, Any],
    out: Out,
    progress: Progress | None,
    parts: Parts | None = None,
) -> Job[_Settings]:
    gathered = gather(data, values, kind)
    gathered.pop(experiment_files.VARY, None)
    parts = parts or Parts()
    named = experiment_files.with_files(kind.normalised(gathered), kind, parts.stand_in)
    settings = validate(kind, parts.named(named))
    source = settings.data or (None if experiment_files.is_experiment_file(data) else data)
    inputs: list[object] = [data]
    read = {key: value for key, value in settings if key != kind.OUTPUT}
    experiment_files.with_files(read, kind, lambda _, name: inputs.append(name))
    if out is not None:
        store.check_destination(out, inputs)
    if output := getattr(settings, kind.OUTPUT, None):
        writing.check_output(output, inputs, kind.OUTPUT_ENDINGS or writing.TABLES)
    if checkpoint := _checkpoint(settings):
        writing.check_output(str(checkpoint), [], (".safetensors",))
        if output and checkpoint.resolve() == expanded(output).resolve():
            raise InputError("A finished run deletes its --checkpoint. Give it a name of its own.")
    return Job(settings, source, parts, progress or silent)


def execute(
    kind: type[_Settings],
    work: Callable[[Job[_Settings]], _Result],
    data: sources.Source | None,
    values: Mapping[str, Any],
    out: Out,
    progress: Progress | None,
) -> _Result:
    result = work(job := prepare(kind, data, values, out, progress))
    if out is not None:
        store.save(result, out)
    if checkpoint := _checkpoint(job.settings):
        checkpoint.unlink(missing_ok=True)
    return result


def _checkpoint(settings: DataSettings) -> Path | None:
    name = getattr(settings, "checkpoint", None)
    return expanded(name) if name else None
