"""`fedsim table trace`"""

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


class Test(Record):
    """Measured at thresholds that aim at the chosen FPR: a normal one, and Hoeffding's."""

    defence: str
    method: str
    auc: float
    tpr: Share
    fpr: Share
    hoeffding_tpr: Share
    hoeffding_fpr: Share


class Fishing(Record):
    """Trying the first test on many people, the whole group among them."""

    candidates: int
    false_alarm: float
    precision: float


class Traced(Record):
    row: int
    z: float
    p_value: float
    adjusted_p_value: float


class TraceResult(Judged):
    """Membership inference on released means. The verdict is that of the first defence."""

    command: Literal["table trace"] = "table trace"
    statistics: int
    tests: list[Test] = Field(min_length=1)
    fishing: Fishing
    by_statistics: list[Point]
    matches: list[Traced] = Field(repr=False)


RESULT = TraceResult


def summary(result: TraceResult) -> Summary:
    rows = [
        (
            t.defence,
            t.method,
            f"{t.auc:.3f}",
            str(t.tpr),
            f"{t.fpr.rate:.2%}",
            f"{t.hoeffding_tpr.rate:.1%}, {t.hoeffding_fpr.rate:.1%}",
        )
        for t in result.tests
    ]
    fishing = result.fishing
    among = (
        f"among {fishing.candidates:,} people, some false alarm has a chance of "
        f"{fishing.false_alarm:.1%}, and {fishing.precision:.1%} of alarms are right"
    )
    facts = [("Fishing", among)]
    if result.matches:
        sure = [str(each.row) for each in result.matches if each.adjusted_p_value <= 0.01]
        facts.append(
            (
                "Targets in the real group",
                f"rows {', '.join(sure[:20])}" if sure else "not detected",
            )
        )
    headings = ("Defence", "Test", "AUC", "TPR", "FPR", "Hoeffding's TPR, FPR")
    return replace(judged.summary(result, facts), table=[headings, *rows])


def tables(result: TraceResult) -> dict[str, list[Row]]:
    rows = [
        (str(m.row), f"{m.z:.2f}", f"{m.p_value:.2g}", f"{m.adjusted_p_value:.2g}")
        for m in result.matches[:50]
    ]
    return {
        "matches": [("Row", "z", "p", "p among all targets"), *rows],
        "attacks": judged.table(result.attacks),
    }


def pictures(result: TraceResult) -> dict[str, Picture]:
    lines = {result.tests[0].method: result.by_statistics}
    return {
        "roc": Picture(partial(judged.roc, result)),
        "curve": charts.curves(lines, "Means released", "Members traced"),
    }
