"""The result of `fedsim model memorize`."""

from itertools import groupby
from statistics import mean
from typing import Any, Literal

from pydantic import Field

from fedsim.core.plurals import counted
from fedsim.evidence.control import Conclusion
from fedsim.evidence.judgement import AttackResult, Record
from fedsim.evidence.shares import Share
from fedsim.report import charts, judged, remedies, rows_at_risk
from fedsim.report.grids import Png
from fedsim.report.judged import RocPoints
from fedsim.report.opening import Opening, how_surely, what_leaks
from fedsim.report.plots import Picture
from fedsim.report.result import Fact, Row, Summary
from fedsim.report.rows_at_risk import NamesRows
from fedsim.report.wording import too_few
from fedsim.trained.commands.memorize.settings import MAX_CANARIES, MAX_SAMPLES, MemorizeSettings
from fedsim.trained.queries import Queried, cost

_ENOUGH_CANARIES = 8
_METHODS = {
    "exposure": (
        "How far the model prefers a canary's secret to other ones, in bits. Each bit halves the "
        "guesses that an adversary needs."
    ),
    "nearest": "Asks how close the nearest sample is to the picture.",
}


class Planted(Record):
    """A canary, or with no repeats a control. A text scores its exposure in bits, and a picture
    minus its distance to the nearest sample.
    """

    name: str
    repeats: int
    score: float
    extracted: bool


class Ranking(Record):
    method: str
    confirmed: Share
    """The share that is confirmed among the tenth of the samples that it ranks highest."""


class Passage(Record):
    text: str
    confirmed: bool


class MemorizeResult(Queried, NamesRows):
    """What came back out of a generative model. The verdict needs canaries or other pictures."""

    RISK = "copied"

    command: Literal["model memorize"] = "model memorize"
    verdict: Conclusion | None = None
    p_value: float | None = None
    attacks: list[AttackResult] = []
    roc: dict[str, RocPoints] = Field(default={}, repr=False)
    medium: Literal["text", "pictures"]
    samples: int
    confirmed: int
    confirmed_in_others: int | None
    canaries: list[Planted] = Field(repr=False)
    rankings: list[Ranking] = []
    passages: list[Passage] = Field(default=[], repr=False)
    extracted_rows: list[int] = []
    """The rows at risk again, but counted from 1 among the pictures."""
    clusters_png: Png | None = Field(default=None, repr=False)
    samples_png: Png | None = Field(default=None, repr=False)

    @property
    def _repeats_training_data(self) -> bool:
        return self.confirmed > (self.confirmed_in_others or 0)

    def opening(self) -> Opening:
        what = what_leaks(f"some of the {self.medium} that the model was trained on", self.verdict)
        if self._repeats_training_data:
            matches = (
                f"The samples hold {counted(self.confirmed, 'match', 'matches')} with the training "
                f"{self.medium}."
            )
            what = f"{matches} {what}" if self.verdict == "leaks" else matches
        surely = how_surely(self.verdict, self.p_value)
        return Opening(
            what, "Anyone who can draw samples from the model.", surely, *self._next_step()
        )

    def _next_step(self) -> tuple[str, str]:
        settings = self.settings
        changes: dict[str, Any] = {}
        if self.verdict == "leaks" or self._repeats_training_data:
            advice = (
                "Do not release this model yet. Remove repeated records from the training data, or "
                "train with DP-SGD, and audit the new model."
            )
            trains = settings.get("fine_tune") or not (
                settings.get("model") or settings.get("generated")
            )
            if trains and max(settings.get("repeats") or [1]) > 1:
                advice += " This shows what comes back of records that occur only once."
                canaries = settings.get("canaries", 1) * len(settings["repeats"])
                changes = {"repeats": [1], "canaries": min(canaries, MAX_CANARIES)}
        elif self.verdict == "inconclusive":
            return remedies.after_inconclusive(self, MemorizeSettings)
        elif settings.get("generated"):
            advice = "Rare copies show only among many samples. Draw more, and audit those too."
        else:
            advice = "Rare copies show only among many samples, so try more, on another seed."
            samples = max(4 * (settings.get("samples") or self.samples), 40)
            changes = {"samples": min(samples, MAX_SAMPLES), "seed": settings.get("seed", 0) + 1}
        return advice, remedies.command_with(self, MemorizeSettings, changes)

    def terms(self) -> list[Fact]:
        terms = judged.methods(self.attacks, _METHODS)
        if self.canaries:
            terms.append(
                (
                    "Canary",
                    "A record that is planted in the training data, to see whether it comes back. "
                    "Those that were never trained on are the controls.",
                )
            )
        if self.rankings:
            terms.append(
                (
                    "Top tenth",
                    "The samples that one measure of familiarity ranks highest. They are confirmed "
                    "if the training text holds them.",
                )
            )
        return terms

    def summary(self) -> Summary:
        score = "Mean exposure, bits" if self.medium == "text" else "Distance to a sample"
        table: list[Row] = [("Trained on", "Canaries", "Extracted", score)]
        for name, own in _by_repeats(self).items():
            extracted = sum(each.extracted for each in own)
            mean_score = abs(mean(each.score for each in own))
            table.append((name, str(len(own)), str(extracted), f"{mean_score:.2f}"))
        if not self.canaries:
            control = "" if self.confirmed_in_others is None else f"{self.confirmed_in_others:,}"
            table = [
                ("Samples", "Matches in training", "In others"),
                (f"{self.samples:,}", f"{self.confirmed:,}", control),
            ]
        facts = [(f"Top tenth by {r.method}", f"{r.confirmed} confirmed") for r in self.rankings]
        copied = rows_at_risk.fact("Pictures copied", self.rows_at_risk or [])
        copied = copied or rows_at_risk.fact("Pictures copied, counted from 1", self.extracted_rows)
        bad = self.verdict == "leaks" or self._repeats_training_data
        return Summary(table, [*copied, *facts, cost(self)], self.verdict or "", bad)

    def extra_files(self) -> dict[str, str]:
        if self.medium == "text" or self.rows_at_risk is not None:
            return super().extra_files()
        return rows_at_risk.file((row, "copied") for row in self.extracted_rows)

    def tables(self) -> dict[str, list[Row]]:
        passages = [(each.text, "yes" if each.confirmed else "no") for each in self.passages]
        attacks = judged.table(self.attacks, self.verdict)
        return {"passages": [("Sample", "In the training text"), *passages], "attacks": attacks}

    def pictures(self) -> dict[str, Picture]:
        if not self.canaries:
            return {}
        values = [(name, mean(c.extracted for c in own)) for name, own in _by_repeats(self).items()]
        return {"extracted": charts.bars(values, "Canaries extracted", shares=True)}


def why_inconclusive(settings: MemorizeSettings) -> str:
    if settings.trains:
        return too_few("canaries", f"Give --canaries {_ENOUGH_CANARIES}.")
    if settings.planted:
        return too_few("canaries", "List more in --planted, both trained on and with 0 repeats.")
    return too_few("pictures", "Bring more, both of those trained on and of --others.")


def _by_repeats(result: MemorizeResult) -> dict[str, list[Planted]]:
    ordered = sorted(result.canaries, key=lambda each: each.repeats)
    return {
        f"{repeats:,} times" if repeats > 1 else "once" if repeats else "never": list(own)
        for repeats, own in groupby(ordered, lambda each: each.repeats)
    }
