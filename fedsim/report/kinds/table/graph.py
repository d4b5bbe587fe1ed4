"""`fedsim table graph`"""

from typing import Literal

from pydantic import Field

from fedsim.evidence.judgement import Record, Verdict
from fedsim.evidence.shares import Share
from fedsim.report import charts
from fedsim.report.kinds import Row, Summary
from fedsim.report.plots import Picture
from fedsim.report.result import Result

_SHOWN = 10


class Uniqueness(Record):
    """How many nodes have no lookalike, or fewer than four, to one who knows this exactly."""

    knowledge: str
    unique: int
    under_five: int
    k: int


class Located(Record):
    person: str
    candidates: int
    nodes: list[str]


class GraphResult(Result):
    """Who can be found in a graph without names."""

    command: Literal["table graph"] = "table graph"
    verdict: Verdict
    p_value: float
    nodes: int = Field(gt=0)
    ties: int
    uniqueness: list[Uniqueness]
    reidentified: dict[str, Share]
    baseline: float
    people: list[Located] = Field(repr=False)


RESULT = GraphResult


def summary(result: GraphResult) -> Summary:
    rows = [
        (u.knowledge, f"{u.unique:,}", f"{u.under_five:,}", f"{u.k:,}") for u in result.uniqueness
    ]
    facts = [("Graph", f"{result.nodes:,} nodes and {result.ties:,} ties")]
    facts += [
        (each.person, f"node {each.nodes[0]}") for each in result.people if each.candidates == 1
    ][:_SHOWN]
    bad = result.verdict == "leaks" or any(each.candidates == 1 for each in result.people)
    # A small graph cannot beat chance significantly, even where the known ties place people.
    outcome = "" if result.people else result.verdict
    return Summary(
        [("The adversary knows", "Unique nodes", "Under 5 alike", "k"), *rows], facts, outcome, bad
    )


def tables(result: GraphResult) -> dict[str, list[Row]]:
    rows = [(p.person, f"{p.candidates:,}", ", ".join(p.nodes)) for p in result.people[:200]]
    return {"people": [("Person", "Candidates", "Nodes"), *rows]}


def pictures(result: GraphResult) -> dict[str, Picture]:
    values = [(each.knowledge, each.unique / result.nodes) for each in result.uniqueness]
    return {"unique": charts.bars(values, "Nodes without a lookalike", shares=True)}
