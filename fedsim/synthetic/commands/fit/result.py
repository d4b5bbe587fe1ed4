"""The result of `fedsim synth fit`."""

from typing import Literal

from fedsim.core.errors import listing
from fedsim.evidence.judgement import Record
from fedsim.report import charts
from fedsim.report.plots import Picture
from fedsim.report.result import Summary
from fedsim.synthetic.commands.sample import Preview


class Spent(Record):
    """A Gaussian mechanism. Its noise is a multiple of its sensitivity."""

    name: str
    noise: float
    releases: int
    sample_rate: float


class FitResult(Preview):
    """A private generator, and every step that its ε pays for."""

    command: Literal["synth fit"] = "synth fit"
    steps: list[Spent]
    paid: list[str]
    free: list[str]
    cluster_sizes: list[float]

    def summary(self) -> Summary:
        rows = [
            (s.name, f"{s.noise:.3g}", f"{s.releases:,}", f"{s.sample_rate:g}") for s in self.steps
        ]
        facts = [("Generator", str(self.settings.get("output")))]
        if self.paid:
            facts.append(("Domain paid for", listing(self.paid)))
        return Summary([("Step", "Noise multiplier", "Releases", "Sample rate"), *rows], facts)

    def pictures(self) -> dict[str, Picture]:
        sizes = sorted(self.cluster_sizes, reverse=True)[:30]
        bars = [(str(at + 1), size) for at, size in enumerate(sizes)]
        return {"sizes": charts.bars(bars, "Rows, with noise")}
