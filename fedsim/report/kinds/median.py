"""`fedsim median`"""

from functools import partial
from typing import Literal, Self

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from pydantic import Field

from fedsim.core.arrays import Floats
from fedsim.evidence.judgement import Record
from fedsim.report.kinds import Summary
from fedsim.report.plots import INK, Picture, method_colour
from fedsim.report.result import Result, Spending
from fedsim.report.wording import spending_facts


class Quantile(Record):
    quantile: float
    value: float
    exact: float
    relative_error: float | None
    """None where the exact value is 0."""
    rank_error: float
    """The share of the values that lie between the two."""

    @classmethod
    def of(cls, quantile: float, value: float, exact: float, numbers: Floats) -> Self:
        between = (min(value, exact) < numbers) & (numbers < max(value, exact))
        error = abs(value - exact) / abs(exact) if exact else None
        return cls(
            quantile=quantile,
            value=value,
            exact=exact,
            relative_error=error,
            rank_error=between.mean(),
        )


class Revealed(Record):
    """A range sum that the authorities opened. Both ends are inside."""

    low: float
    high: float
    count: float
    """The median of the rows' sums."""
    row_sums: list[int]
    sensitivity: int


class MedianResult(Result):
    """Quantiles found by opening range sums, and all that was opened."""

    command: Literal["median"] = "median"
    median: float
    exact_median: float
    quantiles: list[Quantile]
    revealed: list[Revealed] = Field(min_length=1, repr=False)
    rows: int
    reporters: int
    resolution: float
    encrypted: bool
    threshold: int
    bytes_per_reporter: int
    spending: Spending | None
    seconds: float


RESULT = MedianResult


def summary(result: MedianResult) -> Summary:
    rows = [
        (
            f"{each.quantile:g}",
            f"{each.value:.10g}",
            f"{each.exact:.10g}",
            "" if each.relative_error is None else f"{each.relative_error:.2%}",
            f"{each.rank_error:.2%}",
        )
        for each in result.quantiles
    ]
    key = f"ElGamal; it takes {result.threshold} authorities to decrypt"
    facts = [
        (
            "Values",
            f"{result.rows:,}, to the nearest {result.resolution:.4g}",
        ),
        ("Encryption", key if result.encrypted else "skipped; it would give the same figures"),
        ("Upload", f"{result.bytes_per_reporter:,} bytes per reporter, encrypted"),
        ("Revealed", f"the number of values, and {len(result.revealed)} range sums"),
        *spending_facts(result.spending, "replacing one value"),
        ("Time", f"{result.seconds:.1f} s"),
    ]
    return Summary([("Quantile", "Private", "Exact", "Error", "Rank error"), *rows], facts)


def pictures(result: MedianResult) -> dict[str, Picture]:
    return {"ranges": Picture(partial(_ranges, result))}


def _ranges(result: MedianResult, figure: Figure) -> None:
    axes, steps = figure.subplots(), range(1, len(result.revealed) + 1)
    lows, highs = zip(*((each.low, each.high) for each in result.revealed), strict=True)
    axes.hlines(steps, lows, highs, method_colour(0), linewidth=4, capstyle="round", label="opened")
    axes.axvline(result.median, color=INK, linestyle=":", linewidth=1, label="median")
    axes.set(xlabel=str(result.settings.get("column")), ylabel="Step")
    axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=2)
