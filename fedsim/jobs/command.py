"""Turns a command's settings and its work into the function that users call."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from inspect import Parameter
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

from fedsim.core.checked import expanded
from fedsim.core.settings import Role, Settings
from fedsim.data.sources import Source
from fedsim.jobs.job import Job, Out, Progress, prepare
from fedsim.jobs.rescue import finish
from fedsim.report.result import Result

_Keywords = ParamSpec("_Keywords")
_Settings = TypeVar("_Settings", bound=Settings)
_Result = TypeVar("_Result", bound=Result, covariant=True)


@dataclass(frozen=True)
class Command:
    settings: type[Settings]
    work: Callable[[Job[Any]], Result]
    gated: bool = False
    """Whether it takes `--max-auc`."""
    panel: str | None = None
    """Its heading in the help of its group."""
    failed: Callable[[Any], bool] | None = None
    """Whether a result makes it exit with 3."""

    def execute(
        self, data: Source | None, values: dict[str, Any], out: Out, progress: Progress | None
    ) -> Result:
        job = prepare(self.settings, data, values, out, progress)
        result = self.work(job)
        finish(result, out, job.unsaved)
        for key in job.settings.having(Role.TEMPORARY_FILE):
            if name := getattr(job.settings, key):
                expanded(name).unlink(missing_ok=True)
        return result


class Function(Protocol[_Keywords, _Result]):
    """A command's function, as type checkers see it: its keywords are those of its settings."""

    __name__: str
    command: Command

    def __call__(
        self,
        data: Source | Callable[..., object] | tuple[object, object] | None = None,
        out: Out = None,
        progress: Progress | None = None,
        quick: bool = False,
        *args: _Keywords.args,
        **settings: _Keywords.kwargs,
    ) -> _Result: ...


class FunctionOfTables(Protocol[_Keywords, _Result]):
    """The same for one that takes more tables by position. A `ParamSpec` cannot follow those."""

    __name__: str
    command: Command

    @overload
    def __call__(
        self, data: Source, other: Source, /, *more: Source, **settings: Any
    ) -> _Result: ...

    @overload
    def __call__(
        self,
        data: Source | None = None,
        out: Out = None,
        progress: Progress | None = None,
        quick: bool = False,
        *args: _Keywords.args,
        **settings: _Keywords.kwargs,
    ) -> _Result: ...


def command(
    settings: Callable[_Keywords, _Settings],
    *,
    gated: bool = False,
    panel: str | None = None,
    failed: Callable[[Any], bool] | None = None,
) -> Callable[[Callable[[Job[_Settings]], _Result]], Function[_Keywords, _Result]]:
    """Decorates a command's work. The first line of its docstring is the command's help."""
    kind = cast(type[Settings], settings)

    def decorate(work: Callable[[Job[_Settings]], _Result]) -> Function[_Keywords, _Result]:
        declared = Command(kind, work, gated, panel, failed)

        @wraps(work)
        def function(
            *arguments: Any, out: Out = None, progress: Progress | None = None, **values: Any
        ) -> Result:
            values |= _by_name(arguments, kind, work.__name__)
            return declared.execute(values.pop("data", None), values, out, progress)

        vars(function).update(command=declared, __signature__=_signature(kind, work))
        return cast(Function[_Keywords, _Result], function)

    return decorate


def command_of_tables(
    settings: Callable[_Keywords, _Settings], *, panel: str
) -> Callable[[Callable[[Job[_Settings]], _Result]], FunctionOfTables[_Keywords, _Result]]:
    return command(settings, panel=panel)  # type: ignore[arg-type, return-value]


def with_keywords_of(
    settings: Callable[_Keywords, Settings],
) -> Callable[[Callable[..., _Result]], Function[_Keywords, _Result]]:
    """Lets type checkers see the `**settings` of a function that is written by hand."""

    def decorate(function: Callable[..., _Result]) -> Function[_Keywords, _Result]:
        return cast(Function[_Keywords, _Result], function)

    return decorate


def _by_name(arguments: tuple[Any, ...], kind: type[Settings], function: str) -> dict[str, Any]:
    named, rest = {}, list(arguments)
    for name, flag in kind.arguments().items():
        if rest and flag.takes_the_rest:
            named[name], rest = rest, []
        elif rest and (value := rest.pop(0)) is not None:
            named[name] = value
    if rest:
        raise TypeError(f"{function}() was given too many positional arguments")
    return named


def _signature(kind: type[Settings], work: Callable[..., Result]) -> inspect.Signature:
    """For `help` and for notebooks, which complete keywords from it."""
    defaults = {
        name: None if field.is_required() else field.default
        for name, field in kind.model_fields.items()
    }
    first = [
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=defaults.pop(name))
        for name in kind.arguments()
    ]
    defaults |= {"out": None, "progress": None}
    if kind.EXPERIMENT_FILES:
        defaults["quick"] = False
    rest = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=each) for name, each in defaults.items()
    ]
    return inspect.signature(work).replace(parameters=[*first, *rest])
