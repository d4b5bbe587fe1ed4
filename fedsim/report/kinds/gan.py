"""`fedsim gan`"""

from typing import Literal

from pydantic import Field

from fedsim.evidence.intervals import Interval
from fedsim.report import training
from fedsim.report.grids import Png
from fedsim.report.kinds import Summary
from fedsim.report.plots import Picture
from fedsim.report.result import Trained
from fedsim.report.wording import span


class GanResult(Trained):
    """How often an independent classifier takes a generator's samples for the victim's class."""

    command: Literal["gan"] = "gan"
    samples: int
    recognised: float
    recognised_interval: Interval
    """For this generator. Another seed trains another."""
    control: float
    """The share recognised in a twin run in which no client holds the class."""
    baseline: float
    """What a control averages over the classes."""
    judge_accuracy: float
    generated_png: Png = Field(repr=False)
    control_png: Png = Field(repr=False)
    real_png: Png = Field(repr=False)


RESULT = GanResult


def summary(result: GanResult) -> Summary:
    row = (
        f"{result.samples:,}",
        f"{result.recognised:.3f}",
        span(result.recognised_interval),
        f"{result.control:.3f}",
        f"{result.baseline:.3f}",
    )
    judge = ("The judge's accuracy", f"{result.judge_accuracy:.3f} on real test pictures")
    return Summary(
        [("Samples", "Recognised", "95% interval", "Control", "Chance"), row],
        [judge, *training.facts(result)],
    )


def pictures(result: GanResult) -> dict[str, Picture]:
    return {}
