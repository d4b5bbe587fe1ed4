"""The options and the output that all commands share."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedsim.core.errors import InputError, UnsavedError, printable, without_exiting

if TYPE_CHECKING:
    from fedsim.report.result import Result

CHECK_FAILED = 3


def _check_max_auc(limit: float | None) -> float | None:
    if limit is not None and not 0 <= limit <= 1:
        raise InputError(f"--max-auc cannot be {limit}: it should be between 0 and 1.")
    return limit


_PANEL = "Output"
Json = Annotated[
    bool, typer.Option("--json", help="Print one JSON object instead.", rich_help_panel=_PANEL)
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Write result.json and report.html.", rich_help_panel=_PANEL),
]
MaxAuc = Annotated[
    float | None,
    typer.Option(
        help="Exit with 3 if an attack's AUC is above this, or a run is inconclusive or refused.",
        callback=_check_max_auc,
        rich_help_panel=_PANEL,
    ),
]
AllowInconclusive = Annotated[
    bool,
    typer.Option(
        "--allow-inconclusive",
        help="With --max-auc: only warn of an inconclusive audit, or of a sweep's refused run.",
        rich_help_panel=_PANEL,
    ),
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]


@contextmanager
def progress_bar(doing: str) -> Iterator[Callable[[int, int], None]]:
    """A progress bar on standard error, if that is a terminal. Users' code prints there too."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    with (
        redirect_stdout(sys.stderr),
        without_exiting("One of your own parts"),
        Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            console=Console(stderr=True),
            transient=True,
            disable=not sys.stderr.isatty(),
        ) as bar,
    ):
        task = bar.add_task(doing, total=None)

        def advance(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)

        yield advance


@contextmanager
def presenting_unsaved(*, as_json: bool) -> Iterator[None]:
    """A result is shown even if its files could not be written."""
    try:
        yield
    except UnsavedError as error:
        try:
            _show(error.result, as_json=as_json, out=None)
        except OSError:
            close_stdout()
        raise


def close_stdout() -> None:
    """After a failed write, which Python would otherwise try again as it exits."""
    with suppress(OSError):
        sys.stdout.close()


def present(
    result: "Result",
    *,
    as_json: bool,
    out: Path | None,
    max_auc: float | None = None,
    allow_inconclusive: bool = False,
) -> None:
    from fedsim.jobs.rescue import rescue_result

    try:
        _show(result, as_json=as_json, out=out)
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        raise
    except OSError as error:
        close_stdout()
        kept = rescue_result(result) if out is None else f"It is stored in {out}."
        raise InputError(f"Cannot print the result: {error.strerror}. {kept}") from None
    if max_auc is not None:
        _gate(result, max_auc)
        _gate_unaudited(result, allowed=allow_inconclusive)


def _show(result: "Result", *, as_json: bool, out: Path | None) -> None:
    from fedsim.report import store, terminal

    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False))
    else:
        terminal.show(result)
        if out is not None:
            print(f"\nReport: {printable(str(out / store.REPORT_FILE))}")


def _gate_unaudited(result: "Result", *, allowed: bool) -> None:
    problems = []
    if count := result.inconclusive_audits():
        what = "an audit is" if count == 1 else f"{count:,} audits are"
        problems.append(f"{what} inconclusive, so a low AUC says nothing")
    if refused := result.refused_runs():
        problems.append(f"--max-auc could not check runs that were refused: {refused:,}")
    if not problems:
        return
    problem = f"{', and '.join(problems)}. The report says why"
    if allowed:
        print(f"Warning: {problem}.", file=sys.stderr)
        return
    print(f"Gate failed: {problem}; --allow-inconclusive makes this a warning.", file=sys.stderr)
    raise typer.Exit(CHECK_FAILED)


def _gate(result: "Result", max_auc: float) -> None:
    gated = result.gated_aucs()
    aucs, reversed_below = [auc.value for auc in gated], min(1 - max_auc, 0.5)
    if not aucs:
        print("--max-auc checked nothing: this result holds no attack's AUC.", file=sys.stderr)
    elif (highest := max(aucs)) > max_auc:
        print(f"Gate failed: an AUC of {highest:.4f} is above {max_auc:g}.", file=sys.stderr)
        raise typer.Exit(CHECK_FAILED)
    elif max_auc < 1 and (whole := result.whole_records()):
        print(
            f"Gate failed: whatever the AUC, records came back whole: {whole:,}.", file=sys.stderr
        )
        raise typer.Exit(CHECK_FAILED)
    elif any(auc.interval and auc.interval[1] < reversed_below for auc in gated):
        print(
            f"--max-auc does not fail an AUC of {min(aucs):.4f}, but that tells the two cases "
            "apart too. Are the scores or the files the wrong way round?",
            file=sys.stderr,
        )
