"""`fedsim run`"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedsim.report import judged, training
from fedsim.report.kinds import Fact, Summary
from fedsim.report.plots import FAINT, INK, NARROW, NEGATIVE, POSITIVE, WIDE, Picture
from fedsim.report.result import FINAL_MODEL, FeatureMaps, RunResult
from fedsim.report.wording import span

RESULT = RunResult

_LABEL_MARKERS = "o^sDvP"


def summary(result: RunResult) -> Summary:
    return judged.summary(result, [*_attack_facts(result), *training.facts(result)])


def _attack_facts(result: RunResult) -> Iterator[Fact]:
    if final := [attack.auc for attack in result.attacks if attack.mode == FINAL_MODEL]:
        rounds = max(attack.auc for attack in result.attacks if attack.mode != FINAL_MODEL)
        yield (
            "Best AUC",
            f"{rounds:.3f} from the gradients, {max(final):.3f} from the final model alone",
        )
    if active := result.active:
        best = f"from {active.passive_auc:.3f} to {active.auc:.3f} ({active.gain:+.3f})"
        accuracy = f"from {active.passive_accuracy:.3f} to {result.utility.accuracy:.3f}"
        yield "Gain from steering", f"the best AUC goes {best}"
        yield (
            "Cost of steering",
            f"accuracy goes {accuracy} ({-100 * active.accuracy_cost:+.1f} points)",
        )
    if rule := result.token_rule:
        found = f"recall {rule.recall:.3f} ({span(rule.recall_interval)})"
        if rule.precision_interval:
            found += f", precision {rule.precision:.3f} ({span(rule.precision_interval)})"
            found += f" where guessing gives {rule.baseline_precision:.3f}"
        yield "All tokens seen at once", found


def pictures(result: RunResult) -> dict[str, Picture]:
    scores = partial(_scores_by_trial, result)
    height = 0.8 + 1.4 * len(result.trials.scores)
    drawn = {
        "roc": Picture(partial(judged.roc, result)),
        "learning": Picture(partial(_learning_curve, result)),
        "scores_wide": Picture(scores, WIDE, height),
        "scores_narrow": Picture(scores, NARROW, height),
    }
    if result.active and (features := result.active.features) and features.maps:
        layers = len({each.layer for each in features.maps})
        drawn["maps_wide"] = Picture(partial(_maps, features, True), WIDE, 5.2)
        drawn["maps_narrow"] = Picture(partial(_maps, features, False), NARROW, 0.5 + 2.1 * layers)
    return drawn


def _scores_by_trial(result: RunResult, figure: Figure) -> None:
    trials, shown = result.trials, training.thinned(len(result.trials.truth))
    places = np.array(trials.rounds or range(1, len(trials.truth) + 1))[shown]
    truth = np.array(trials.truth)[shown]
    along, *sides = (
        ("Round", "with the property", "without it")
        if trials.rounds
        else ("Candidate", "member", "non-member")
    )
    for axes, scores in training.score_panels(figure, trials.scores, along):
        for side, colour, marker, label in zip(
            (truth, ~truth), (POSITIVE, NEGATIVE), "^o", sides, strict=True
        ):
            values = scores[shown][side]
            axes.scatter(places[side], values, 12, colour, marker=marker, label=label, linewidths=0)
    training.legend_above(figure)


def _maps(features: FeatureMaps, across: bool, figure: Figure) -> None:
    """The layers run `across` the page or down it."""
    layers = list(dict.fromkeys(each.layer for each in features.maps))
    modes = list(dict.fromkeys(each.mode for each in features.maps))
    shape = (len(modes), len(layers)) if across else (len(layers), len(modes))
    panels = figure.subplots(*shape, squeeze=False)
    colours, labels = np.where(features.has_property, POSITIVE, NEGATIVE), np.array(features.labels)
    for each in features.maps:
        axes = (panels if across else panels.T)[modes.index(each.mode), layers.index(each.layer)]
        for at, marker in enumerate(_LABEL_MARKERS):
            rows = labels % len(_LABEL_MARKERS) == at
            x, y = np.array([each.x, each.y])[:, rows]
            axes.scatter(x, y, 11, colours[rows], marker=marker, linewidths=0, alpha=0.8)
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_title(f"{each.mode}: into layer {each.layer}", fontsize=9)
    for colour, label in ((POSITIVE, "with the property"), (NEGATIVE, "without it")):
        figure.axes[0].scatter([], [], 11, colour, label=label)
    training.legend_above(figure)


def _learning_curve(result: RunResult, figure: Figure) -> None:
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
