"""`fedsim locations`"""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
from matplotlib.figure import Figure
from pydantic import Field

from fedsim.evidence.judgement import AttackResult, Record, joint_p_value, verdict
from fedsim.report import judged
from fedsim.report.kinds import Row, Summary
from fedsim.report.plots import INK, Picture, method_colour
from fedsim.report.result import Judged
from fedsim.report.wording import span


class Condition(Record):
    group_size: int
    noise: float
    epsilon: float | None
    """For adding or removing the person with the most visits."""
    attacks: list[AttackResult] = Field(min_length=1)

    @property
    def best(self) -> AttackResult:
        return max(self.attacks, key=lambda attack: attack.auc)


class LocationsResult(Judged):
    """Membership inference on counts of visits. The verdict is that of the first condition."""

    command: Literal["locations"] = "locations"
    conditions: list[Condition] = Field(min_length=1)
    people: int
    cells: int
    most_cells: int


RESULT = LocationsResult


def summary(result: LocationsResult) -> Summary:
    data = f"{result.people:,} people in {result.cells:,} cells; one was in {result.most_cells:,}"
    headings = ("Group", "Noise", "ε", "Best method", "AUC", "95% interval", "Verdict")
    return replace(
        judged.summary(result, [("Data", data)]), table=[headings, *map(_row, result.conditions)]
    )


def _row(condition: Condition) -> Row:
    return (
        f"{condition.group_size:,}",
        f"{condition.noise:g}",
        "none"
        if condition.epsilon is None
        else f"{condition.epsilon:,.{2 * (condition.epsilon < 100)}f}",
        condition.best.method,
        f"{condition.best.auc:.3f}",
        span(condition.best.auc_interval),
        verdict(joint_p_value(condition.attacks)),
    )


def pictures(result: LocationsResult) -> dict[str, Picture]:
    return {
        "roc": Picture(partial(judged.roc, result)),
        "noise": Picture(partial(_by_noise, result)),
    }


def _by_noise(result: LocationsResult, figure: Figure) -> None:
    axes, by_size = figure.subplots(), defaultdict(list)
    for condition in sorted(result.conditions, key=lambda condition: condition.noise):
        by_size[condition.group_size].append(condition)
    for at, (size, conditions) in enumerate(by_size.items()):
        noise, colour = [each.noise for each in conditions], method_colour(at)
        axes.plot(
            noise,
            [each.best.auc for each in conditions],
            "o-",
            color=colour,
            label=f"{size} people",
        )
        low, high = np.transpose([each.best.auc_interval for each in conditions])
        axes.fill_between(noise, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.axhline(0.5, color=INK, linestyle=":", linewidth=1, label="guessing")
    axes.set_xscale("symlog", linthresh=1)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="Scale of the noise on each count", ylabel="AUC of the best attack")
    axes.set_xlim(left=-0.1)
    figure.legend(loc="outside upper center", ncols=3)
