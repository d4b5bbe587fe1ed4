"""Numbers and dates as people write them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from fedsim.core.arrays import Bools, Floats, Ints

DecimalMark: TypeAlias = Literal[".", ","] | None
"""None when there is no way to tell."""

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>"})
LARGEST = 1e30
"""Beyond this, sums of squares and single precision overflow."""
PADDED = r"0\d+"
"""Digits such as 02139, which are a code and not a number."""
_MISSING_QUANTITY = MISSING | {"none", "-", "."}

# A column this full of numbers is a column of numbers with mistakes in it, not one of categories.
_MIN_PARSED_SHARE = 0.8

_UNITS = r"[$€£¥] ?| ?[€%]$"
_NEGATIVE = r"\(\.?\d([\d.,' ]*\d)?%?\)|\d[\d.,' ]*-"
_DATE = r"(\d{1,4}[-/. ]\w{1,9}[-/. ]|[a-z]{3,9} \d{1,2},? )\d{1,4}([ t].*)?"
_DAY_LAYOUTS = ["%Y/%m/%d"] + [
    f"{order}/{year}"
    for order in ("%d/%m", "%m/%d", "%d/%b", "%b/%d", "%d/%B", "%B/%d")
    for year in ("%Y", "%y")
]
_TIME_LAYOUTS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
# Python reads the years 00 to 68 as 2000 to 2068, but from 40 on they are as likely to be births.
_EITHER_CENTURY_FROM = np.datetime64("2040-01-01").astype(int)


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+)"
    return rf"[-+]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|inf(inity)?)"


_PLAIN = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?"


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


@dataclass(frozen=True)
class Quantities:
    """Numbers, or `dates` as days. NaN where missing."""

    values: Floats
    dates: bool


class UnreadableCellError(Exception):
    def __init__(self, among: Bools, problem: str, fix: str = "") -> None:
        super().__init__(problem)
        self.position = int(among.argmax())
        self.fix = fix


def decimal_mark_in(cells: Iterable[str], default: DecimalMark) -> DecimalMark:
    """The mark that cells such as 0,5 or 1.25 show; None if they disagree."""
    shown = {
        tuple(re.fullmatch(_NUMBER[mark], cell.strip()) is not None for mark in ".,")
        for cell in set(cells)
    }
    if (True, False) in shown:
        return None if (False, True) in shown else "."
    return "," if (False, True) in shown else default


def is_number(text: str) -> bool:
    """With either decimal mark."""
    bare = re.sub(_UNITS, "", text.strip().lower())
    return any(re.fullmatch(pattern, bare) for pattern in _NUMBER.values())


def looks_like_date(text: str) -> bool:
    return bool(re.fullmatch(_DATE, text.strip().lower())) and not is_number(text)


def parse_quantities(texts: "pd.Series[str]", counts: Ints, mark: DecimalMark) -> Quantities | None:
    """Distinct cells, seen `counts` times each, as numbers or days; None if they are neither.

    `mark` decides only if no cell shows which mark is the decimal one.
    """
    if mark == "." and _matches(texts, _PLAIN).all():  # Most columns, at a tenth of the cost.
        return Quantities(texts.astype(np.float64).to_numpy(), dates=False)
    texts = texts.str.normalize("NFKC").str.lower().str.replace("−", "-")
    texts = texts.mask(texts.isin(_MISSING_QUANTITY)).str.replace(_UNITS, "", regex=True)
    texts, filled = _with_minus_signs(texts), texts.notna().to_numpy()
    enough = _MIN_PARSED_SHARE * counts[filled].sum()
    with_point, with_comma = (_matches(texts, _NUMBER[mark]) for mark in ".,")
    if counts[with_point | with_comma].sum() >= enough:
        lead = counts[with_point].sum() - counts[with_comma].sum()
        if lead != 0:
            mark = "." if lead > 0 else ","
        return Quantities(_parse_numbers(texts, filled, mark), dates=False)
    if counts[_matches(texts, _DATE)].sum() >= enough:
        days = _parse_dates(texts.str.upper(), filled)
        return None if days is None else Quantities(days, dates=True)
    return None


def _with_minus_signs(texts: "pd.Series[str]") -> "pd.Series[str]":
    """Accountants write -5.5 as (5.5) or 5.5-. But (20,30) may be a range, and (1) a footnote."""
    if not (negative := _matches(texts, _NEGATIVE)).any():
        return texts
    numbers = texts[_matches(texts, "|".join(_NUMBER.values()))]
    pairs = _matches(texts, r"\(\d+, ?\d+\)").any() and not numbers.str.contains(",").any()
    marks = _matches(texts[negative], r"\(\d\)|\d+-").all()  # As in 65-, for an open range.
    if numbers.empty or numbers.str.startswith("-").any() or pairs or marks:
        return texts
    return texts.mask(negative, "-" + texts.str.strip("()%-"))


def _matches(texts: "pd.Series[str]", pattern: str) -> Bools:
    return texts.str.fullmatch(f"({pattern})", na=False).to_numpy()


def _parse_numbers(texts: "pd.Series[str]", filled: Bools, mark: DecimalMark) -> Floats:
    if mark is None and (unclear := _matches(texts, r"[-+]?[1-9]\d{0,2}[.,]\d{3}")).any():
        fix = "Save the file without thousands separators, or with commas between its fields."
        raise UnreadableCellError(unclear, "may hold a decimal mark or a thousands mark", fix)
    mark = mark or "."
    if (stray := filled & ~_matches(texts, _NUMBER[mark])).any():
        raise UnreadableCellError(stray, "is not a number like the others")
    thousands = "[, ']" if mark == "." else "[. ']"
    plain = texts.str.replace(thousands, "", regex=True).str.replace(",", ".")
    return plain.astype(np.float64).to_numpy()


def _parse_dates(texts: "pd.Series[str]", filled: Bools) -> Floats | None:
    slashed = texts.str.replace(r"^(\w+)[-. /](\w+),?[-. /]", r"\1/\2/", regex=True)
    sample = slashed[filled].head(5)
    layouts = (day + time for day in _DAY_LAYOUTS for time in _TIME_LAYOUTS)
    fitting = [layout for layout in layouts if not np.isnan(_days(sample, layout)).all()]
    readings = {"": _days(texts, "ISO8601")} | {each: _days(slashed, each) for each in fitting}
    layout, best = min(readings.items(), key=lambda read: int(np.isnan(read[1]).sum()))
    if np.isnan(best[filled]).mean() > 0.5:
        return None  # Version numbers, perhaps.
    fix = "Write the column's dates as 2024-01-31."
    if (stray := filled & np.isnan(best)).any():
        raise UnreadableCellError(stray, "is not a date like the others", fix)
    for days in readings.values():
        if not np.isnan(days[filled]).any() and (differs := filled & (days != best)).any():
            raise UnreadableCellError(differs, "may have the day or the month first", fix)
    if "%y" in layout and (far := best >= _EITHER_CENTURY_FROM).any():
        raise UnreadableCellError(far, "may lie in this century or in the last", fix)
    return best


def _days(texts: "pd.Series[str]", layout: str) -> Floats:
    dates = pd.to_datetime(texts, format=layout, errors="coerce", utc=True)
    return in_days(dates - pd.Timestamp(0, tz="UTC").as_unit("s"))


def from_days(days: Floats) -> "pd.Series[pd.Timestamp]":
    return pd.Series(pd.to_datetime((days * 86_400).round(), unit="s"))


def in_days(durations: "pd.Series[pd.Timedelta]") -> Floats:
    return (durations / pd.Timedelta(days=1)).to_numpy(float)
