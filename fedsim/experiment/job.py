"""From what a user passed to checked settings and a table, before any long work."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Generic, Self, TypeAlias, TypeVar

from fedsim.checked import commas
from fedsim.data import sources
from fedsim.data.table import Table
from fedsim.errors import InputError
from fedsim.experiment import files
from fedsim.experiment.parts import Parts
from fedsim.experiment.settings import TrainingSettings, validate
from fedsim.report import store

Out: TypeAlias = str | PathLike[str] | None
Progress: TypeAlias = Callable[[int, int], None]

_Settings = TypeVar("_Settings", bound=TrainingSettings, covariant=True)


@dataclass(frozen=True)
class Job(Generic[_Settings]):
    settings: _Settings
    source: sources.Source
    parts: Parts
    progress: Progress
    started: float = field(default_factory=time.perf_counter)

    def table(self) -> Table:
        label = self.settings.label
        return sources.load(self.source, landmark=label, otherwise=(commas(label) or [label])[0])

    def restarted(self) -> Self:
        return replace(self, started=time.perf_counter())

    def seconds(self) -> float:
        return round(time.perf_counter() - self.started, 2)


def silent(done: int, total: int) -> None:
    """The progress that no one asked for."""


def gather(data: sources.Source, values: Mapping[str, Any]) -> dict[str, Any]:
    """An experiment file's values, if `data` is one, overridden by those that were passed."""
    values = {key: fspath(v) if isinstance(v, PathLike) else v for key, v in values.items()}
    quick = str(values.pop("quick", False)).lower() == "true"
    if files.is_experiment_file(data):
        stored = files.read_experiment(Path(str(data)).expanduser(), quick=quick)
        values = files.located(stored | values)
        if not values.get("data"):
            raise InputError(f'{data} names no data. Add a line such as data = "people.csv".')
    elif quick:
        raise InputError("--quick needs an experiment file with a [quick] table. Drop it.")
    elif isinstance(data, str | PathLike):
        values = {"data": fspath(data)} | values
    return values


def prepare(
    kind: type[_Settings],
    data: sources.Source,
    values: Mapping[str, Any],
    out: Out,
    progress: Progress | None,
) -> Job[_Settings]:
    gathered = gather(data, values)
    gathered.pop(files.VARY, None)
    parts, named = Parts.taken_from(gathered)
    settings = validate(kind, named)
    source = data if settings.data is None else settings.data
    if out is not None:
        store.check_destination(out, [data, source, settings.images])
    return Job(settings, source, parts, progress or silent)
