"""What all of a report's pictures share: their look, their sizes and their format."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import matplotlib
from matplotlib.figure import Figure

METHOD_COLOURS = [
    "#5b3f9e",
    "#00866b",
    "#8a8f98",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#d55e00",
    "#23272f",
]
POSITIVE, NEGATIVE, INK, FAINT = "#d55e00", "#0072b2", "#23272f", "#e4e6ea"
NARROW, WIDE = 4.2, 8.6
"""Widths in inches. A wide picture needs a narrow version for phones."""

_STYLE = {
    "axes.edgecolor": "#aab0b8",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9.5,
    "grid.color": FAINT,
    "legend.frameon": False,
    "svg.hashsalt": "fedsim",  # The same result gives the same file.
    "text.parse_math": False,
}


@dataclass(frozen=True)
class Picture:
    draw: Callable[[Figure], None]
    width: float = NARROW
    height: float = 3.7

    def svg(self) -> bytes:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            # The tables give the names that the pictures' font cannot draw.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure((self.width, self.height), layout="constrained")
            self.draw(figure)
            drawn = io.BytesIO()
            figure.savefig(drawn, format="svg", metadata={"Date": None, "Creator": None})
        return drawn.getvalue()


def method_colour(at: int) -> str:
    return METHOD_COLOURS[at % len(METHOD_COLOURS)]
