"""`fedsim counts`"""

from functools import partial
from itertools import islice
from typing import Literal, Self

import numpy as np
from matplotlib.figure import Figure
from pydantic import Field, model_validator

from fedsim.evidence.judgement import Record
from fedsim.report.kinds import Summary
from fedsim.report.plots import INK, METHOD_COLOURS, Picture
from fedsim.report.result import Result, Spending
from fedsim.report.wording import spending_facts

_MAX_ROWS, _MAX_BARS, _MAX_TICKS = 60, 20, 12


class Histogram(Record):
    name: str
    """The value of `--by`; empty without it."""
    counts: list[int]
    exact: list[int]


class CountsResult(Result):
    """Histograms that were added up under masks."""

    command: Literal["counts"] = "counts"
    values: list[str] = Field(min_length=1)
    histograms: list[Histogram] = Field(min_length=1)
    mean_error: float
    noise_deviation: float
    bytes_per_client: float
    spending: Spending | None
    seconds: float

    @model_validator(mode="after")
    def _one_count_per_value(self) -> Self:
        if {len(side) for each in self.histograms for side in (each.counts, each.exact)} != {
            len(self.values)
        }:
            raise ValueError("values and counts differ in length")
        return self


RESULT = CountsResult


def summary(result: CountsResult) -> Summary:
    rows = (
        (each.name, value, f"{count:,}", f"{exact:,}")
        for each in result.histograms
        for value, count, exact in zip(result.values, each.counts, each.exact, strict=True)
    )
    by, hidden = result.settings.get("by"), len(result.histograms) * len(result.values) - _MAX_ROWS
    table = [
        (str(by), str(result.settings.get("column")), "Private", "Exact"),
        *islice(rows, _MAX_ROWS),
    ]
    facts = [
        *[("Not shown", f"{hidden:,} more counts, which are in the JSON")] * (hidden > 0),
        *[("Noise", f"a deviation of {result.noise_deviation:.3g} in each count")]
        * bool(result.spending),
        *spending_facts(result.spending, "adding or removing one row of each release"),
        ("Upload", f"{result.bytes_per_client:,.0f} bytes per client and release"),
        ("Time", f"{result.seconds:.1f} s"),
    ]
    return Summary([row if by else row[1:] for row in table], facts)


def pictures(result: CountsResult) -> dict[str, Picture]:
    return {
        "counts": Picture(
            partial(_lines if len(result.histograms) > 1 else _bars, result), height=4
        )
    }


def _largest(result: CountsResult, count: int) -> list[int]:
    totals = np.sum([each.counts for each in result.histograms], axis=0)
    return sorted(np.argsort(-totals, kind="stable")[:count].tolist())


def _bars(result: CountsResult, figure: Figure) -> None:
    axes, shown, [only] = figure.subplots(), _largest(result, _MAX_BARS), result.histograms
    rows = np.arange(len(shown))
    axes.barh(
        rows, np.take(only.counts, shown), 0.7, color=METHOD_COLOURS[0], alpha=0.7, label="private"
    )
    axes.scatter(np.take(only.exact, shown), rows, 60, INK, marker="|", label="exact")
    axes.set_yticks(rows, [result.values[at][:24] for at in shown])
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    figure.legend(loc="outside upper center", ncols=2)


def _lines(result: CountsResult, figure: Figure) -> None:
    axes, names = figure.subplots(), [each.name[:12] for each in result.histograms]
    for at, colour in zip(_largest(result, len(METHOD_COLOURS)), METHOD_COLOURS, strict=False):
        axes.plot([each.exact[at] for each in result.histograms], color=colour, linewidth=1)
        private = [each.counts[at] for each in result.histograms]
        axes.plot(private, "o", color=colour, markersize=4, label=f" {result.values[at][:20]}")
    ticks = slice(None, None, -(-len(names) // _MAX_TICKS))
    axes.set_xticks(
        np.arange(len(names))[ticks], names[ticks], rotation=60 * (max(map(len, names)) > 3)
    )
    axes.set(xlabel=str(result.settings.get("by")), ylabel="Count")
    figure.legend(loc="outside upper center", ncols=3, handletextpad=0)
