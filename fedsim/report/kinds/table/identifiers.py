"""`fedsim table identifiers`"""

from typing import Literal

from pydantic import Field

from fedsim.evidence.judgement import Record
from fedsim.report import charts
from fedsim.report.kinds import Row, Summary
from fedsim.report.plots import Picture
from fedsim.report.result import Result

_SHOWN = 10


class Flagged(Record):
    column: str
    kind: str
    reason: str
    direct: bool
    """Whether it names a person by itself. Such columns are left out of the sets."""


class ColumnSet(Record):
    columns: list[str]
    unique: int
    share: float


class IdentifiersResult(Result):
    """The columns that identify people, alone or together."""

    command: Literal["table identifiers"] = "table identifiers"
    rows: int = Field(gt=0)
    identifiers: list[Flagged]
    sets: list[ColumnSet]
    unique_by_all: int


RESULT = IdentifiersResult


def _sets(sets: list[ColumnSet]) -> list[Row]:
    rows = [(", ".join(each.columns), f"{each.unique:,}", f"{each.share:.1%}") for each in sets]
    return [("Columns", "Rows singled out", "Share"), *rows]


def summary(result: IdentifiersResult) -> Summary:
    facts = [(each.column, f"{each.kind}, by {each.reason}") for each in result.identifiers]
    facts.append(("All ranked columns", f"single out {result.unique_by_all / result.rows:.1%}"))
    return Summary(_sets(result.sets[:_SHOWN]), facts, bad=bool(result.identifiers))


def tables(result: IdentifiersResult) -> dict[str, list[Row]]:
    return {"rest": _sets(result.sets[_SHOWN:])}


def pictures(result: IdentifiersResult) -> dict[str, Picture]:
    best = {len(each.columns): each for each in result.sets[::-1]}
    values = [(", ".join(best[size].columns), best[size].share) for size in sorted(best)]
    return {"sets": charts.bars(values, "Rows singled out", shares=True)} if values else {}
