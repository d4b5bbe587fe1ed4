"""`fedsim table deanonymize`"""

import math
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Literal

from pydantic import Field

from fedsim.evidence.judgement import Record
from fedsim.evidence.shares import Share
from fedsim.report import charts, judged
from fedsim.report.charts import Point
from fedsim.report.kinds import Row, Summary
from fedsim.report.plots import Picture
from fedsim.report.result import Judged


class Identification(Record):
    method: str
    known: int
    identified: Share
    misidentified: Share
    false_matches: Share
    """With the target left out of the release."""


class Named(Record):
    person: str
    user: str | None
    score: float


class DeanonymizeResult(Judged):
    """How often a few known ratings name a user. The attacks tell present targets from absent."""

    command: Literal["table deanonymize"] = "table deanonymize"
    users: int
    eligible: int
    identified: float
    false_match_rate: float
    baseline: float
    bound: float
    methods: list[Identification]
    curve: list[Identification] = Field(repr=False)
    matches: list[Named] = Field(repr=False)


RESULT = DeanonymizeResult


def summary(result: DeanonymizeResult) -> Summary:
    rows = [
        (m.method, str(m.identified), str(m.false_matches), f"{m.misidentified.rate:.1%}")
        for m in result.methods
    ]
    facts = [
        ("Users", f"{result.users:,}, of whom {result.eligible:,} have enough ratings"),
        ("Guessing", f"identifies {result.baseline:.3%}"),
        ("The theoretical bound", f"asks for {math.ceil(result.bound):,} known items"),
    ]
    if result.matches:
        named = sum(each.user is not None for each in result.matches)
        facts.append(("Auxiliary people", f"{named:,} of {len(result.matches):,} match a user"))
    headings = ("Method", "Identified", "False matches", "Wrong user")
    return replace(judged.summary(result, facts), table=[headings, *rows])


def tables(result: DeanonymizeResult) -> dict[str, list[Row]]:
    rows = [(m.person, m.user or "no match", f"{m.score:.1f}") for m in result.matches[:100]]
    return {
        "matches": [("Person", "User", "Log odds"), *rows],
        "attacks": judged.table(result.attacks),
    }


def pictures(result: DeanonymizeResult) -> dict[str, Picture]:
    lines = defaultdict(list)
    for each in result.curve:
        for name, share in (("identified", each.identified), ("false", each.false_matches)):
            lines[f"{each.method}, {name}"].append(
                Point(x=each.known, y=share.rate, interval=share.interval)
            )
    return {
        "roc": Picture(partial(judged.roc, result)),
        "curve": charts.curves(lines, "Known ratings", "Share of targets", log=""),
    }
