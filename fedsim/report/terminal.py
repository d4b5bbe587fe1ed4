"""A result's summary in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedsim.core.errors import printable
from fedsim.report.result import Result

_MAX_UNWRAPPED_WIDTH = 30


def show(result: Result) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    summary = result.summary()
    headings, *rows = ([*map(printable, row)] for row in summary.table)
    table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for at, column in enumerate(table.columns[:2]):
        column.no_wrap = all(len(row[at]) <= _MAX_UNWRAPPED_WIDTH for row in rows)
    for row in rows:
        table.add_row(*row)
    console.print(table)
    for label, value in [*summary.facts, *(("Note", note) for note in result.notes)]:
        console.print(printable(f"{label}: {value}"), soft_wrap=True)
    outcome, bad = summary.outcome, summary.bad
    verdict = Text(f"Verdict: {outcome}. " if outcome else "", "bold red" if bad else "bold")
    console.print(Text.assemble("\n", verdict, printable(result.finding)), soft_wrap=True)
