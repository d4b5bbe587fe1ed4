"""Refuses a file's rows that are no records. Each would pass for a person unlike all others."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.core.errors import InputError
from fedsim.data import dates
from fedsim.data.cells import MISSING, MISSING_QUANTITY, is_number, numbers_among
from fedsim.data.table import Table, normalised
from fedsim.data.totals import first_total

_TOTALS = {"total", "totals", "total:", "grand total", "sum"}
_GAPS = ("", "-", "–", "—")
_UNIT = re.compile(r"[-–—]+|(?!\W*\d|[-+]?inf$|none$).*([^\W\d]|[%$€£¥°]).*")
_MIN_ROWS_FOR_UNITS = 5
_WORD = r"[^-\d\s.,:/*+<>=()\[\]]{2}|[-=]{3}"
_SENTENCE = r"[*©†].*|.*(:|\s.*\d|\d.*\s|(\s\S+){4}).*"
_SAMPLE_ROWS = 200
_EXAMINED_COLUMNS = 24
_MAX_DOUBTFUL_ROWS = 5


@dataclass(frozen=True)
class _Column:
    codes: Ints
    texts: "pd.Series[str]"
    """Each distinct cell."""
    values: Floats
    """Of each distinct cell; NaN if it is no number."""

    @cached_property
    def filled(self) -> Bools:
        return np.asarray(~self.texts.isin(_GAPS).to_numpy()[self.codes])

    @cached_property
    def is_unique(self) -> Bools:
        return np.asarray(self.filled & (np.bincount(self.codes) == 1)[self.codes])

    @cached_property
    def is_number(self) -> Bools:
        return np.isfinite(self.values)[self.codes]

    @cached_property
    def is_category(self) -> Bools:
        """A text that another row has too."""
        texts = np.isnan(self.values) & ~self.texts.str.lower().isin(MISSING_QUANTITY).to_numpy()
        return np.asarray(texts[self.codes] & ~self.is_unique)

    @cached_property
    def holds_numbers(self) -> bool:
        return bool(self.is_number.sum() > (self.is_word | self.is_category).sum())

    @cached_property
    def is_word(self) -> Bools:
        words = np.isnan(self.values)
        others = self.texts[words]
        words[words] = others.str.contains(_WORD) & ~others.str.lower().isin(MISSING_QUANTITY)
        return words[self.codes]

    @cached_property
    def out_of_place(self) -> Bools:
        """Words among numbers, dates or codes with digits, and the only digits among words."""
        if self.holds_numbers:
            return self.is_word
        for form in (dates.PATTERN, r"\S*\d\S*"):
            if (fitting := self.matching(form)).sum() > 0.8 * self.filled.sum():
                return self.is_word & ~fitting
        digits = self.matching(r".*\d.*")
        return digits if digits.sum() == 1 else np.zeros_like(digits)

    @cached_property
    def is_label(self) -> Bools:
        """A word that no other row has, and that is out of place or among words that recur."""
        recurring = bool(self.is_unique.sum() <= self.filled.sum() / 4)
        return self.is_unique & (self.out_of_place | (self.is_word & recurring))

    def matching(self, pattern: str) -> Bools:
        return np.asarray(
            self.texts.str.lower().str.fullmatch(f"({pattern})").to_numpy()[self.codes]
        )


def refuse_stray_rows(table: Table) -> None:
    frame, columns = table.frame, _examined(table)
    kinds: dict[str, Callable[[], int | None]] = {
        "holds units or a second header, not a record": lambda: _units(frame),
        "repeats the header": lambda: _repeated_header(frame),
        "holds another table's header or a rule, not a record": lambda: _other_header(columns),
        "holds totals or averages, not a record": lambda: _totals(frame, columns),
        "holds totals or other figures about the records": lambda: _other_summary(frame, columns),
        "holds a footnote or a heading, not a record": lambda: _note(frame, columns),
    }
    for problem, find in kinds.items():
        if (at := find()) is not None:
            other = f"--header-row {frame.index[0]} if it is the header, or " if at == 0 else ""
            raise InputError(
                f"Row {frame.index[at]} of {table.name} {problem}. Delete that row and any like "
                f"it, or pass {other}--keep-odd-rows if it is a record."
            )
    if table.reading and len(columns) > 2:
        table.reading.doubtful_rows = frame.index[_doubtful(columns)].tolist()


def _examined(table: Table) -> list[_Column]:
    """Of a wide table, the first columns, which hold any labels, and those that vary most."""
    frame, places = table.frame, list(range(table.frame.shape[1]))
    if len(places) > _EXAMINED_COLUMNS:
        variety = [len(set(cells)) for cells in frame.head(_SAMPLE_ROWS).to_numpy().T]
        places = [*places[:4], *sorted(places[4:], key=lambda at: -variety[at])]
    columns = []
    for at in places[:_EXAMINED_COLUMNS]:
        codes, distinct = pd.factorize(frame.iloc[:, at])
        if not (stripped := distinct.str.strip()).equals(distinct):
            merged, distinct = pd.factorize(stripped)
            codes = merged[codes]
        texts = pd.Series(distinct, dtype=str)
        numeric = any(map(is_number, texts.head(_SAMPLE_ROWS)))
        nothing = np.full(len(texts), np.nan)
        values = numbers_among(texts, table.decimal_mark) if numeric else nothing
        columns.append(_Column(codes.astype(np.int32), texts, values))
    return columns


def _units(frame: pd.DataFrame) -> int | None:
    """The first row, if it has a unit such as kg above a column of numbers, and no data."""
    if len(frame) < _MIN_ROWS_FOR_UNITS or frame.shape[1] < 2:
        return None
    above_numbers = other_words = gaps = False
    for column, cells in frame.items():
        # A name that is merged over both rows stands in both.
        if (first := normalised(cells.iloc[0])) in MISSING or cells.iloc[0] == column:
            gaps |= first in MISSING
            continue
        if not _UNIT.fullmatch(first) or (cells == cells.iloc[0]).sum() > 1:
            return None
        below = [normalised(cell) for cell in cells.iloc[1:_SAMPLE_ROWS]]
        below = [cell for cell in below if cell not in MISSING]
        if below and all(re.match(r"\W{0,3}\d", cell) for cell in below):
            above_numbers = True
        elif not re.fullmatch(r"[-–—]+|\(.*\)|\[.*\]|text", first):
            other_words = True
    # A record may have a word for an unknown number, but then its other words are ordinary.
    return 0 if above_numbers and not (other_words and (gaps or frame.shape[1] < 3)) else None


def _repeated_header(frame: pd.DataFrame) -> int | None:
    """A row that equals the header, as in joined files. Records may equal one name, or numbers."""
    if frame.shape[1] < 2 or all(map(is_number, frame.columns)):
        return None
    alike = np.arange(len(frame))
    for at, column in enumerate(frame.columns):
        cells = frame.iloc[alike, at].str.strip().str.lower()
        if not len(alike := alike[(cells == column.lower()).to_numpy()]):
            return None
    return int(alike[0]) if len(alike) < len(frame) / 4 else None


def _other_header(columns: list[_Column]) -> int | None:
    """A row that shares no cell with another, and has a word in every column of numbers."""
    numeric = [each for each in columns if each.holds_numbers]
    found = _count(each.is_label for each in columns) >= 2
    found &= ~_any([*(~each.is_unique for each in columns), *(~each.is_word for each in numeric)])
    if not numeric or not found.any():
        return None
    found &= ~_any(each.texts.str.lower().isin(MISSING).to_numpy()[each.codes] for each in columns)
    return int(found.argmax()) if found.any() else None


def _totals(frame: pd.DataFrame, columns: list[_Column]) -> int | None:
    numbers = (each.values[each.codes] for each in columns if each.holds_numbers)
    words = [each for each in columns if not each.holds_numbers]
    if len(words) == len(columns) or len(frame) < 3:
        return None
    odd = _any(~each.filled & (each.filled.mean() > 0.5) for each in columns)
    odd |= _any(each.is_label | each.out_of_place for each in columns)
    # Beside its label, a subtotal may name its group. A record has more to say.
    odd &= sum(each.filled for each in words) <= max(2, len(words) / 2)
    return first_total(numbers, [each.codes for each in words], odd)


def _other_summary(frame: pd.DataFrame, columns: list[_Column]) -> int | None:
    """Medians, counts, or totals of rows that are gone: a label, some figures and some gaps."""
    figures = _count(each.is_number for each in columns)
    filled = _count(each.filled for each in columns)
    found = _starts_with_label(columns) & (figures > 0) & (figures == filled - 1)
    found[:-1] &= columns[0].out_of_place[:-1]
    # A record may lack a number that all others have. Figures leave a column of words empty.
    found &= _any(
        ~each.filled & (each.filled[~found].all() and not each.holds_numbers) for each in columns
    )
    at, word = next(((at, cell) for at, cell in enumerate(frame.iloc[-1]) if cell.strip()), (0, ""))
    found[-1] |= normalised(word) in _TOTALS and (frame.iloc[:, at] == word).sum() == 1
    return int(found.argmax()) if found.any() else None


def _note(frame: pd.DataFrame, columns: list[_Column]) -> int | None:
    """A nearly empty row whose words do not belong in their column, or that ends the table.

    One that shares a category with another row is a record.
    """
    filled = _count(each.filled for each in columns)
    sparse = filled <= np.median(filled) / 2
    if len(frame) < 3 or sparse.all() or not sparse.any():
        return None
    foot = np.arange(len(frame)) > np.flatnonzero(~sparse)[-1]
    if len(columns) > 2:
        misplaced = _starts_with_label(columns)
        unique = _any(each.is_unique & each.is_word for each in columns)
    else:  # A record of two cells may well lack one, so it takes more to be a note.
        misplaced = _any(each.is_unique & each.out_of_place for each in columns)
        sentences = [each.matching(_SENTENCE) & each.is_word for each in columns]
        unique = _any(each & ~each[~foot].any() for each in sentences)
    notes = (misplaced & (foot | (filled == 1))) | (unique & foot & (filled < filled[~foot].min()))
    notes &= ~_any(each.is_category for each in columns)
    return int(notes.argmax()) if notes.any() else None


def _doubtful(columns: list[_Column]) -> Ints:
    """Rows with several odd cells, and headings among names, which look like people with gaps."""
    filled = _count(each.filled for each in columns)
    found = (filled <= np.median(filled) / 2) & ~_any(each.is_category for each in columns)
    found &= _any(each.is_unique & each.is_word for each in columns)
    found |= _count(each.is_unique & each.out_of_place for each in columns) > 1
    return np.flatnonzero(found)[:_MAX_DOUBTFUL_ROWS]


def _starts_with_label(columns: list[_Column]) -> Bools:
    first = np.argmax([each.filled for each in columns], axis=0)
    return _any(each.is_label & (first == at) for at, each in enumerate(columns))


def _count(masks: Iterable[Bools]) -> Ints:
    return np.asarray(np.sum(list(masks), axis=0))


def _any(masks: Iterable[Bools]) -> Bools:
    return np.asarray(np.any(list(masks), axis=0))
