"""Whether a model gives away a secret column of the records that it was trained on."""

from typing import Literal

import numpy as np
from scipy import stats

from fedsim.core.arrays import Bools
from fedsim.core.errors import InputError
from fedsim.core.plurals import counted
from fedsim.core.streams import Stream
from fedsim.data.sides import Sides, candidates
from fedsim.evidence.control import Conclusion, conclude
from fedsim.evidence.judgement import Record
from fedsim.evidence.shares import Share, paired_p_value
from fedsim.jobs.command import command
from fedsim.jobs.job import Job
from fedsim.jobs.settings import DATA
from fedsim.report import charts, remedies
from fedsim.report.opening import Opening, how_surely, what_leaks
from fedsim.report.plots import Picture
from fedsim.report.result import Fact, Summary
from fedsim.report.terms import MEMBERS
from fedsim.report.wording import too_few
from fedsim.trained import targets
from fedsim.trained.attacks.attribute import AttributeKnowledge, infer
from fedsim.trained.queries import Queried, cost
from fedsim.trained.settings import SplitSettings
from fedsim.trained.study import read_study, read_tables, split, trained_on

_MOST_VALUES = 50
_FEWEST_OWN_ROWS = 20
_BASELINE = "imputation"


class AttributeSettings(SplitSettings):
    secret: str = DATA.option("COL")
    """The column that the adversary wants."""


class Inference(Record):
    method: str
    members: Share
    others: Share
    p_value: float


class AttributeResult(Queried):
    """How often a secret column is guessed with the model, and by imputation without it."""

    command: Literal["model attribute"] = "model attribute"
    verdict: Conclusion
    p_value: float
    accuracy: float
    baseline: float
    majority: float
    methods: list[Inference]

    def opening(self) -> Opening:
        secret = f"more of a member's {self.settings.get('secret')} than the other columns tell"
        advice, values = "Repeat it on another seed.", {"seed": self.settings.get("seed", 0) + 1}
        if self.verdict == "leaks":
            advice, values = (
                "See whether answering with the class alone stops it.",
                {"labels_only": True},
            )
            if self.settings.get("labels_only"):
                advice, values = "Train without that column, or with DP-SGD. Then audit again.", {}
        next_step = advice, remedies.command_with(self, AttributeSettings, values)
        if self.verdict == "inconclusive":
            next_step = remedies.after_inconclusive(self, AttributeSettings)
        return Opening(
            what_leaks(secret, self.verdict),
            "Anyone who can query the model, and knows the rest of a training record.",
            how_surely(self.verdict, self.p_value),
            *next_step,
        )

    def terms(self) -> list[Fact]:
        return [
            MEMBERS,
            (
                _BASELINE,
                "The baseline, which guesses from the other columns and never asks the model.",
            ),
            (
                "confidence",
                "Tries each value, and prefers the one that makes the model surest of the true "
                "label.",
            ),
            ("combined", "Weighs those two together."),
        ]

    def summary(self) -> Summary:
        rows = [(m.method, str(m.members), str(m.others), f"{m.p_value:.2g}") for m in self.methods]
        facts = [("The commonest value", f"{self.majority:.1%} of members"), cost(self)]
        table = [("Method", "Members", "Others", "p"), *rows]
        return Summary(table, facts, self.verdict, self.verdict == "leaks")

    def pictures(self) -> dict[str, Picture]:
        values = [
            (f"{m.method}, {side}", getattr(m, side).rate)
            for m in self.methods
            for side in ("members", "others")
        ]
        return {"accuracy": charts.bars(values, "Secrets guessed", shares=True)}


@command(AttributeSettings)
def attribute(job: Job[AttributeSettings]) -> AttributeResult:
    """Measure whether a classifier gives away a secret column, beside imputation."""
    settings, model = job.settings, targets.given_model(job)
    study = read_study(read_tables(job), settings, model)
    name = study.tables[0].find(settings.secret)
    names = [each.name for each in study.records.columns]
    if name not in names or len(names) < 2:
        raise InputError(
            f'The model must read "{name}" and some other column. Choose another --secret.'
        )
    column = names.index(name)
    secrets = np.nan_to_num(study.cells[:, column], nan=np.inf)
    if not 2 <= len(values := np.unique(secrets)) <= _MOST_VALUES or np.isinf(values[-1]):
        raise InputError(
            f'"{name}" has {counted(len(values), "value")}, or gaps. A secret needs 2 to '
            f"{_MOST_VALUES} in every row: group them into bands, or pass it to --categorical."
        )
    sides = _with_population(split(study, settings))
    rows, truth = candidates(sides, settings.candidates, settings.seed)
    trained = trained_on(sides, placebo=settings.placebo)
    own = sides.population[: max(len(sides.members), 500)]
    own_rows, own_labels = study.cells[own], study.labels[own]
    with targets.seeded_and_quiet(settings.seed):
        target = targets.target(job, study, model, trained, study.labels[trained])
        rng = Stream.ATTACK.rng(settings.seed)
        shadow = target.learner(own_rows, own_labels, rng)
        known = AttributeKnowledge(
            column, values, study.records.levels, own_rows, own_labels, shadow
        )
        hidden = np.where(np.arange(len(names)) == column, values[0], study.cells[rows])
        guesses = infer(target.oracle, known, hidden, study.labels[rows], int(rng.integers(2**32)))
    right = {method: values[guess] == secrets[rows] for method, guess in guesses.items()}
    methods = [_inference(method, each, right[_BASELINE], truth) for method, each in right.items()]
    p_value = min(1, (len(methods) - 1) * min(each.p_value for each in methods))
    best, baseline = min(methods[:-1], key=lambda each: each.p_value), methods[-1].members
    # A model that had memorised its members would still tell nothing about the others.
    perfect = _inference("perfect", truth | right[_BASELINE], right[_BASELINE], truth)
    conclusion = conclude(p_value, if_perfect=(len(methods) - 1) * perfect.p_value)
    finding = (
        f'With the model, the adversary gets "{name}" right for {best.members} of the members and '
        f"{best.others.rate:.1%} of the others. Imputation without it gets {baseline.rate:.1%}."
    )
    if conclusion == "inconclusive":
        fix = "Bring more rows, or choose a --secret that the other columns do not give away."
        if len(rows) // 2 == settings.candidates // 2:
            fix = "Raise --candidates."
        finding += f" {too_few('rows that imputation gets wrong', fix)}"
    notes = [*study.notes, *target.notes]
    if settings.placebo:
        notes.append("A placebo run: the model saw neither set.")
    return AttributeResult(
        verdict=conclusion,
        p_value=p_value,
        finding=finding,
        notes=notes,
        **job.record(),
        accuracy=best.members.rate,
        baseline=baseline.rate,
        majority=np.unique(secrets[rows[truth]], return_counts=True)[1].max() / truth.sum(),
        methods=methods,
        queries=target.oracle.queries,
        hours=target.oracle.hours,
    )


def _with_population(sides: Sides) -> Sides:
    """Without rows of its own, the adversary gets half of the others."""
    if len(sides.population) >= _FEWEST_OWN_ROWS:
        return sides
    if len(sides.others) < 2 * _FEWEST_OWN_ROWS:
        raise InputError(
            f"The adversary needs {_FEWEST_OWN_ROWS} rows of its own. Bring more rows."
        )
    return Sides(sides.members, *np.array_split(sides.others, 2))


def _inference(method: str, right: Bools, imputed: Bools, truth: Bools) -> Inference:
    """A leak must beat imputation, and do better for members: else it is a fact about everyone."""
    wins, losses = (right & ~imputed)[truth].sum(), (imputed & ~right)[truth].sum()
    beats = paired_p_value(int(wins), int(losses))
    counts = [[(right & side).sum(), (~right & side).sum()] for side in (truth, ~truth)]
    return Inference(
        method=method,
        members=Share.of(right[truth].sum(), truth.sum()),
        others=Share.of(right[~truth].sum(), (~truth).sum()),
        p_value=max(beats, stats.fisher_exact(np.array(counts), "greater").pvalue),
    )
