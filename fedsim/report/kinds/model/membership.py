"""`fedsim model membership`"""

from functools import partial
from typing import Literal

from pydantic import Field

from fedsim.evidence.judgement import AttackResult, Record
from fedsim.report import judged
from fedsim.report.kinds import Row, Summary
from fedsim.report.kinds.model import Queried, cost
from fedsim.report.plots import Picture
from fedsim.report.result import Judged


class Exposed(Record):
    """A member, by the first method's score."""

    row: int
    label: str
    score: float
    others_as_high: int


class MembershipResult(Queried, Judged):
    """How well a model's answers tell its training records from others."""

    command: Literal["model membership"] = "model membership"
    blind: AttackResult
    member_accuracy: float
    other_accuracy: float
    references: int
    unfit: dict[str, str]
    exposed: list[Exposed] = Field(repr=False)


RESULT = MembershipResult


def summary(result: MembershipResult) -> Summary:
    accuracy = f"{result.member_accuracy:.3f} on members, {result.other_accuracy:.3f} on others"
    facts = [judged.blind_fact(result.blind), ("The model's accuracy", accuracy), cost(result)]
    facts.append(("Most exposed rows", ", ".join(str(each.row) for each in result.exposed[:5])))
    for why in dict.fromkeys(result.unfit.values()):
        facts.append(
            ("Not run", f"{', '.join(m for m in result.unfit if result.unfit[m] == why)}: {why}")
        )
    return judged.summary(result, facts)


def tables(result: MembershipResult) -> dict[str, list[Row]]:
    rows = [
        (str(e.row), e.label, f"{e.score:.4g}", f"{e.others_as_high:,}") for e in result.exposed
    ]
    return {"exposed": [("Row", "Label", "Score", "Others that score as high"), *rows]}


def pictures(result: MembershipResult) -> dict[str, Picture]:
    return {"roc": Picture(partial(judged.roc, result), 5.2, 4.6)}
