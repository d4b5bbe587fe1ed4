"""`fedsim synth sample`"""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from fedsim.report.grids import Png
from fedsim.report.kinds import Row, Summary
from fedsim.report.plots import Picture
from fedsim.report.result import Holding, Result

if TYPE_CHECKING:
    import pandas as pd


class Preview(Result):
    epsilon: float
    delta: float
    first_rows: dict[str, list[str]] = Field(repr=False)
    samples_png: Png | None = Field(repr=False)


class SampleResult(Preview, Holding):
    """Rows drawn from a private generator."""

    command: Literal["synth sample"] = "synth sample"
    rows: int

    @property
    def table(self) -> "pd.DataFrame | None":
        """None in a result that was loaded."""
        frame: pd.DataFrame | None = self._held.value
        return frame


RESULT = SampleResult


def summary(result: SampleResult) -> Summary:
    row = (
        f"{result.rows:,}",
        f"{result.epsilon:.3g}",
        f"{result.delta:g}",
        result.settings.get("output") or "",
    )
    return Summary([("Rows", "ε", "δ", "File"), row])


def tables(result: Preview) -> dict[str, list[Row]]:
    return {"rows": [tuple(result.first_rows), *zip(*result.first_rows.values(), strict=False)]}


def pictures(result: SampleResult) -> dict[str, Picture]:
    return {}
