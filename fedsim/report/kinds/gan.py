"""`fedsim gan`"""

import io
from base64 import b64encode
from typing import Literal

import numpy as np
from PIL import Image
from pydantic import Field

from fedsim.arrays import Floats
from fedsim.evidence.intervals import Interval
from fedsim.report import training
from fedsim.report.kinds import Summary
from fedsim.report.plots import Picture
from fedsim.report.results import Trained
from fedsim.report.wording import span

_SIDE = 6
_BASE64 = r"^[A-Za-z0-9+/]+=*$"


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
    generated_png: str = Field(pattern=_BASE64, repr=False)
    control_png: str = Field(pattern=_BASE64, repr=False)
    real_png: str = Field(pattern=_BASE64, repr=False)


RESULT = GanResult


def picture_grid(pictures: Floats) -> str:
    """The first 36 pictures (rows, channels, height, width; from −1 to 1) as a PNG in base64."""
    _, channels, height, width = pictures.shape
    grid = Image.new("RGB", (_SIDE * (width + 1) - 1, _SIDE * (height + 1) - 1), "white")
    for at, picture in enumerate(pictures[: _SIDE**2]):
        pixels = np.rint((picture.transpose(1, 2, 0) + 1) * 127.5).astype(np.uint8)
        place = at % _SIDE * (width + 1), at // _SIDE * (height + 1)
        grid.paste(Image.fromarray(pixels.repeat(3 // channels, axis=2)), place)
    grid.save(encoded := io.BytesIO(), "PNG")
    return b64encode(encoded.getvalue()).decode()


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
