"""The flags of `fedsim sweep`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fedsim.jobs.flags import Overrides, Quick, overridden, typed, with_flags
from fedsim.jobs.output import (
    AllowInconclusive,
    Json,
    MaxAuc,
    present,
    presenting_unsaved,
    progress_bar,
)
from fedsim.jobs.reading_settings import ReadingSettings
from fedsim.leakage.commands.sweep.command import sweep_with
from fedsim.leakage.commands.sweep.grid import parse_vary
from fedsim.leakage.settings import RunSettings


@with_flags(ReadingSettings)
def sweep(
    source: Annotated[
        str, Argument(metavar="DATA", help=RunSettings.model_fields["data"].description)
    ],
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=A,B,C",
            help="A setting, or a defence's value such as dp.noise, and its values. Repeatable.",
        ),
    ] = None,
    seeds: Annotated[int, Option(help="Runs for each combination.")] = 3,
    seed: Annotated[int | None, Option(help="The first of the seeds. Default: 0.")] = None,
    jobs: Annotated[int | None, Option(help="Runs at a time. Default: one per core.")] = None,
    engine: Annotated[
        str | None, Option(metavar="NAME", help="flower puts the runs on Ray's workers.")
    ] = None,
    ray_address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Your Ray cluster.")
    ] = None,
    device: Annotated[str | None, Option(metavar="NAME", help="cpu or cuda.")] = None,
    run_config: Annotated[
        list[str] | None,
        Option(metavar="'KEY=VALUE'", help=RunSettings.model_fields["run_config"].description),
    ] = None,
    overrides: Overrides = None,
    quick: Quick = False,
    out: Annotated[
        Path, Option(metavar="DIR", help="For the table, the report and each finished run.")
    ] = Path("fedsim-sweep"),
    as_json: Json = False,
    max_auc: MaxAuc = None,
    allow_inconclusive: AllowInconclusive = False,
    **reading: Any,
) -> None:
    flags = {"engine": engine, "ray_address": ray_address, "device": device, "seed": seed}
    values = overridden(
        typed(flags | reading | {"run_config": run_config}, RunSettings), overrides, quick
    )
    with presenting_unsaved(as_json=as_json), progress_bar("Running") as progress:
        result = sweep_with(
            source,
            values,
            parse_vary(vary or []),
            seeds=seeds,
            jobs=jobs,
            out=out,
            progress=progress,
        )
    present(
        result, as_json=as_json, out=out, max_auc=max_auc, allow_inconclusive=allow_inconclusive
    )
