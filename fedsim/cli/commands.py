"""Turns a command's function into one that Typer can call."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import typer

from fedsim.jobs import flags
from fedsim.jobs.output import (
    CHECK_FAILED,
    AllowInconclusive,
    Json,
    MaxAuc,
    Out,
    present,
    presenting_unsaved,
    progress_bar,
)

if TYPE_CHECKING:
    from fedsim.jobs.command import Command


def add_command(app: typer.Typer, function: Callable[..., object]) -> None:
    """A function that is not made by `command` declares its own flags for Typer."""
    name, declared = function.__name__.rstrip("_"), getattr(function, "command", None)
    summary = (inspect.getdoc(function) or "").partition("\n\n")[0]
    add = app.command(name, help=summary, rich_help_panel=declared and declared.panel)
    add(_for_typer(declared) if declared else function)


def _for_typer(command: "Command") -> Callable[..., None]:
    kind = command.settings
    takes = dict.fromkeys(["max_auc", "allow_inconclusive"], command.gated)
    takes |= dict.fromkeys(["overrides", "quick"], kind.EXPERIMENT_FILES)

    @flags.with_flags(kind, without=[name for name, taken in takes.items() if not taken])
    def call(
        overrides: flags.Overrides = None,
        quick: flags.Quick = False,
        out: Out = None,
        as_json: Json = False,
        max_auc: MaxAuc = None,
        allow_inconclusive: AllowInconclusive = False,
        **given: Any,
    ) -> None:
        data = given.pop("data", None)
        values = flags.overridden(flags.typed(given, kind), overrides, quick)
        with presenting_unsaved(as_json=as_json), progress_bar("Working") as progress:
            result = command.execute(data, values, out, progress)
        present(
            result, as_json=as_json, out=out, max_auc=max_auc, allow_inconclusive=allow_inconclusive
        )
        if command.failed and command.failed(result):
            raise typer.Exit(CHECK_FAILED)

    return call
