"""The fields that a reconstruction adds to the result of a run."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Literal

from pydantic import Field

from fedsim.core.checked import optional
from fedsim.evidence.intervals import Interval
from fedsim.evidence.judgement import LEVEL, Record
from fedsim.report.grids import Png
from fedsim.report.result import Fact, Row

TITLES = {
    "exact": "Whole records",
    "cells": "Cells",
    "psnr": "PSNR",
    "ssim": "SSIM",
    "rouge_l": "ROUGE-L",
    "tokens": "Tokens",
    "labels": "Labels",
}
_IN_A_SENTENCE = {"psnr": "PSNR", "ssim": "SSIM", "rouge_l": "ROUGE-L"}
_FORMATS = {"psnr": "{:.1f} dB", "ssim": "{:.2f}", "rouge_l": "{:.2f}"}


class Figures(Record):
    """Means over the victim's records. Each is None where it does not apply."""

    exact: float | None = None
    cells: float | None = None
    psnr: float | None = None
    ssim: float | None = None
    rouge_l: float | None = None
    tokens: float | None = None
    labels: float | None = None
    columns: dict[str, float] = optional({})
    """The share of right cells, by column."""

    def given(self) -> dict[str, float]:
        return {name: value for name in TITLES if (value := getattr(self, name)) is not None}

    def quality(self) -> tuple[float, ...]:
        """For choosing the best method."""
        return tuple(getattr(self, name) or 0 for name in TITLES)


class Reconstruction(Figures):
    """What one method rebuilt, over all attacked rounds."""

    method: str
    rows: int
    certified: int
    certified_wrong: int | None
    exact_p_value: float
    """How often chance would rebuild so many more of the victim's records than of unseen ones."""
    intervals: dict[str, Interval]
    control: Figures
    """The same figures for guesses that are the adversary's own records."""
    mean_picture_psnr: float | None = optional()
    """For pictures. A blurred guess can beat the control with no leak, and this one does."""
    by_round: dict[int, Figures] = Field(repr=False)
    seconds: float


class Shown(Record):
    """A record as text: a row's cells, or a text as one cell. Or a picture."""

    cells: list[str] = optional([])
    wrong: list[int] = optional([])
    """The places of the cells that differ from the true ones."""
    png: Png | None = optional()


class Example(Record):
    round: int
    true: Shown
    rebuilt: Shown | None
    """None if the method had no guess left for this record."""
    control: Shown


class Examples(Record):
    """The first of the victim's records, beside the best method's guesses and the control's."""

    kind: Literal["rows", "pictures", "texts"]
    method: str
    headings: list[str]
    records: list[Example]


def best_of(reconstructions: Sequence[Reconstruction]) -> Reconstruction:
    return max(reconstructions, key=Figures.quality)


def mean_of(runs: Sequence[Figures]) -> Figures | None:
    given = [each.given() for each in runs]
    names = (name for name in TITLES if all(name in each for each in given))
    if not runs:
        return None
    return Figures.model_validate({name: fmean(each[name] for each in given) for name in names})


def whole_records(reconstructions: Sequence[Reconstruction]) -> int:
    """The most that one method rebuilt whole, unless chance could explain it."""
    proven = (
        each for each in reconstructions if each.exact_p_value * len(reconstructions) <= LEVEL
    )
    return max((round((each.exact or 0) * each.rows) for each in proven), default=0)


def written(name: str, value: float | None) -> str:
    return "" if value is None else _FORMATS.get(name, "{:.1%}").format(value)


def beside_control(figures: Figures, control: Figures) -> str:
    return ", ".join(
        f"{_IN_A_SENTENCE.get(name, TITLES[name].lower())} {written(name, value)} "
        f"(control {written(name, getattr(control, name))})"
        for name, value in figures.given().items()
    )


def facts(reconstructions: Sequence[Reconstruction]) -> Iterator[Fact]:
    for each in reconstructions:
        figures = beside_control(each, each.control)
        if each.mean_picture_psnr is not None:
            figures += f"; the mean picture gets {written('psnr', each.mean_picture_psnr)}"
        if each.certified:
            wrong = "" if each.certified_wrong is None else f", {each.certified_wrong:,} wrongly"
            figures += f"; {each.certified:,} of {each.rows:,} certified{wrong}"
        yield f"Rebuilt by {each.method}", figures


def tables(reconstructions: Sequence[Reconstruction]) -> dict[str, list[Row]]:
    if not reconstructions:
        return {}
    best = best_of(reconstructions)
    names = [name for name in TITLES if any(name in each.given() for each in reconstructions)]

    def cells(figures: Figures) -> Iterator[str]:
        intervals = figures.intervals if isinstance(figures, Reconstruction) else {}
        for name in names:
            ends = "–".join(written(name, end) for end in intervals.get(name, ()))
            yield written(name, getattr(figures, name)) + (ends and f" ({ends})")

    titles = [TITLES[name] for name in names]
    methods: list[Row] = [("Method", *titles, "Certified")]
    methods += [(each.method, *cells(each), f"{each.certified:,}") for each in reconstructions]
    methods.append(("control", *cells(best.control), ""))
    if best.mean_picture_psnr is not None:
        methods.append(("the mean picture", *cells(Figures(psnr=best.mean_picture_psnr)), ""))
    rounds: list[Row] = [("Round", *titles)]
    rounds += [(f"{number:,}", *cells(each)) for number, each in best.by_round.items()]
    columns: list[Row] = [("Column", best.method, "control")]
    for name, share in best.columns.items():
        columns.append((name, f"{share:.1%}", f"{best.control.columns[name]:.1%}"))
    return {"methods": methods, "rounds": rounds, "columns": columns}
