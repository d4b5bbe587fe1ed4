"""How a generalized value is written, and how one is read, whichever tool wrote it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedsim.data.table import category_key

SUPPRESSED = "*"
ANY = "(any)"
"""Stands in for one star in a class that would otherwise look suppressed."""
OTHER = "(other)"
"""Every value that the column does not name."""
OR_MISSING = " or missing"

MAX_LISTED = 50
_SECONDS_A_DAY = 86_400

_END = r"(\d{4}-\d\d-\d\d(?:t[\d:.]+)?|[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_THOUSANDS = re.compile(r"[$€£]|(?<=\d),(?=\d{3}\b)")
_BRACKETS = re.compile(rf"([\[(\]]) ?{_END} ?(?:[,;–-]|\.\.) ?{_END} ?([\])\[])")
_DASH = re.compile(rf"{_END} ?(?:[–—~-]|\.\.|to) ?{_END}")
_ONE_SIDED = {
    "<=": rf"(?:<=|≤|up to) ?{_END}|{_END} (?:and|or) (?:under|less|fewer|below)",
    ">=": rf"(?:>=|≥|from) ?{_END}|{_END} ?(?:\+|(?:and|or) (?:over|more|above|older))",
    "<": rf"(?:<|under|below|less than) ?{_END}",
    ">": rf"(?:>|over|above|more than) ?{_END}",
}


@dataclass(frozen=True)
class ValueRange:
    """The numbers, or the dates as days, from `low` to `high` with both included."""

    low: float
    high: float


def spelt(number: float, dates: bool = False) -> str:
    """The one spelling of a number, or of a date given in days.

    >>> spelt(30.0), spelt(0.25), spelt(365, dates=True)
    ('30', '0.25', '1971-01-01')
    """
    if dates:
        moment = str(np.datetime64(round(number * _SECONDS_A_DAY * 1e6), "us"))
        return moment.rstrip("0").removesuffix(".").removesuffix("T00:00:00")
    return str(int(number)) if number % 1 == 0 and abs(number) < 2**53 else repr(float(number))


def rounded(number: float) -> float:
    """Rounds to 12 digits, which removes floating-point error such as that of 0.1 + 0.2."""
    return float(f"{number:.12g}")


def of_span(low: float, high: float, dates: bool = False) -> str:
    """In brackets, since a spreadsheet would turn 1-5 into a date."""
    return spelt(low, dates) if low == high else f"[{spelt(low, dates)}, {spelt(high, dates)}]"


def of_set(values: Sequence[str]) -> str:
    return values[0] if len(values) == 1 else "{" + "|".join(values) + "}"


def members(label: str) -> list[str] | None:
    """The values in {a|b}, or in ARX's {a, b}."""
    if not (label.startswith("{") and label.endswith("}")):
        return None
    return [part.strip() for part in label[1:-1].split("|" if "|" in label else ",")]


def is_wildcard(label: str) -> bool:
    return label == ANY or set(label) == {SUPPRESSED}


def is_generalized(label: str) -> bool:
    return (
        label in (ANY, OTHER)
        or SUPPRESSED in label
        or label.endswith(OR_MISSING)
        or members(label) is not None
        or span(label) is not None
    )


def span(label: str) -> ValueRange | None:
    """The range that a label names, if it names one.

    >>> span("20-29"), span("40 and over")
    (ValueRange(low=20.0, high=29.0), ValueRange(low=40.0, high=inf))
    """
    text = category_key(label)
    if not text.startswith(("[", "]", "(")):
        text = _THOUSANDS.sub("", text)
    if len(text) > 60 or not re.search(r"\d", text):
        return None
    try:
        found = _span(text)
    except ValueError:  # A day such as 2024-13-45.
        return None
    if found is None or found.low == math.inf or found.high == -math.inf:  # Such as >1e999.
        return None
    return found if found.low <= found.high else None


def years_as_days(years: ValueRange) -> ValueRange:
    """A range of years, such as 1980-1984, as one of dates."""
    ends = np.ceil(years.low), np.floor(years.high) + 1
    low, high = (
        end if math.isinf(end) else _end(f"{int(min(max(end, 1), 9999)):04}-01-01", +1)
        for end in ends
    )
    return ValueRange(float(low), math.nextafter(high, -math.inf))


def _span(text: str) -> ValueRange | None:
    if found := _BRACKETS.fullmatch(text):
        opening, low, high, closing = found.groups()
        return ValueRange(_end(low, +1, opening == "["), _end(high, -1, closing == "]"))
    if found := _DASH.fullmatch(text):
        return ValueRange(_end(found[1], +1), _end(found[2], -1))
    for relation, pattern in _ONE_SIDED.items():
        if found := re.fullmatch(pattern, text):
            end, included = next(filter(None, found.groups())), "=" in relation
            if "<" in relation:
                return ValueRange(-math.inf, _end(end, -1, included))
            return ValueRange(_end(end, +1, included), math.inf)
    return None


def _end(text: str, inward: int, included: bool = True) -> float:
    if re.match(r"\d{4}-\d\d-", text):
        end = int(np.datetime64(text.upper(), "us").astype(np.int64)) / (_SECONDS_A_DAY * 1e6)
        if "t" not in text and (inward < 0) == included:  # It means the end of that day.
            end, included = end + 1, not included
    else:
        end = float(text)
    return end if included else math.nextafter(end, inward * math.inf)
