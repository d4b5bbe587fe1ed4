"""Dates as people write them, as days since 1970."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fedsim.core.arrays import Bools, Floats
from fedsim.data.unreadable import AmbiguousCellError, MixedSpellingsError, UnreadableCellError

PATTERN = r"(\d{1,4}[-/. ]\w{1,9}[-/. ]|[a-z]{3,9} \d{1,2},? |\d{1,2}[a-z]{3})\d{1,4}([ t:,].*)?"
"""Of a date in lower case."""

_DAY_AND_TIME = r"^(\d+|[A-Z]+)([-. /]?)(\d+|[A-Z]+),?[-. /]?(\d+)(?:[ T:]|, |$)(.*)"
_OFFSET = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$"
_YEARS = ("%Y", "%y")
_ONE_WAY = ["%Y/%m/%d"] + [
    f"{order}/{year}" for order in ("%d/%b", "%b/%d", "%d/%B", "%B/%d") for year in _YEARS
]
_TIMES = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p"]
# Python reads the years 00 to 68 as 2000 to 2068, but from 40 on they are as likely to be births.
_EITHER_CENTURY_FROM = np.datetime64("2040-01-01").astype(int)
_FIX = "Write the column's dates as 2024-01-31."


def parse_dates(texts: "pd.Series[str]") -> Floats | None:
    """Each at the time that its cell shows, whatever its zone. None if most cells are no dates."""
    filled = texts.notna().to_numpy()
    texts = texts.str.upper().str.replace(_OFFSET, r"\1", regex=True)
    days = _days(texts, ["ISO8601"])
    both_ways = short_year = np.zeros(len(texts), bool)
    if (others := filled & np.isnan(days)).any():
        parts = texts.where(others).str.extract(re.compile(_DAY_AND_TIME))
        spelt, both_ways = _spelt_days(parts[0] + "/" + parts[2] + "/" + parts[3], parts[1])
        times = (_days(parts[4], _TIMES) % 1 * 86_400e3).round() / 86_400e3
        days = np.where(others, spelt + np.where(parts[4] == "", 0, times), days)
        short_year = ((parts[0].str.len() != 4) & (parts[3].str.len() == 2)).to_numpy()
    if np.isnan(days[filled]).mean() > 0.5:
        return None  # Version numbers, perhaps.
    if (stray := filled & np.isnan(days)).any():
        raise UnreadableCellError(stray, "is not a date like the others", _FIX)
    for doubtful, problem in (
        (both_ways, "may have the day or the month first"),
        (short_year & (days >= _EITHER_CENTURY_FROM), "may lie in this century or in the last"),
    ):
        if doubtful.any():
            one_spelling = _shapes(texts).nunique() == 1
            kind = AmbiguousCellError if one_spelling else MixedSpellingsError
            raise kind(doubtful, problem, _FIX)
    return days


def _shapes(texts: "pd.Series[str]") -> "pd.Series[str]":
    """1/2/2024 and 31/12/2024 have one shape. 2024/2/1 and 1.2.2024 each have another."""
    day = texts.str.replace(r"[ T]\d+:.*", "", regex=True)
    return day.str.replace(r"\d\d?", "0", regex=True).str.replace("[A-Z]+", "A", regex=True)


def _spelt_days(texts: "pd.Series[str]", marks: "pd.Series[str]") -> tuple[Floats, Bools]:
    """The days, and which of them read both ways. Dates with the same mark share an order."""
    days, both_ways = _days(texts, _ONE_WAY), np.zeros(len(texts), bool)
    for mark in marks[np.isnan(days)].dropna().unique():
        own = (marks == mark).to_numpy() & np.isnan(days)
        best, other = sorted(
            (_days(texts[own], [f"{order}/{y}" for y in _YEARS]) for order in ("%d/%m", "%m/%d")),
            key=lambda read: int(np.isnan(read).sum()),
        )
        days[own] = best
        if (swapped := np.isnan(best) & ~np.isnan(other)).any():
            own[own] = swapped
            raise MixedSpellingsError(own, "has its day and month in the other order", _FIX)
        if np.isnan(best).sum() == np.isnan(other).sum():
            both_ways[own] = np.abs(best - other) > 0
    return days, both_ways


def _days(texts: "pd.Series[str]", layouts: Iterable[str]) -> Floats:
    """By the first layout that fits each; NaN if none does."""
    days = np.full(len(texts), np.nan)
    for layout in layouts:
        if (unread := np.isnan(days) & (texts.fillna("") != "").to_numpy()).any():
            dates = pd.to_datetime(texts[unread], format=layout, errors="coerce", utc=True)
            days[unread] = in_days(dates - pd.Timestamp(0, tz="UTC").as_unit("s"))
    return days


def in_days(durations: "pd.Series[pd.Timedelta]") -> Floats:
    return (durations / pd.Timedelta(days=1)).to_numpy(float)
