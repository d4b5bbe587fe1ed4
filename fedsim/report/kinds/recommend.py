"""`fedsim recommend`"""

from functools import partial
from typing import Literal

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from pydantic import Field

from fedsim.evidence.intervals import Interval
from fedsim.evidence.judgement import Record
from fedsim.report.kinds import Summary
from fedsim.report.plots import INK, Picture, method_colour
from fedsim.report.result import Result
from fedsim.report.wording import span


class SketchQuality(Record):
    cells: int = Field(gt=0)
    hit_rate: float
    agreement: float
    hit_rate_by_minimum: float
    """With the count-min sketch's own estimates in place of the fitted ones."""


class RecommendResult(Result):
    """How a recommender built from masked sketches compares with the exact one."""

    command: Literal["recommend"] = "recommend"
    hit_rate: float
    hit_rate_interval: Interval
    exact_hit_rate: float
    exact_hit_rate_interval: Interval
    popular_hit_rate: float
    popular_hit_rate_interval: Interval
    agreement: float
    """The share of the exact model's recommendations that the private one makes too."""
    popular_agreement: float
    users: int
    items: int
    cohorts: int
    sketch: tuple[int, int]
    cells: int
    matrix_cells: int = Field(gt=0)
    bytes_per_user: float
    by_size: list[SketchQuality] = Field(min_length=1, repr=False)
    similar: dict[str, list[str]] = Field(repr=False)
    """The private model's nearest neighbours of the most watched items."""
    seconds: float


RESULT = RecommendResult


def summary(result: RecommendResult) -> Summary:
    models = [
        ("private", result.hit_rate, result.hit_rate_interval, result.agreement),
        ("exact", result.exact_hit_rate, result.exact_hit_rate_interval, 1),
        (
            "most popular",
            result.popular_hit_rate,
            result.popular_hit_rate_interval,
            result.popular_agreement,
        ),
    ]
    rows = [
        (name, f"{rate:.3f}", span(ends), f"{agrees:.3f}") for name, rate, ends, agrees in models
    ]
    share = f"{result.cells / result.matrix_cells:.0%} of the co-view matrix"
    facts = [
        ("Users", f"{result.users:,}, in {result.cohorts:,} masked cohorts"),
        (
            "Vector",
            "{:,} views and a {} × {:,} sketch ({})".format(result.items, *result.sketch, share),
        ),
        ("Upload", f"{result.bytes_per_user:,.0f} bytes per user"),
        ("Time", f"{result.seconds:.1f} s"),
    ]
    return Summary([("Model", "Hit rate", "95% interval", "Agreement"), *rows], facts)


def pictures(result: RecommendResult) -> dict[str, Picture]:
    return {name: Picture(partial(_by_size, result, name)) for name in ("hit_rate", "agreement")}


def _by_size(result: RecommendResult, measure: str, figure: Figure) -> None:
    axes, cells = figure.subplots(), [point.cells for point in result.by_size]
    lines, levels = {"private": measure}, (1.0, result.popular_agreement)
    if measure == "hit_rate":
        lines["by minimum"] = "hit_rate_by_minimum"
        levels = result.exact_hit_rate, result.popular_hit_rate
    for at, (label, field) in enumerate(lines.items()):
        values = [getattr(point, field) for point in result.by_size]
        axes.plot(cells, values, "o-", color=method_colour(at), label=label, markersize=4)
    for level, label, style in zip(levels, ("exact", "most popular"), ("--", ":"), strict=True):
        axes.axhline(level, color=INK, linestyle=style, linewidth=1, label=label)
    axes.set(xscale="log", xlabel="Values that a user uploads", ylim=(0, None))
    axes.set_ylabel(measure.replace("_", " ").capitalize())
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter("")
    figure.legend(loc="outside upper center", ncols=2)
