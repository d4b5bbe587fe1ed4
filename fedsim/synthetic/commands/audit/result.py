"""The result of `fedsim synth audit`."""

from functools import partial
from typing import Literal

from pydantic import Field

from fedsim.evidence.judgement import AttackResult, Record
from fedsim.evidence.shares import Share
from fedsim.report import charts, judged
from fedsim.report.grids import Png
from fedsim.report.judged import Judged
from fedsim.report.plots import Picture
from fedsim.report.result import Row, Summary


class Closeness(Record):
    """To the members. Marginals are compared by total variation, from 0 to 1."""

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
    blind: AttackResult
    synthetic_rows: int
    exact_copies: int
    copied_members: Share
    copied_others: Share
    utility: Closeness
    fresh_utility: Closeness
    """That of the others, which shows what sampling alone costs."""
    transfer: Transfer | None
    samples_png: Png | None = Field(repr=False)
    real_png: Png | None = Field(repr=False)

    def summary(self) -> Summary:
        copies = (
            f"{self.exact_copies:,} of {self.synthetic_rows:,} rows equal a member; they cover "
            f"{self.copied_members.rate:.1%} of members and {self.copied_others.rate:.1%} of others"
        )
        facts = [judged.blind_fact(self.blind), ("Exact copies", copies)]
        facts += [
            (name, f"{ours}, against {real} for real rows")
            for name, ours, real in self.tables()["utility"][1:]
        ]
        return judged.summary(self, facts)

    def tables(self) -> dict[str, list[Row]]:
        names = {
            "one_way": "Error of marginals",
            "two_way": "Error of pairs",
            "query_error": "Error of counting queries",
        }
        rows: list[Row] = [
            (name, f"{getattr(self.utility, key):.3f}", f"{getattr(self.fresh_utility, key):.3f}")
            for key, name in names.items()
            if None not in (getattr(self.utility, key), getattr(self.fresh_utility, key))
        ]
        if found := self.transfer:
            rows.append(
                (
                    f"Accuracy (majority {found.majority:.1%})",
                    str(found.synthetic),
                    f"{found.real.rate:.1%}",
                )
            )
        return {"utility": [("Measure", "Synthetic", "Real"), *rows]}

    def pictures(self) -> dict[str, Picture]:
        worst = list(self.utility.by_column.items())
        return {
            "roc": Picture(partial(judged.roc, self)),
            "columns": charts.bars(worst, "Total variation", shares=True),
        }
