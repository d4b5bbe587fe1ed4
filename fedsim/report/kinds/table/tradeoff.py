"""`fedsim table tradeoff`"""

from collections import defaultdict
from typing import Literal

from fedsim.evidence.judgement import Record
from fedsim.report import charts
from fedsim.report.charts import Point
from fedsim.report.kinds import Row, Summary
from fedsim.report.plots import Picture
from fedsim.report.result import Result


class Generalization(Record):
    levels: dict[str, int]
    discernibility: int
    average_class_size: float
    suppressed: int


class Guarantee(Record):
    name: str
    stubbornness: float | None
    release: Generalization | None
    """The best that meets it, if any does."""


class TradeoffResult(Result):
    """The best generalization under each guarantee."""

    command: Literal["table tradeoff"] = "table tradeoff"
    rows: int
    guarantees: list[Guarantee]


RESULT = TradeoffResult


def summary(result: TradeoffResult) -> Summary:
    headings = ("Guarantee", "Stubbornness", "Discernibility", "Class size", "Heights")
    return Summary([headings, *map(_row, result.guarantees)])


def _row(guarantee: Guarantee) -> Row:
    first = guarantee.name, f"{guarantee.stubbornness:,.0f}" if guarantee.stubbornness else ""
    if (best := guarantee.release) is None:
        return (*first, "cannot be met", "", "")
    heights = str(sum(best.levels.values()))
    return (*first, f"{best.discernibility:,}", f"{best.average_class_size:,.0f}", heights)


def pictures(result: TradeoffResult) -> dict[str, Picture]:
    found = {}
    for key, label in (
        ("discernibility", "Discernibility"),
        ("average_class_size", "Average class size"),
    ):
        lines, levels = defaultdict(list), {}
        for each in result.guarantees:
            if each.release and each.stubbornness:
                lines[each.name].append(Point(x=each.stubbornness, y=getattr(each.release, key)))
            elif each.release:
                levels[each.name] = getattr(each.release, key)
        if lines:
            found[key] = charts.curves(
                lines, "Stubbornness", label, levels=levels, log="xy", shares=False
            )
    return found
