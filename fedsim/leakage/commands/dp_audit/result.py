"""The result of `fedsim dp audit`."""

from typing import Literal, TypeAlias

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from fedsim.core.plurals import counted
from fedsim.evidence.judgement import Record
from fedsim.leakage.canaries.settings import MAX_CANARIES, AppAuditSettings, DpAuditSettings
from fedsim.leakage.commands.calibrate import CalibrationSettings
from fedsim.leakage.next_steps import is_of_an_app, without
from fedsim.leakage.results import CENTRAL_NOISE, server_adds_the_noise
from fedsim.report import remedies
from fedsim.report.command_lines import command_line
from fedsim.report.opening import UNSETTLED, WEAK_EPSILON, Opening, epsilon_meaning
from fedsim.report.plots import INK, NEGATIVE, POSITIVE, Picture
from fedsim.report.result import Fact, Result, Row, Summary

Verdict: TypeAlias = Literal["refuted", "not refuted", "inconclusive"]
_SCORES = {
    "plain": "The score that reads each release as it is.",
    "across rounds": (
        "It takes the last round out of each release, and so finds noise that repeats."
    ),
    "by tensor": "It reads each tensor apart, and so finds one with too little clipping or noise.",
    "later rounds": (
        "It adds up several releases, and so finds momentum that comes before the noise."
    ),
    "heaviest clients": "It reads the clients with the most examples, who may weigh too much.",
}


class Score(Record):
    """One way to read the releases. An absent canary's score would be standard normal."""

    name: str
    canaries: int
    mean: float
    deviation: float


class Histogram(Record):
    score: str
    edges: list[float]
    counts: list[int]


class DpAuditResult(Result):
    """What canaries prove about the ε of a mechanism. The two bounds hold together with 95%."""

    command: Literal["dp audit"] = "dp audit"
    verdict: Verdict
    epsilon: float | None
    """What was tested: the claim, or else the accountant's."""
    accounted_epsilon: float | None = None
    delta: float
    lower_bound: float = 0.0
    """It assumes nothing."""
    gaussian_lower_bound: float | None = None
    """It assumes Gaussian noise, and is None if the scores speak against that."""
    gaussian_objection: str | None = None
    unit: Literal["participant", "record"] | None = None
    adversary: Literal["participant", "server"] | None = None
    method: str = ""
    """Where the canaries entered, and what the adversary saw."""
    canaries: int = 0
    repetitions: int = 0
    """How often the training was run."""
    rounds: int = 0
    """Of one run."""
    allowed_shift: float | None = None
    """The mean score of a canary under the Gaussian mechanism that has this `epsilon`."""
    scores: list[Score] = []
    histogram: Histogram | None = None
    seconds: float

    def opening(self) -> Opening:
        whose = f"one {self.unit or 'participant'}"
        what = {
            "refuted": f"More about {whose} than the ε promises.",
            "not refuted": (
                f"No more about {whose} than the ε allows, as far as these canaries show."
            ),
            "inconclusive": (
                f"It is still unknown whether more leaks about {whose} than is claimed."
            ),
        }[self.verdict]
        if meaning := self._meaning():
            promise = "" if (self.epsilon or 0) > WEAK_EPSILON else ", which promises the following"
            what += f" The claim is ε = {self.epsilon:.3g}{promise}. {meaning}"
        whom = {
            "participant": "One of the clients.",
            "server": "The server.",
            None: "No adversary could be tried.",
        }[self.adversary]
        if self.adversary == "participant" and server_adds_the_noise(self.settings):
            whom += f" {CENTRAL_NOISE}"
        surely = {
            "refuted": "A mechanism that keeps its ε is refuted in at most 1 audit in 20.",
            "not refuted": (
                "This is no proof that the ε holds. Canaries can only show that it fails."
            ),
            "inconclusive": UNSETTLED,
        }[self.verdict]
        return Opening(what, whom, surely, *self._next_step())

    def _meaning(self) -> str:
        if not self.epsilon:
            return ""
        return epsilon_meaning(self.epsilon, self.delta, self.unit or "participant")

    def _next_step(self) -> tuple[str, str]:
        settings = without(self.settings, "attack")
        kind = AppAuditSettings if is_of_an_app(settings) else DpAuditSettings
        if self.verdict == "refuted":
            advice = "Do not publish this ε. Fix the cause that is named above, and audit again."
            if self.unit != "participant" or not self.rounds:
                return advice, ""
            budget = {"epsilon": self.epsilon, "delta": self.delta, "steps": self.rounds}
            advice += (
                " This gives the noise, as a multiple of the clip, that the ε needs if every round "
                "takes every client."
            )
            return advice, command_line("dp calibrate", CalibrationSettings, budget)
        if self.verdict == "inconclusive":
            changes = remedies.remedies(self.finding, settings, kind)
            advice = remedies.advice(changes)
        elif settings.get("placebo"):
            advice, changes = "Audit with canaries that are really sent.", {"placebo": False}
        else:
            advice = (
                "Repeat the audit on another seed with more canaries, which can show a smaller "
                "fault."
            )
            changes = {
                "seed": settings.get("seed", 0) + 1,
                "canaries": min(4 * self.canaries, MAX_CANARIES),
            }
        return advice, remedies.command_with(self, DpAuditSettings, changes, kind)

    def terms(self) -> list[Fact]:
        return [
            (
                "Canary",
                "A made-up client or record with a secret, random direction. The better it shows "
                "in what is released, the larger the true ε must be.",
            ),
            (
                "The accountant",
                "The arithmetic that gives an ε from the noise, the sampling and the rounds.",
            ),
            *(
                (name, meaning)
                for name, meaning in _SCORES.items()
                if any(each.name.startswith(name) for each in self.scores)
            ),
        ]

    def summary(self) -> Summary:
        source = "Claimed" if self.settings.get("claimed_epsilon") else "The accountant's"
        gaussian = self.gaussian_lower_bound
        table: list[Row] = [
            ("Figure", f"ε at δ = {self.delta:g}"),
            (source, "none" if self.epsilon is None else f"{self.epsilon:.3g}"),
            ("Proven with no assumption", f"≥ {self.lower_bound:.2f}"),
            ("Proven for Gaussian noise", "withheld" if gaussian is None else f"≥ {gaussian:.2f}"),
        ]
        if self.accounted_epsilon not in (None, self.epsilon):
            table.insert(2, ("The accountant's", f"{self.accounted_epsilon:.3g}"))
        rounds = "one round" if self.rounds == 1 else f"{self.rounds:,} rounds"
        facts = [
            ("Canaries", f"{self.canaries:,}, in {counted(self.repetitions, 'run')} of {rounds}"),
            ("Method", self.method),
            ("Confidence", "95% for both bounds together, allowing for all that was tried"),
        ]
        facts = facts if self.canaries else []
        if (self.epsilon or 0) > WEAK_EPSILON:
            facts.append(("Large ε", self._meaning()))
        return Summary(table, facts, self.verdict, self.verdict == "refuted")

    def tables(self) -> dict[str, list[Row]]:
        rows = [
            (each.name, f"{each.canaries:,}", f"{each.mean:z.2f}", f"{each.deviation:.2f}")
            for each in self.scores
        ]
        return {"scores": [("Score", "Canaries", "Mean", "Deviation"), *rows]}

    def pictures(self) -> dict[str, Picture]:
        return {"scores": Picture(self._draw, width=6.0)} if self.histogram else {}

    def _draw(self, figure: Figure) -> None:
        assert self.histogram
        axes, edges, counts = figure.subplots(), self.histogram.edges, self.histogram.counts
        density = np.array(counts) / np.diff(edges) / sum(counts)
        axes.stairs(density, edges, fill=True, color=POSITIVE, alpha=0.6, label="Canaries")
        grid = np.linspace(edges[0], edges[-1], 1_000)
        axes.plot(grid, stats.norm.pdf(grid), color=NEGATIVE, label="Had they been absent")
        if self.allowed_shift is not None:
            allowed = stats.norm.pdf(grid, self.allowed_shift)
            axes.plot(grid, allowed, "--", color=INK, label=f"What ε = {self.epsilon:.3g} allows")
        axes.set(xlabel=f"Score ({self.histogram.score})", ylabel="Density")
        figure.legend(loc="outside lower center", ncols=3)
