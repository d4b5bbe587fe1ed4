"""`fedsim timing`"""

from functools import partial
from typing import Literal, Self

import numpy as np
from matplotlib.figure import Figure
from pydantic import Field, model_validator

from fedsim.evidence.judgement import Record, Verdict
from fedsim.report import training
from fedsim.report.kinds import Row, Summary
from fedsim.report.plots import INK, NARROW, POSITIVE, WIDE, Picture
from fedsim.report.result import Adversary, Trained


class Change(Record):
    """What the adversary found. `round` is the first after the change."""

    round: int
    kind: Literal["appears", "disappears"]
    method: str
    p_value: float


class TrueChange(Record):
    round: int
    kind: str
    error: int | None
    """In rounds, to the nearest change that was found in the same direction."""


class TimingResult(Trained):
    """When an adversary saw a property come and go, beside when it did."""

    command: Literal["timing"] = "timing"
    verdict: Verdict
    p_value: float
    changes: list[Change]
    true_changes: list[TrueChange]
    adversary: Adversary = Field(repr=False)
    rounds: list[int] = Field(min_length=1, repr=False)
    truth: list[bool] = Field(repr=False)
    scores: dict[str, list[float]] = Field(min_length=1, repr=False)

    @model_validator(mode="after")
    def _one_score_per_round(self) -> Self:
        if {len(self.truth), *map(len, self.scores.values())} != {len(self.rounds)}:
            raise ValueError("rounds, truth and scores differ in length")
        return self


RESULT = TimingResult


def summary(result: TimingResult) -> Summary:
    rows: list[Row] = [
        (f"{c.round:,}", c.kind, c.method, f"{c.p_value:.2g}") for c in result.changes
    ]
    truths = [
        (
            f"Truly {change.kind}",
            f"round {change.round:,}; "
            + ("not found" if change.error is None else f"found {abs(change.error)} rounds off"),
        )
        for change in result.true_changes
    ]
    return Summary(
        [
            ("Round", "The property", "Best shown by", "p"),
            *(rows or [("none", "no change found", "", f"{result.p_value:.2g}")]),
        ],
        [*truths, *training.facts(result)],
        result.verdict,
        result.verdict == "leaks",
    )


def pictures(result: TimingResult) -> dict[str, Picture]:
    draw, height = partial(_timeline, result), 1.1 + 1.6 * len(result.scores)
    return {"wide": Picture(draw, WIDE, height), "narrow": Picture(draw, NARROW, height)}


def _timeline(result: TimingResult, figure: Figure) -> None:
    rounds, truth = np.array(result.rounds), np.array(result.truth)
    for axes, scores in training.score_panels(figure, result.scores, "Round"):
        shown = training.thinned(len(rounds))
        full_height = axes.get_xaxis_transform()
        shade = {"color": POSITIVE, "alpha": 0.14, "linewidth": 0, "transform": full_height}
        axes.fill_between(rounds, 0, 1, truth.tolist(), label="property present", **shade)  # type: ignore[arg-type]
        axes.scatter(rounds[shown], scores[shown], 9, INK, linewidths=0, label="score")
        found = [change.round for change in result.changes]
        axes.vlines(found, 0, 1, POSITIVE, "dashed", label="change found", transform=full_height)
    training.legend_above(figure)
