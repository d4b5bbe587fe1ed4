"""Refuses a file's rows that are no records. Each would pass for a person unlike all others."""

import re

import pandas as pd

from fedsim.core.errors import InputError
from fedsim.data.cells import MISSING, is_number
from fedsim.data.table import normalised

_TOTALS = {"total", "totals", "total:", "grand total", "sum"}
_UNIT = re.compile(r"[-–—]+|(?!\W*\d|[-+]?inf$|none$).*([^\W\d]|[%$€£¥°]).*")
_MIN_ROWS_FOR_UNITS = 5
_FOOTNOTE = re.compile(r"(sources?|notes?) ?:|(exported|generated) (on|by|at) |[*©†] ?\w+ ")
_SAMPLE_ROWS, _FOOT_ROWS = 200, 10


def refuse_stray_rows(frame: pd.DataFrame, name: str) -> None:
    kinds = {
        "holds units or a second header, not a record": _units,
        "repeats the header": _repeated_header,
        "holds totals": _totals,
        "holds a footnote, not a record": _footnote,
    }
    for problem, find in kinds.items():
        if (row := find(frame)) is not None:
            raise InputError(f"Row {row} of {name} {problem}. Delete that row.")


def _units(frame: pd.DataFrame) -> int | None:
    """The first row, if it has a unit such as kg above a column of numbers, and no data."""
    if len(frame) < _MIN_ROWS_FOR_UNITS or frame.shape[1] < 2:
        return None
    above_numbers = False
    for column, cells in frame.items():
        # A name that is merged over both rows stands in both.
        if (first := normalised(cells.iloc[0])) in MISSING or cells.iloc[0] == column:
            continue
        if not _UNIT.fullmatch(first) or (cells == cells.iloc[0]).sum() > 1:
            return None
        below = set(map(normalised, cells.iloc[1:_SAMPLE_ROWS])) - MISSING
        if below and all(re.match(r"\W{0,3}\d", cell) for cell in below):
            above_numbers = True
        elif not re.fullmatch(r"[-–—]+|\(.*\)|\[.*\]|text", first):
            return None
    return int(frame.index[0]) if above_numbers else None


def _repeated_header(frame: pd.DataFrame) -> int | None:
    """A row that equals the header, as in joined files. Records may equal one name, or numbers."""
    if frame.shape[1] < 2 or all(map(is_number, frame.columns)):
        return None
    alike = frame
    for at, column in enumerate(frame.columns):
        if (alike := alike[alike.iloc[:, at] == column]).empty:
            return None
    return int(alike.index[0]) if len(alike) < len(frame) / 4 else None


def _totals(frame: pd.DataFrame) -> int | None:
    """A last row whose first filled cell says so, with a word that no other row has there."""
    at, word = next(((at, cell) for at, cell in enumerate(frame.iloc[-1]) if cell.strip()), (0, ""))
    alone = normalised(word) in _TOTALS and (frame.iloc[:, at] == word).sum() == 1
    return int(frame.index[-1]) if alone else None


def _footnote(frame: pd.DataFrame) -> int | None:
    """A row such as "Source: …" among the last rows, if those have only a first cell."""
    for at in range(len(frame) - 1, max(0, len(frame) - _FOOT_ROWS), -1):
        first, *rest = frame.iloc[at]
        if not rest or "".join(rest).strip():
            break
        if _FOOTNOTE.match(normalised(first)):
            return int(frame.index[at])
    return None
