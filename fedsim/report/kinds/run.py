"""`fedsim run`"""

import math
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedsim.report import judged
from fedsim.report.kinds import Summary
from fedsim.report.plots import FAINT, INK, NARROW, NEGATIVE, POSITIVE, WIDE, Picture
from fedsim.report.results import RunResult
from fedsim.report.wording import upload_share

RESULT = RunResult

_MAX_DOTS = 1_200


def summary(result: RunResult) -> Summary:
    utility, cost = result.utility, result.cost
    baseline = f"always guessing the majority gives {utility.majority_baseline:.3f}"
    share = f"{upload_share(result):.0%} of the bare model"
    facts = [
        ("Task accuracy", f"{utility.accuracy:.3f} ({baseline})"),
        ("Upload", f"{cost.bytes_per_client_round:,.0f} bytes per client and round ({share})"),
        ("Time", f"{cost.seconds:.1f} s"),
    ]
    return judged.summary(result, facts)


def pictures(result: RunResult) -> dict[str, Picture]:
    scores = partial(scores_by_round, result)
    height = 0.8 + 1.4 * len(result.trials.scores)
    return {
        "roc": Picture(partial(judged.roc, result)),
        "learning": Picture(partial(learning_curve, result)),
        "scores_wide": Picture(scores, WIDE, height),
        "scores_narrow": Picture(scores, NARROW, height),
    }


def scores_by_round(result: RunResult, figure: Figure) -> None:
    trials = result.trials
    shown = slice(None, None, math.ceil(len(trials.truth) / _MAX_DOTS))
    rounds = np.array(trials.rounds)[shown]
    truth = np.array(trials.truth)[shown]
    panels = figure.subplots(len(trials.scores), sharex=True, squeeze=False)[:, 0]
    for axes, (method, scores) in zip(panels, trials.scores.items(), strict=True):
        for side, colour, marker, label in [
            (truth, POSITIVE, "^", "with the property"),
            (~truth, NEGATIVE, "o", "without it"),
        ]:
            values = np.array(scores)[shown][side]
            axes.scatter(rounds[side], values, 12, colour, marker=marker, label=label, linewidths=0)
        axes.set_ylabel(method)
    panels[-1].set_xlabel("Round")
    panels[-1].xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    figure.align_ylabels()
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=2, markerscale=1.8, handletextpad=0)


def learning_curve(result: RunResult, figure: Figure) -> None:
    axes = figure.subplots()
    rounds = [point.round for point in result.learning_curve]
    accuracy = [point.accuracy for point in result.learning_curve]
    axes.plot(rounds, accuracy, color=INK, label="shared model")
    baseline = result.utility.majority_baseline
    axes.axhline(baseline, color=INK, linestyle=":", linewidth=1, label="majority class")
    if (warmup := result.trials.warmup) > 0:
        axes.axvspan(0, warmup, color=FAINT, alpha=0.7, linewidth=0, label="unscored warm-up")
    axes.set(xlabel="Round", ylabel="Accuracy on the test rows", xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.legend(loc="best")
