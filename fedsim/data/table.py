"""A table whose columns can be found by name and read as numbers or categories."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.core.errors import InputError, suggestion
from fedsim.data.cells import MISSING, Quantities, is_number, parse_quantities
from fedsim.data.dates import in_days
from fedsim.data.options import DEFAULT, DecimalMark, Reading, ReadOptions
from fedsim.data.unreadable import UnreadableCellError

MAX_COLUMNS = 20_000
MAX_CELLS = 500_000_000
IN_MEMORY = "the DataFrame"

_ZERO_DECIMALS = re.compile(r"^(-?\d+)[.,]0{1,2}$")
_EXPONENT = re.compile(r"-?[0-9](\.[0-9]+)?e\+(0[0-9]|1[0-4])")
_BITS = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
_CORRECT = "Correct or empty that cell."


def normalised(text: str) -> str:
    """The form in which two spellings of one name or category are equal."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def category_key(text: str) -> str:
    """Equal for cells of one category: 1 and 1.0 are one, but 02139 and 2139 are two."""
    key = normalised(text)
    # NumPy's savetxt writes 1 as 1.000000000000000000e+00.
    if "e+" in key and _EXPONENT.fullmatch(key) and float(key).is_integer():
        return str(int(float(key)))
    return _ZERO_DECIMALS.sub(r"\1", key)


def shared_keys(names: Iterable[str]) -> set[str]:
    """The keys of those categories that only their spelling tells apart, as codes can be."""
    counts = Counter(map(category_key, set(map(normalised, names))))
    return {key for key, count in counts.items() if count > 1}


def code_key(text: str, shared: Collection[str]) -> str:
    """Like `category_key`, but it keeps apart the codes that have one of the `shared` keys."""
    return normalised(text) if (key := category_key(text)) in shared else key


def check_size(name: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{name} is too large: the limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. "
            "Use a sample of it."
        )


@dataclass(frozen=True)
class Categories:
    """`codes` index `names`, in order of first appearance; a missing value is −1."""

    codes: Ints
    names: list[str]


@dataclass(frozen=True)
class Table:
    """`frame` holds cells as they were stored, indexed by the row number that its user sees."""

    frame: pd.DataFrame
    name: str
    decimal_mark: DecimalMark = "."
    options: ReadOptions = DEFAULT
    reading: Reading | None = None
    gathered: Ints | None = None
    """How many of the file's rows each row stands for, if not one."""

    def __post_init__(self) -> None:
        check_size(self.name, *self.frame.shape)
        if self.frame.empty:
            raise InputError(f"{self.name} has no rows. Give a table with a header and data.")
        keys = pd.Index(map(normalised, self.columns))
        if keys.has_duplicates:
            twice = self.columns[int(keys.duplicated().argmax())]
            advice = "Rename one of them"
            if self.reading and self.reading.header_row:
                advice += f", or pass --header-row if row {self.reading.header_row} is no header"
            raise InputError(f'{self.name} has two columns named "{twice}". {advice}.')

    @classmethod
    def of_frame(
        cls, frame: pd.DataFrame, name: str = IN_MEMORY, options: ReadOptions = DEFAULT
    ) -> "Table":
        # A named index is a column that its owner happened to index by.
        named = [level for level in frame.index.names if level is not None and level not in frame]
        frame = frame.reset_index(named) if named else frame
        names = [str(column).strip() for column in frame.columns]
        frame = frame.set_axis(names, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
        reading = Reading(name, rows=len(frame), used=len(frame))
        return cls(frame, name, options.decimal_mark or ".", options, reading)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    @property
    def readings(self) -> list[Reading]:
        return [self.reading] if self.reading else []

    def leave_out(self, positions: Ints, reason: str) -> None:
        """Records, for the result, that a command does not use these rows."""
        if self.reading:
            rows = len(positions) if self.gathered is None else self.gathered[positions].sum()
            self.reading.leave_out(int(rows), reason)

    @cached_property
    def _by_normalised_name(self) -> dict[str, str]:
        return {normalised(column): column for column in self.columns}

    def has(self, name: str) -> bool:
        return normalised(name) in self._by_normalised_name

    def find(self, name: str) -> str:
        """The column that `name` means, whatever its letter case."""
        if not self.has(name):
            advice = suggestion(name, self.columns)
            if advice.startswith("Choose") and self.reading and self.reading.header_row:
                advice += f" If row {self.reading.header_row} is not the header, pass --header-row,"
                advice += " or --columns if there is none."
            for column in self.columns:
                if normalised(column).startswith(f"{normalised(name)},"):
                    advice = f"In a list, keep quotes around a name with a comma: '\"{column}\"'."
            raise InputError(f'No column "{name}" in {self.name}. {advice}')
        return self._by_normalised_name[normalised(name)]

    def categories(self, column: str, *, as_typed: bool = False) -> Categories:
        codes, texts = self._distinct(column)
        keys = texts.map(normalised if as_typed or self.holds_codes(column) else category_key)
        merged, _ = pd.factorize(keys.mask(keys.isin(MISSING)))
        kept = merged >= 0
        names = texts[kept].groupby(merged[kept]).first().tolist()
        return Categories(np.append(merged, -1)[codes], names)

    def complete_categories(self, column: str) -> Categories:
        categories = self.categories(column)
        if (missing := categories.codes < 0).any():
            place = self.place(column, int(missing.argmax()))
            raise InputError(f"The value in {place} is missing. Fill it in or remove the row.")
        return categories

    def texts(self, column: str) -> list[str]:
        """Each cell as it was typed, without outer spaces; empty where there is none."""
        codes, texts = self._distinct(column)
        cells = [*texts, ""]
        return [cells[code] for code in codes.tolist()]

    def numbers(self, column: str, fix: str = _CORRECT) -> Floats | None:
        """The column as numbers (dates as days), NaN where missing; None if it holds categories."""
        quantities = self.quantities(column, fix)
        return None if quantities is None else quantities.values

    def complete_numbers(self, column: str) -> Floats:
        if (numbers := self.numbers(column)) is None:
            problem = f"does not hold numbers{self.first_non_number(column)}"
            raise InputError(f'Column "{column}" of {self.name} {problem}. Check it.')
        if not (usable := np.isfinite(numbers)).all():
            place = self.place(column, int(usable.argmin()))
            raise InputError(
                f"The value in {place} is missing or infinite. Correct or remove the row."
            )
        return numbers

    def first_non_number(self, column: str) -> str:
        """For a message: the first cell that keeps the column from being numbers."""
        found = self.categories(column)
        for code, name in enumerate(found.names):
            if not is_number(name):
                row = self.frame.index[int(np.argmax(found.codes == code))]
                return f': row {row} has "{name}"'
        return ""

    def bits(self, column: str) -> Bools:
        found = self.complete_categories(column)
        for code, name in enumerate(found.names):
            if category_key(name) not in _BITS:
                place = self.place(column, int(np.argmax(found.codes == code)))
                raise InputError(f'"{name}" in {place} is neither 0 nor 1. Correct it.')
        return np.array([_BITS[category_key(name)] for name in found.names])[found.codes]

    def quantities(self, column: str, fix: str = _CORRECT) -> Quantities | None:
        cells = self.frame[column]
        # A float32 goes by way of its text, in which 0.1 is 0.1 and not a little more.
        if cells.dtype.kind in "iu" or cells.dtype == np.float64:
            return Quantities(cells.to_numpy(np.float64, na_value=np.nan), dates=False)
        if cells.dtype.kind == "m":
            return Quantities(in_days(cells), dates=False)
        codes, texts = self._distinct(column)
        try:
            found = self.parse(texts, np.bincount(codes[codes >= 0]))
        except UnreadableCellError as error:
            place = self.place(column, int(np.argmax(codes == error.position)))
            text = texts[error.position]
            raise InputError(f'"{text}" in {place} {error}. {error.fix or fix}') from None
        if found is None:
            return None
        return Quantities(np.append(found.values, np.nan)[codes], found.dates)

    def parse(self, texts: "pd.Series[str]", counts: Ints) -> Quantities | None:
        """Some of its distinct cells, by its own rules."""
        each_alone = self.options.private or self.options.decimal_mark is not None
        return parse_quantities(texts, counts, self.decimal_mark, each_alone=each_alone)

    def holds_codes(self, column: str) -> bool:
        """Whether the user called it categorical. Then 250 and 250.0 are two values."""
        return normalised(column) in map(normalised, self.options.categorical)

    def declares_categories(self, column: str) -> bool:
        return isinstance(self.frame[column].dtype, pd.CategoricalDtype)

    def place(self, column: str, position: int) -> str:
        return f'column "{column}", row {self.frame.index[position]} of {self.name}'

    def _distinct(self, column: str) -> tuple[Ints, "pd.Series[str]"]:
        """Each distinct cell once, as text, so that the cost of parsing follows their number."""
        try:
            codes, cells = pd.factorize(self.frame[column])
        except (TypeError, NotImplementedError):
            raise InputError(
                f'Column "{column}" of {self.name} holds lists or other nested values. '
                "Flatten it or leave it out."
            ) from None
        return codes, pd.Series([str(cell).strip() for cell in cells.array], dtype=str)


def leave_out_of(tables: Iterable[Table], positions: Ints, reason: str) -> None:
    """The `positions` count through the tables, one after another."""
    for table in tables:
        table.leave_out(positions[positions < len(table)], reason)
        positions = positions[positions >= len(table)] - len(table)
