"""Makes a command from its settings: it takes data or an experiment file, and a flag for each."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from fedsim.cli.flags import Arguments, Assignments, Flags, Quick, Source, typed, with_flags
from fedsim.cli.output import Json, MaxAuc, Out, present, progress_bar
from fedsim.jobs.settings import DataSettings


def command_for(
    module: str,
    kind: type[DataSettings],
    flags: Flags,
    text: str,
    *,
    gated: bool = False,
    arguments: Arguments | None = None,
) -> Callable[..., None]:
    """`module` has the `work`, and is imported only when it is needed."""

    def command(
        source: Source,
        assignments: Assignments = None,
        quick: Quick = False,
        out: Out = None,
        as_json: Json = False,
        max_auc: MaxAuc = None,
        **given: Any,
    ) -> None:
        from fedsim.jobs.job import execute

        work = import_module(f"fedsim.{module}").work
        with progress_bar("Working") as progress:
            result = execute(kind, work, source, typed(given, assignments, quick), out, progress)
        present(result, as_json=as_json, out=out, max_auc=max_auc)

    command.__name__, command.__doc__ = module.removesuffix(".command").rpartition(".")[2], text
    return with_flags(
        command, kind, flags, without=() if gated else ["max_auc"], arguments=arguments
    )
