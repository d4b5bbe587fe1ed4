"""The table and the picture of any result that rests on attacks."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from fedsim.evidence.judgement import AttackResult
from fedsim.report.kinds import Fact, Row, Summary
from fedsim.report.plots import INK, method_colour
from fedsim.report.result import RocPoints
from fedsim.report.wording import attack_name, span


class Attacked(Protocol):
    @property
    def attacks(self) -> list[AttackResult]: ...

    @property
    def roc(self) -> dict[str, RocPoints]: ...

    @property
    def verdict(self) -> str | None: ...


def table(attacks: Sequence[AttackResult]) -> list[Row]:
    headings = ("Method", "AUC", "95% interval", "TPR at 1% FPR", "p", "Verdict")
    return [headings, *(_row(attack, attack_name(attack, attacks)) for attack in attacks)]


def summary(result: Attacked, facts: Iterable[Fact]) -> Summary:
    first = result.attacks[0]
    return Summary(
        table(result.attacks),
        [("Trials", f"{first.trials:,}, of which {first.positives:,} positive"), *facts],
        result.verdict or "",
        result.verdict == "leaks",
    )


def blind_fact(blind: AttackResult) -> Fact:
    return "From the rows alone", f"AUC {blind.auc:.3f} ({span(blind.auc_interval)})"


def _row(attack: AttackResult, name: str) -> Row:
    tpr = attack.tpr_at_fpr.get("0.01")
    return (
        name,
        f"{attack.auc:.3f}",
        span(attack.auc_interval),
        "too few trials" if tpr is None else f"{tpr:.2f}",
        f"{attack.p_value:.2g}",
        attack.verdict,
    )


def roc(result: Attacked, figure: Figure) -> None:
    axes = figure.subplots()
    trials = result.attacks[0]
    rarest = max(trials.positives, trials.trials - trials.positives, 10)
    floor = 0.7 / rarest
    methods = list(dict.fromkeys(attack.method for attack in result.attacks))
    for attack, (name, points) in zip(result.attacks, result.roc.items(), strict=False):
        # Zero has no place on a log axis, so it is drawn just off the edge.
        fpr, tpr = np.maximum([points.fpr, points.tpr], floor * 0.9)
        colour = method_colour(methods.index(attack.method))
        style = "-" if attack.mode == trials.mode else "--"
        axes.plot(fpr, tpr, style, color=colour, label=name, linewidth=1.8)
    axes.plot([floor, 1], [floor, 1], color=INK, linestyle=":", linewidth=1, label="guessing")
    axes.set(xscale="log", yscale="log", xlim=(floor, 1), ylim=(floor, 1.08))
    axes.set(xlabel="False-positive rate", ylabel="True-positive rate")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda rate, _: f"{100 * rate:g}%"))
        axis.set_minor_formatter("")
    axes.legend(loc="lower right")
