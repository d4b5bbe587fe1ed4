"""The result of `fedsim run`."""

from collections.abc import Container, Iterator
from functools import partial
from typing import Any, Final, Literal, Self

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from pydantic import Field, model_validator

from fedsim.aggregation.participation.exposure import Exposure
from fedsim.core.checked import optional
from fedsim.evidence.control import Conclusion, Control
from fedsim.evidence.intervals import Interval
from fedsim.evidence.judgement import Record, added
from fedsim.leakage import results as training
from fedsim.leakage.commands.run.opening import opening
from fedsim.leakage.population import Population
from fedsim.leakage.reconstruction import records as reconstruction
from fedsim.leakage.reconstruction.records import Examples, Reconstruction
from fedsim.leakage.results import AdversaryDescription, Evaluation, TrainingResult
from fedsim.leakage.steering_records import SteeringChoice
from fedsim.report import judged
from fedsim.report.methods import OF_A_MODEL, OF_TRAINING
from fedsim.report.opening import Opening
from fedsim.report.plots import FAINT, INK, NARROW, NEGATIVE, POSITIVE, WIDE, Picture
from fedsim.report.result import Fact, Row, Summary
from fedsim.report.rows_at_risk import NamesMembers
from fedsim.report.wording import span

_LABEL_MARKERS = "o^sDvP"


FINAL_MODEL: Final = "final model"
"""The mode of an attack on the last model of a run."""


class RowCounts(Record):
    total: int
    test: int
    auxiliary: int
    victim: int
    """Those that the game drew on."""
    other_clients: int

    @classmethod
    def of(cls, population: Population, auxiliary: int, victim: int) -> Self:
        return cls(
            total=len(population.labels),
            test=len(population.test),
            auxiliary=auxiliary,
            victim=victim,
            other_clients=sum(map(len, population.clients[1:])),
        )


class Trials(Record):
    """The candidates, or the rounds after the warm-up whose sum held the victim's update."""

    warmup: int
    rounds: list[int]
    """Empty for candidates."""
    truth: list[bool] = Field(min_length=1)
    folds: list[int]
    """Empty where the trials were taken as independent."""
    scores: dict[str, list[float]] = Field(min_length=1)

    @model_validator(mode="after")
    def _one_score_per_trial(self) -> Self:
        if {len(self.rounds or self.truth), *map(len, self.scores.values())} != {len(self.truth)}:
            raise ValueError("rounds, truth and scores differ in length")
        return self


class FeatureMap(Record):
    """A t-SNE map of what one layer reads, in the model that one mode of attack left."""

    layer: str
    mode: str
    x: list[float]
    y: list[float]


class FeatureMaps(Record):
    has_property: list[bool]
    labels: list[int]
    maps: list[FeatureMap]

    @model_validator(mode="after")
    def _one_point_per_row(self) -> Self:
        lengths = {len(side) for each in self.maps for side in (each.x, each.y)}
        if not lengths | {len(self.labels)} <= {len(self.has_property)}:
            raise ValueError("the maps and their rows differ in length")
        return self


class Active(Record):
    """The active run beside a passive one with the same seed. AUCs are each run's best."""

    alpha: float
    choice: SteeringChoice | None = added(None)
    auc: float
    passive_auc: float
    gain: float
    passive_accuracy: float
    accuracy_cost: float
    features: FeatureMaps | None = Field(repr=False)


class TokenRule(Record):
    """Calling a candidate a member once some round has shown all of its tokens."""

    recall: float
    recall_interval: Interval
    precision: float | None
    precision_interval: Interval | None
    baseline_precision: float


class ServerFigures(Record):
    """What the best attack of one server reached."""

    verdict: Conclusion
    auc: float
    auc_interval: Interval
    exact: float | None
    """For reconstruction, the share of the victim's records that it rebuilt whole."""

    def described(self) -> str:
        whole = "" if self.exact is None else f", {self.exact:.1%} of the records whole"
        return f"AUC {self.auc:.3f} ({span(self.auc_interval)}){whole}: {self.verdict}"


class Tampering(Record):
    """A lying server beside an honest one with the same seed."""

    kind: str
    stopped: bool
    """Whether clients refused the lie, so that nothing was unmasked in its rounds."""
    reason: str
    """What stopped the lie, or why nothing did."""
    lying: ServerFigures | None
    """None if none of its rounds gave a sum."""
    honest: ServerFigures | None
    """None if its audit was refused."""


class RunResult(TrainingResult, NamesMembers):
    """The outcome of attacking one federated training run."""

    command: Literal["run"] = "run"
    control: Control | None = added(None)
    doubts: list[str] = optional([])
    """Why a leak that was found may be far larger than the attacks show."""
    rows: RowCounts = Field(repr=False)
    adversary: AdversaryDescription = Field(repr=False)
    trials: Trials = Field(repr=False)
    learning_curve: list[Evaluation] = Field(repr=False)
    unfit: dict[str, str] = optional({})
    """By method, why it gave no scores."""
    active: Active | None = optional()
    tampering: Tampering | None = optional()
    token_rule: TokenRule | None = optional()
    reconstructions: list[Reconstruction] = optional([])
    examples: Examples | None = optional(repr=False)
    participation: Exposure | None = optional(repr=False)
    """What many rounds expose, if clients are sampled or drop out."""

    @classmethod
    def kind_with(cls, fields: Container[str]) -> type["RunResult"]:
        from fedsim.leakage.apps.result import AppResult  # It is built on this class.

        return AppResult if "messages" in fields else cls

    def summary(self) -> Summary:
        facts = [*self.exposed_facts(), *judged.control_facts(self.control)]
        facts += [*_attack_facts(self), *training.facts(self)]
        if self.participation:
            facts.append(self.participation.fact())
        return judged.summary(self, [*self._leading_facts(), *facts])

    def opening(self) -> Opening:
        return opening(self)

    def rounds_left_out(self) -> int:
        """Those of the real training that the audit did not play."""
        return 0

    def settings_for_all_rounds(self) -> dict[str, Any]:
        """The settings that audit the whole of the real training."""
        return self.settings

    def terms(self) -> list[Fact]:
        in_rounds = [each for each in self.attacks if each.mode != FINAL_MODEL]
        on_model = judged.methods((e for e in self.attacks if e.mode == FINAL_MODEL), OF_A_MODEL)
        found = judged.methods(in_rounds, OF_TRAINING.get(self.attacks[0].attack, {}))
        found += [(f"{method}, {FINAL_MODEL}", meaning) for method, meaning in on_model]
        if self.active:
            found.append(
                (
                    "active",
                    "The adversary steers training with its own uploads. A passive one only "
                    "watches.",
                )
            )
        return found

    def _leading_facts(self) -> Iterator[Fact]:
        if lie := self.tampering:
            outcome = "stopped" if lie.stopped else "not stopped"
            yield f"The lie ({lie.kind})", f"{outcome}. {lie.reason}"
            if lie.lying:
                yield "A lying server", lie.lying.described()
            if lie.honest:
                yield "An honest server", lie.honest.described()
        if self.doubts:
            yield "The leak may be larger", " ".join(self.doubts)
        yield from reconstruction.facts(self.reconstructions)
        if training.server_adds_the_noise(self.settings):
            yield "Whom you trust", training.CENTRAL_NOISE

    def tables(self) -> dict[str, list[Row]]:
        return reconstruction.tables(self.reconstructions)

    def whole_records(self) -> int:
        return reconstruction.whole_records(self.reconstructions)

    def inconclusive_audits(self) -> int:
        return int(self.verdict == "inconclusive" or bool(self.doubts))

    def pictures(self) -> dict[str, Picture]:
        scores = partial(_scores_by_trial, self)
        height = 0.8 + 1.4 * len(self.trials.scores)
        drawn = {
            "roc": Picture(partial(judged.roc, self)),
            "learning": Picture(partial(_learning_curve, self)),
            "scores_wide": Picture(scores, WIDE, height),
            "scores_narrow": Picture(scores, NARROW, height),
        }
        if self.active and (features := self.active.features) and features.maps:
            layers = len({each.layer for each in features.maps})
            drawn["maps_wide"] = Picture(partial(_maps, features, True), WIDE, 5.2)
            drawn["maps_narrow"] = Picture(
                partial(_maps, features, False), NARROW, 0.5 + 2.1 * layers
            )
        return drawn


def _attack_facts(result: RunResult) -> Iterator[Fact]:
    if final := [attack.auc for attack in result.attacks if attack.mode == FINAL_MODEL]:
        rounds = max(attack.auc for attack in result.attacks if attack.mode != FINAL_MODEL)
        yield (
            "Best AUC",
            f"{rounds:.3f} from the gradients, {max(final):.3f} from the final model alone",
        )
    if active := result.active:
        best = f"from {active.passive_auc:.3f} to {active.auc:.3f} ({active.gain:+z.3f})"
        accuracy = f"from {active.passive_accuracy:z.3f} to {result.utility.accuracy:z.3f}"
        if active.choice:
            yield "Goal of steering", active.choice.described()
        yield "Gain from steering", f"the best AUC goes {best}"
        yield (
            "Cost of steering",
            f"{result.utility.metric} goes {accuracy} ({-100 * active.accuracy_cost:+z.1f} points)",
        )
    if rule := result.token_rule:
        found = f"recall {rule.recall:.3f} ({span(rule.recall_interval)})"
        if rule.precision_interval:
            found += f", precision {rule.precision:.3f} ({span(rule.precision_interval)})"
            found += f" where guessing gives {rule.baseline_precision:.3f}"
        yield "All tokens seen at once", found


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
    guess, metric = f"guessing {result.utility.guess}", result.utility.metric
    axes.axhline(baseline, color=INK, linestyle=":", linewidth=1, label=guess)
    if (warmup := result.trials.warmup) > 0:
        axes.axvspan(0, warmup, color=FAINT, alpha=0.7, linewidth=0, label="unscored warm-up")
    axes.set(xlabel="Round", ylabel=f"Task {metric} on the test rows", xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.legend(loc="best")
