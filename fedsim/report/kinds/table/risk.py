"""`fedsim table risk`"""

from itertools import pairwise
from typing import Literal

from fedsim.evidence.judgement import Record
from fedsim.report import charts
from fedsim.report.kinds import Row, Summary
from fedsim.report.plots import Picture
from fedsim.report.result import Result
from fedsim.report.wording import described


class SizeBand(Record):
    """The rows in classes from this size up to the next band's."""

    smallest: int
    rows: int


class Homogeneous(Record):
    values: dict[str, str]
    rows: int
    sensitive: str


class Negation(Record):
    """Against an adversary who can rule out this many values for one person."""

    statements: int
    belief: float
    certain_rows: int


class Measures(Result):
    """The fields from `l` on need a sensitive column."""

    rows: int
    suppressed: int
    k: int
    unique: int
    classes: int
    average_class_size: float
    discernibility: int
    sizes: list[SizeBand]
    l: int | None = None  # noqa: E741
    entropy_l: float | None = None
    recursive_c: dict[str, float | None] = {}
    """By l, the figure that c must be above; None where no c will do."""
    t: float | None = None
    t_equal: float | None = None
    t_ordered: float | None = None
    homogeneous_classes: int | None = None
    homogeneous_rows: int | None = None
    homogeneous: list[Homogeneous] = []
    negations: list[Negation] = []


class RiskResult(Measures):
    """How well a table hides its rows among each other."""

    command: Literal["table risk"] = "table risk"


RESULT = RiskResult


def summary(result: Measures) -> Summary:
    rows = [
        ("k", f"{result.k:,}", "rows in the smallest class"),
        ("Unique rows", f"{result.unique:,}", f"of {result.rows:,} are alone in their class"),
        ("Classes", f"{result.classes:,}", f"of {result.average_class_size:,.1f} rows on average"),
        ("Suppressed rows", f"{result.suppressed:,}", "have * in every quasi-identifier"),
        ("Discernibility", f"{result.discernibility:,}", "lower keeps more detail"),
    ]
    if result.l is not None:
        c = result.recursive_c.get("2")
        rows += [
            ("l", f"{result.l:,}", "sensitive values in the least diverse class"),
            ("Entropy l", f"{result.entropy_l:.4g}", "the same, allowing for their balance"),
            (
                "Recursive c",
                "none" if c is None else f"{c:.4g}",
                "(c, 2)-diverse for any c above it",
            ),
            (
                "t, equal distance",
                f"{result.t_equal:.4f}",
                "the farthest class from the whole table",
            ),
        ]
        if result.t_ordered is not None:
            rows.append(("t, ordered distance", f"{result.t_ordered:.4f}", "the same, by rank"))
        alike = f"hold one value, in {result.homogeneous_rows:,} rows"
        rows.append(("Homogeneous classes", f"{result.homogeneous_classes:,}", alike))
    return Summary(
        [("Measure", "Value", "Meaning"), *rows], bad=bool(result.unique or result.homogeneous_rows)
    )


def tables(result: Measures) -> dict[str, list[Row]]:
    alike = [
        (described(each.values), f"{each.rows:,}", each.sensitive) for each in result.homogeneous
    ]
    negations = [
        (str(each.statements), f"{each.belief:.1%}", f"{each.certain_rows:,}")
        for each in result.negations
    ]
    return {
        "homogeneous": [("Class", "Rows", "Sensitive value"), *alike],
        "negations": [
            ("Values ruled out", "Surest belief", "Rows at risk of certainty"),
            *negations,
        ],
    }


def pictures(result: Measures) -> dict[str, Picture]:
    starts = [band.smallest for band in result.sizes]
    names = [f"{a:,}" if b == a + 1 else f"{a:,}–{b - 1:,}" for a, b in pairwise(starts)]
    names += [f"{start:,} or more" for start in starts[-1:]]
    values = [(name, float(band.rows)) for name, band in zip(names, result.sizes, strict=True)]
    return {"sizes": charts.bars(values, "Rows in classes of that size")}
