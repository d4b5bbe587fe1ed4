"""The `fedsim` command."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from fedsim.cli import demo, dp, evidence, gan, protocol, report, run, sweep, timing
from fedsim.errors import InputError, printable

BAD_INPUT = 2

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    demo.demo,
    run.run,
    sweep.sweep,
    timing.timing,
    gan.gan,
    evidence.evidence,
    report.report,
):
    app.command()(command)
app.add_typer(protocol.app, name="protocol")
app.add_typer(dp.app, name="dp")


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
