"""`fedsim table unperturb`"""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from fedsim.evidence.judgement import Record
from fedsim.report.kinds import Row, Summary
from fedsim.report.plots import NEGATIVE, Picture
from fedsim.report.result import Holding

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Map(Record):
    """How one released column comes from the true ones. Errors are root mean squares."""

    column: str
    slopes: dict[str, float]
    intercept: float
    known_rows: int
    residual: float | None
    error: float | None
    baseline: float | None
    """The error of guessing the known rows' mean."""

    @property
    def formula(self) -> str:
        terms = [f"{slope:.6g} × {name}" for name, slope in self.slopes.items()]
        return " + ".join([*terms, f"{self.intercept:.6g}"]).replace("+ -", "− ")


class UnperturbResult(Holding):
    """The linear map behind a release, and the first of the values that undoing it gives."""

    command: Literal["table unperturb"] = "table unperturb"
    rows: int
    maps: list[Map] = Field(min_length=1)
    ids: list[int | str] = Field(repr=False)
    recovered: dict[str, list[float | None]] = Field(repr=False, min_length=1)

    @property
    def table(self) -> "pd.DataFrame | None":
        """Every recovered row; None in a result that was loaded."""
        frame: pd.DataFrame | None = self._held.value
        return frame


RESULT = UnperturbResult


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.6g}"


def summary(result: UnperturbResult) -> Summary:
    rows = [
        (m.column, m.formula, *map(_figure, (m.residual, m.error, m.baseline))) for m in result.maps
    ]
    return Summary([("Column", "Released as", "Misfit", "Error", "Of a guess"), *rows])


def tables(result: UnperturbResult) -> dict[str, list[Row]]:
    rows = zip(result.ids[:50], *result.recovered.values(), strict=False)
    return {
        "rows": [("Row", *result.recovered), *((str(a), *map(_figure, rest)) for a, *rest in rows)]
    }


def pictures(result: UnperturbResult) -> dict[str, Picture]:
    name, values = next(iter(result.recovered.items()))

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        axes.hist([value for value in values if value is not None], "sturges", color=NEGATIVE)
        axes.set(xlabel=f"Recovered {name[:40]}", ylabel="Rows")

    return {"values": Picture(draw, height=2.8)}
