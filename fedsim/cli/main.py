"""The `fedsim` command."""

import io
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from fedsim.cli import (
    demo,
    dp,
    evidence,
    experiments,
    models,
    protocol,
    report,
    sweep,
    synth,
    tables,
    tally,
)
from fedsim.cli.root_group import HelpfulGroup
from fedsim.core.errors import InputError, printable

BAD_INPUT = 2

app = typer.Typer(
    cls=HelpfulGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
_COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Federated training": [
        demo.demo,
        experiments.run,
        sweep.sweep,
        experiments.timing,
        experiments.gan,
    ],
    "Private analytics": [
        experiments.recommend,
        experiments.median,
        experiments.counts,
        experiments.locations,
    ],
    "Evidence and building blocks": [evidence.evidence, report.report],
}
for panel, commands in _COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(tally.app, name="tally", rich_help_panel="Private analytics")
app.add_typer(tables.app, name="table", rich_help_panel="Releases")
app.add_typer(models.app, name="model", rich_help_panel="Releases")
app.add_typer(synth.app, name="synth", rich_help_panel="Releases")
app.add_typer(protocol.app, name="protocol", rich_help_panel="Evidence and building blocks")
app.add_typer(dp.app, name="dp", rich_help_panel="Evidence and building blocks")


def _print_version(asked: bool) -> None:
    if asked:
        print("fedsim", version("fedsim"))
        raise typer.Exit


@app.callback()
def _fedsim(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """What can an adversary learn from what I share?"""


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(arguments, prog_name="fedsim")
    except InputError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except MemoryError:
        print(
            "Error: out of memory. Use less data, a smaller model or fewer clients.",
            file=sys.stderr,
        )
        sys.exit(BAD_INPUT)
