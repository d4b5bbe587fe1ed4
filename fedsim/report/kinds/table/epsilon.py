"""`fedsim table epsilon`"""

from typing import Literal

from fedsim.evidence.judgement import Record
from fedsim.report import charts
from fedsim.report.charts import Point
from fedsim.report.kinds import Summary
from fedsim.report.plots import Picture
from fedsim.report.result import Result
from fedsim.report.wording import described

_SHOWN = 10


class Belief(Record):
    """That the person has this value, when the release has and lacks their row."""

    value: str
    inside: float
    outside: float


class Stubborn(Record):
    stubbornness: float
    class_i: float | None
    class_ii: float | None


class EpsilonResult(Result):
    """The smallest ε of ε-privacy that a release meets. An ε of None is unbounded."""

    command: Literal["table epsilon"] = "table epsilon"
    epsilon: float | None
    adversary: str
    stubbornness: float | None
    person: dict[str, str]
    """The most exposed one, among those that fit the target."""
    class_rows: int
    beliefs: list[Belief]
    by_stubbornness: list[Stubborn]
    class_iii: float | None


RESULT = EpsilonResult


def summary(result: EpsilonResult) -> Summary:
    rows = [(each.value, f"{each.inside:.5f}", f"{each.outside:.5f}") for each in result.beliefs]
    stubbornness = "infinite" if result.stubbornness is None else f"{result.stubbornness:,g}"
    facts = [
        ("Smallest ε", "unbounded" if result.epsilon is None else f"{result.epsilon:.6g}"),
        ("Adversary", f"class {result.adversary}, stubbornness {stubbornness}"),
        ("Person", f"{described(result.person)}, in a class of {result.class_rows:,}"),
    ]
    headings = ("Value", "Belief with the row", "Without it")
    return Summary([headings, *rows[:_SHOWN]], facts, bad=result.epsilon is None)


def pictures(result: EpsilonResult) -> dict[str, Picture]:
    lines = {
        name: [
            Point(x=p.stubbornness, y=y) for p in result.by_stubbornness if (y := getattr(p, key))
        ]
        for name, key in (("class I", "class_i"), ("class II", "class_ii"))
    }
    own = [("With their row", b.inside) for b in result.beliefs[:1]]
    own += [("Without it", b.outside) for b in result.beliefs[:1]]
    found = {"belief": charts.bars(own, "Belief in their true value", shares=True)}
    if not any(lines.values()):
        return found
    levels = {"class III": result.class_iii} if result.class_iii else {}
    return found | {
        "curve": charts.curves(
            lines, "Stubbornness", "Smallest ε", levels=levels, log="xy", shares=False
        )
    }
