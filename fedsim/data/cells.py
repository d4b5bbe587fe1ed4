"""Numbers and dates as people write them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.data import dates
from fedsim.data.options import DecimalMark
from fedsim.data.unreadable import AmbiguousCellError, UnreadableCellError

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING = frozenset({"", "?", "na", "n/a", "nan", "null", "<na>", *_SPREADSHEET_ERRORS})
LARGEST = 1e30
"""Beyond this, sums of squares and single precision overflow."""
PADDED = r"0\d+"
"""Digits such as 02139, which are a code and not a number."""
MISSING_QUANTITY = MISSING | {"none", "-", "–", "—", "."}

# A column this full of numbers is a column of numbers with mistakes in it, not one of categories.
_MIN_PARSED_SHARE = 0.8

_SIGN = "[$¢£¥฿\u20a0-\u20c0]"  # The range is Unicode's block of currency symbols.
_CURRENCY = rf"(?:(?:us|[acr])?{_SIGN}|usd|eur|gbp|chf)"
_UNITS = rf"^([-+(]?){_CURRENCY} ?| ?(?:{_CURRENCY}|%)(\)?)$"
_SAME_UNITS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£"}
_NEGATIVE = r"\(\.?\d([\d.,' ]*\d)?\)|\d[\d.,' ]*-"
_RANGE_OR_FOOTNOTE = r"\(\d\)|\d+-"
_EITHER_MARK = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_MARK_PROBLEM = "may hold a decimal mark or a thousands mark"
_MARK_FIX = "Say which is the decimal one, with --decimal-mark point or --decimal-mark comma."


def _number_pattern(decimal: str, thousands: str) -> str:
    indian = rf"[1-9]\d?({thousands}\d\d)+{thousands}\d{{3}}|" if thousands == "," else ""
    whole = rf"(\d+|{indian}[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+)"
    return rf"[-+]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|inf(inity)?)"


_PLAIN = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+][0-9]+)?"
_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


@dataclass(frozen=True)
class Quantities:
    """Numbers, or `dates` as days. NaN where missing."""

    values: Floats
    dates: bool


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
    bare = re.sub(_UNITS, r"\1\2", " ".join(text.lower().split())).replace("\u2019", "'")
    return any(re.fullmatch(pattern, bare.replace("−", "-")) for pattern in _NUMBER.values())


def looks_like_date(text: str) -> bool:
    return bool(re.fullmatch(dates.PATTERN, text.strip().lower())) and not is_number(text)


def parse_quantities(
    texts: "pd.Series[str]", counts: Ints, mark: DecimalMark, *, each_alone: bool = False
) -> Quantities | None:
    """Distinct cells, seen `counts` times each, as numbers or days; None if they are neither.

    `mark` decides only if no cell shows which mark is the decimal one. With `each_alone`, it
    always decides, and no cell changes the value of another: it can only have the column refused.
    """
    if mark == "." and _is_plain(texts):
        return Quantities(_floats(texts), dates=False)
    typed = _folded(texts)
    texts = _with_minus_signs(_bare(typed), each_alone=each_alone)
    filled = texts.notna().to_numpy()
    enough = _MIN_PARSED_SHARE * counts[filled].sum()
    fitting = {each: _matches(texts, pattern) for each, pattern in _NUMBER.items()}
    readable = fitting["."] | fitting[","]
    if counts[readable].sum() >= enough:
        lead = counts[fitting["."]].sum() - counts[fitting[","]].sum()
        if lead != 0 and not each_alone:
            mark = "." if lead > 0 else ","
        if (unclear := _matches(texts, _EITHER_MARK)).any():
            if mark is None:
                raise AmbiguousCellError(unclear, _MARK_PROBLEM, _MARK_FIX)
            if each_alone and (contrary := readable & ~fitting[mark]).any():
                raise _other_mark_error(contrary, mark, texts[unclear].iloc[0])
        if (stray := filled & ~(readable if each_alone else fitting[mark or "."])).any():
            raise UnreadableCellError(stray, "is not a number like the others")
        _refuse_mixed_units(typed.where(typed != texts), counts)
        return Quantities(_numbers(texts, fitting, mark), dates=False)
    if counts[_matches(texts, dates.PATTERN)].sum() >= enough:
        days = dates.parse_dates(texts)
        return None if days is None else Quantities(days, dates=True)
    return None


def _refuse_mixed_units(texts: "pd.Series[str]", counts: Ints) -> None:
    """Without their units, $10 and €10 would pass for one value."""
    units = texts.dropna().str.extract(f"({_CURRENCY}|%)")[0].replace(_SAME_UNITS)
    if units.nunique() > 1:
        units = units.reindex(texts.index)
        usual = pd.Series(counts).groupby(units.to_numpy()).sum().idxmax()
        others = (units.notna() & (units != usual)).to_numpy()
        raise UnreadableCellError(others, f"has another unit than the others' {str(usual).upper()}")


def _other_mark_error(cells: Bools, mark: str, example: str) -> UnreadableCellError:
    own, other = ("point", "comma") if mark == "." else ("comma", "point")
    problem = f'has a decimal {other}, but cells such as "{example}" are read with a decimal {own}'
    return UnreadableCellError(cells, problem, f"Correct it, or pass --decimal-mark {other}.")


def numbers_among(texts: "pd.Series[str]", mark: DecimalMark) -> Floats:
    """NaN for each cell that is no number. It refuses nothing, so it is only for checks."""
    if mark == "." and _is_plain(texts):
        return _floats(texts)
    texts = _with_minus_signs(_bare(_folded(texts)), each_alone=True)
    fitting = {each: _matches(texts, pattern) for each, pattern in _NUMBER.items()}
    return _numbers(texts.where(fitting["."] | fitting[","]), fitting, mark)


def _is_plain(texts: "pd.Series[str]") -> bool:
    """Most columns are, and they are read at a tenth of the cost."""
    return bool(_matches(texts, f"{_PLAIN}|").all())


def _floats(texts: "pd.Series[str]") -> Floats:
    """Of plain numbers. Arrow converts them without making a Python object of each."""
    numbers = pa.array(texts.mask(texts == "")).cast(pa.float64())
    return np.array(numbers.to_numpy(zero_copy_only=False))


def _folded(texts: "pd.Series[str]") -> "pd.Series[str]":
    texts = texts.str.normalize("NFKC").str.lower().str.replace("−", "-").str.replace("\u2019", "'")
    return texts.mask(texts.isin(MISSING_QUANTITY))


def _bare(texts: "pd.Series[str]") -> "pd.Series[str]":
    return texts.str.replace(_UNITS, r"\1\2", regex=True)


def _with_minus_signs(texts: "pd.Series[str]", *, each_alone: bool) -> "pd.Series[str]":
    """Accountants write -5.5 as (5.5) or 5.5-. But (20,30) may be a range, and (1) a footnote."""
    if not (negative := _matches(texts, _NEGATIVE)).any():
        return texts
    pairs, marks = _matches(texts, r"\(\d+, ?\d+\)"), _matches(texts, _RANGE_OR_FOOTNOTE)
    if each_alone:
        negative = negative & ~marks & (~pairs | _matches(texts, r"\(\d+,\d{3}\)"))
    else:
        numbers = texts[_matches(texts, "|".join(_NUMBER.values()))]
        ranges = pairs.any() and not numbers.str.contains(",").any()
        if numbers.empty or numbers.str.startswith("-").any() or ranges or marks[negative].all():
            return texts
    return texts.mask(negative, "-" + texts.str.strip("()-"))


def _matches(texts: "pd.Series[str]", pattern: str) -> Bools:
    return texts.str.fullmatch(f"({pattern})", na=False).to_numpy(copy=True)


def _numbers(texts: "pd.Series[str]", fitting: dict[str, Bools], mark: DecimalMark) -> Floats:
    """The `mark` decides for the cells that are `fitting` with both."""
    if (with_comma := fitting[","] & (~fitting["."] | (mark == ","))).any():
        texts = texts.mask(with_comma, texts.str.replace(".", "").str.replace(",", "."))
    return texts.str.replace("[, ']", "", regex=True).astype(np.float64).to_numpy()


def from_days(days: Floats) -> "pd.Series[pd.Timestamp]":
    return pd.Series(pd.to_datetime((days * 86_400).round(), unit="s"))
