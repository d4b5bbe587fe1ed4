"""`fedsim table bounds`"""

from typing import Literal

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from pydantic import Field

from fedsim.evidence.judgement import Record
from fedsim.report.kinds import Row, Summary, first_rows
from fedsim.report.plots import NEGATIVE, POSITIVE, Picture
from fedsim.report.result import Result

_DRAWN = 40


class Cell(Record):
    labels: list[str]
    low: int
    high: int | None
    narrowed: bool


class BoundsResult(Result):
    """The least and the most that each suppressed count can be."""

    command: Literal["table bounds"] = "table bounds"
    forced: int
    cells: list[Cell] = Field(repr=False, min_length=1)


RESULT = BoundsResult


def _tightest(result: BoundsResult) -> list[Cell]:
    return sorted(result.cells, key=lambda cell: (cell.high is None, (cell.high or 0) - cell.low))


def _rows(cells: list[Cell]) -> list[Row]:
    rows = [
        (", ".join(c.labels), f"{c.low:,}", "any" if c.high is None else f"{c.high:,}")
        for c in cells
    ]
    return [("Cell", "At least", "At most"), *rows]


def summary(result: BoundsResult) -> Summary:
    return Summary(first_rows(_rows(_tightest(result))), bad=result.forced > 0)


def tables(result: BoundsResult) -> dict[str, list[Row]]:
    return {"cells": _rows(result.cells)}


def pictures(result: BoundsResult) -> dict[str, Picture]:
    cells = [cell for cell in _tightest(result) if cell.high is not None][:_DRAWN]

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for at, cell in enumerate(cells):
            colour = POSITIVE if cell.low == cell.high else NEGATIVE
            axes.plot([cell.low, cell.high or 0], [at, at], "o-", color=colour, markersize=4)
        axes.set_yticks(range(len(cells)), [", ".join(c.labels)[:30] for c in cells], fontsize=8)
        axes.set(xlabel="Possible counts", ylim=(len(cells), -1))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))

    return {"ranges": Picture(draw, height=0.9 + 0.17 * len(cells))} if cells else {}
