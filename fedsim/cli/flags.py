"""Makes a command's flags from its settings."""

import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, TypeAlias, TypeVar

from typer import Argument, Option

from fedsim.core.checked import flag
from fedsim.jobs.settings import DataSettings

_Command = TypeVar("_Command", bound=Callable[..., None])

Source = Annotated[
    str, Argument(metavar="DATA", help="A table, an experiment.toml, or a bundled name: adult.")
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a setting. Repeatable.")
]
Quick = Annotated[bool, Option("--quick", help="Use the experiment file's shorter setting.")]

Flags: TypeAlias = dict[str, dict[str, tuple[str, str]]]
"""By panel and setting: what the value looks like (empty for a switch), and what it does."""
Arguments: TypeAlias = dict[str, tuple[str, str]]
"""The same for positional settings. The first, `source`, is the data."""

SEED = {"seed": ("N", "The same seed gives the same result.")}

_JOINED = {"ignore", "categorical", "text", "mod", "method", "qi", "on", "drop", "rule_out"}
_REPEATABLE = _JOINED | {"defence", "hierarchy", "rule", "fact", "total", "bounds", "categories"}


def with_flags(
    command: _Command,
    kind: type[DataSettings],
    flags: Flags,
    without: Collection[str],
    arguments: Arguments | None = None,
) -> _Command:
    """Replaces a command's `**` parameter with the settings of `kind`. They are checked there."""
    added = [
        _parameter(name, kind.model_fields[name].default, panel, *described)
        for panel, named in flags.items()
        for name, described in named.items()
        if name in kind.model_fields
    ]
    source, *own, _ = inspect.signature(command).parameters.values()
    kept = (each.replace(kind=each.KEYWORD_ONLY) for each in own if each.name not in without)
    first = [_argument(name, kind, *described) for name, described in (arguments or {}).items()]
    parameters = [*(first or [source]), *added, *kept]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def _argument(name: str, kind: type[DataSettings], metavar: str, text: str) -> inspect.Parameter:
    """Only the first can be required: an experiment file may give the others."""
    required = name == "source" and not kind.DATA_OPTIONAL
    value: Any = list[str] if metavar.endswith("...") else str
    shown = metavar if required or name != "source" else f"[{metavar}]"
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if required else None,
        annotation=Annotated[value | None, Argument(metavar=shown, help=text, show_default=False)],
    )


def _parameter(name: str, default: Any, panel: str, metavar: str, text: str) -> inspect.Parameter:
    if isinstance(default, tuple):
        default = ",".join(map(str, default))
    if (
        metavar
        and isinstance(default, str | int | float)
        and default != ""
        and "Default" not in text
    ):
        text += f" Default: {default}."
    kind: Any = list[str] if name in _REPEATABLE else str if metavar else bool
    option = Option(flag(name), help=text, metavar=metavar or None, rich_help_panel=panel)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def typed(flags: dict[str, Any], assignments: list[str] | None, quick: bool) -> dict[str, Any]:
    """Only what was typed, so that defaults do not override an experiment file."""
    from fedsim.jobs.experiment_files import parse_overrides

    given = {
        name: ",".join(value) if name in _JOINED else value
        for name, value in flags.items()
        if value not in (None, [], False)
    }
    return given | parse_overrides(assignments or []) | ({"quick": True} if quick else {})
