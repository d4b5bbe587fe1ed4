"""The result of `fedsim synth audit`."""

from functools import partial
from typing import Literal

from pydantic import Field

from fedsim.evidence.control import Control
from fedsim.evidence.judgement import AttackResult, Record, added
from fedsim.evidence.shares import Share
from fedsim.report import charts, judged
from fedsim.report.grids import Png
from fedsim.report.judged import Judged
from fedsim.report.plots import Picture
from fedsim.report.result import Row, Summary


class Closeness(Record):
    """How far some rows are from the members. Marginals are compared by total variation."""

    one_way: float
    two_way: float | None
    query_error: float
    by_column: dict[str, float]


class Transfer(Record):
    """The accuracy on the others of a classifier trained on each set."""

    synthetic: Share
    real: Share
    majority: float


class AuditResult(Judged):
    """What synthetic rows leak of membership, and how close they are to the real ones."""

    command: Literal["synth audit"] = "synth audit"
    control: Control | None = added(None)
    blind: AttackResult
    synthetic_rows: int
    exact_copies: int
    copied_members: Share
    copied_others: Share
    rows_at_risk: list[int] = added([])
    """The members that a synthetic row equals, by their rows in the user's file."""
    utility: Closeness
    fresh_utility: Closeness
    """The same for the others, which shows what sampling alone costs."""
    transfer: Transfer | None
    samples_png: Png | None = Field(repr=False)
    real_png: Png | None = Field(repr=False)

    def summary(self) -> Summary:
        copies = (
            f"{self.exact_copies:,} of {self.synthetic_rows:,} rows equal a member; they cover "
            f"{self.copied_members.rate:.1%} of members and {self.copied_others.rate:.1%} of others"
        )
        facts = judged.control_facts(self.control)
        facts += [judged.blind_fact(self.blind), ("Exact copies", copies)]
        facts += [
            (name, f"{ours}, against {real} for real rows")
            for name, ours, real in self.tables()["utility"][1:]
        ]
        return judged.summary(self, facts)

    def tables(self) -> dict[str, list[Row]]:
        ours, real = self.utility, self.fresh_utility
        errors = [
            ("Error of marginals", ours.one_way, real.one_way),
            ("Error of pairs", ours.two_way, real.two_way),
            ("Error of counting queries", ours.query_error, real.query_error),
        ]
        rows = [(name, f"{a:.3f}", f"{b:.3f}") for name, a, b in errors if None not in (a, b)]
        if found := self.transfer:
            name = f"Accuracy (majority {found.majority:.1%})"
            rows.append((name, str(found.synthetic), f"{found.real.rate:.1%}"))
        return {"utility": [("Measure", "Synthetic", "Real"), *rows]}

    def pictures(self) -> dict[str, Picture]:
        worst = list(self.utility.by_column.items())
        return {
            "roc": Picture(partial(judged.roc, self)),
            "columns": charts.bars(worst, "Total variation", shares=True),
        }
