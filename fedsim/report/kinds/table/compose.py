"""`fedsim table compose`"""

from typing import Literal

from pydantic import Field

from fedsim.evidence.judgement import Record
from fedsim.evidence.shares import Share
from fedsim.report import charts
from fedsim.report.kinds import Row, Summary, first_rows
from fedsim.report.plots import Picture
from fedsim.report.result import Result


class Exposed(Record):
    """The sensitive values that remain possible. None rules nothing out."""

    who: str
    by_release: list[list[str] | None]
    possible: list[str] | None


class ComposeResult(Result):
    """What several releases reveal together."""

    command: Literal["table compose"] = "table compose"
    unit: str
    cases: int
    disclosed: int
    disclosed_by_release: list[int]
    correct: Share | None
    people: list[Exposed] = Field(repr=False)


RESULT = ComposeResult


def _values(values: list[str] | None) -> str:
    return "anything" if values is None else ", ".join(values) or "nothing"


def summary(result: ComposeResult) -> Summary:
    rows = [(each.who, _values(each.possible)) for each in result.people]
    facts = [("Certain values that are right", str(result.correct))] if result.correct else []
    return Summary(first_rows([("Who", "Still possible"), *rows]), facts, bad=result.disclosed > 0)


def tables(result: ComposeResult) -> dict[str, list[Row]]:
    releases = [f"Release {at + 1}" for at in range(len(result.disclosed_by_release))]
    rows = [(p.who, *map(_values, [*p.by_release, p.possible])) for p in result.people[:100]]
    return {"people": [("Who", *releases, "Together"), *rows]}


def pictures(result: ComposeResult) -> dict[str, Picture]:
    alone = [(f"Release {at + 1}", count) for at, count in enumerate(result.disclosed_by_release)]
    return {
        "disclosed": charts.bars([*alone, ("Together", result.disclosed)], result.unit.capitalize())
    }
