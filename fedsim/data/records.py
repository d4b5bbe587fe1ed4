"""The rows of one or more tables as a matrix, with a column of numbers or codes for each column."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fedsim.core.arrays import Floats, Ints
from fedsim.core.checked import expanded
from fedsim.core.errors import InputError
from fedsim.data import images
from fedsim.data.cells import LARGEST, PADDED, from_days
from fedsim.data.table import Table, code_key, shared_keys


@dataclass(frozen=True)
class Column:
    name: str
    values: list[Any] | None = None
    """For categories, the cell that each code stands for. None stands for a missing cell."""
    dates: bool = False
    blank: Any = None
    """How the table spelt a missing category."""
    dtype_kind: str = "f"
    """NumPy's letter for the kind of a column of numbers or dates, as pandas would read it."""

    def cells(self, numbers: Floats) -> pd.Series:
        """Decodes the numbers into cells like the table's own, which a user's model expects."""
        if self.values is not None:
            values = pd.Series([self.blank if each is None else each for each in self.values])
            return values.infer_objects().take(numbers.astype(int)).reset_index(drop=True)
        if self.dates:
            moments = from_days(numbers)
            return moments if self.dtype_kind == "M" else moments.astype(str)
        if self.dtype_kind == "i" and (numbers % 1 == 0).all() and np.abs(numbers).max() < 2**53:
            return pd.Series(numbers.astype(int))
        return pd.Series(numbers)

    @property
    def texts(self) -> list[str]:
        return ["" if value is None else str(value).strip() for value in self.values or []]


@dataclass(frozen=True)
class Records:
    cells: Floats
    """Shape (rows, columns). A missing number is NaN, and a date is in days."""
    columns: list[Column]
    picture: tuple[int, ...] | None = None
    """Channels, height and width, if the first columns are pixels."""

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: Ints) -> "Records":
        return replace(self, cells=self.cells[rows])

    @property
    def levels(self) -> Ints:
        """How many categories each column has; 0 for numbers."""
        return np.array([len(column.values or []) for column in self.columns], int)

    @property
    def pixels(self) -> int:
        return int(np.prod(self.picture)) if self.picture else 0

    def frame(self, cells: Floats) -> pd.DataFrame:
        """Any rows in this layout, as the table would hold them."""
        return pd.DataFrame({c.name: c.cells(cells[:, at]) for at, c in enumerate(self.columns)})

    def as_pixel_values(self) -> "Records":
        """Pictures that run from −1 to 1, as whole numbers from 0 to 255."""
        return replace(self, cells=np.round((self.cells + 1) * 127.5))

    def with_columns(self, more: "Records") -> "Records":
        cells = np.hstack([self.cells, more.cells])
        return replace(self, cells=cells, columns=[*self.columns, *more.columns])

    def identities(self, *, generated: bool = False) -> Ints:
        """The same number for equal rows, also if fractions have been through single precision.

        Large whole numbers, such as times, keep real rows apart. A `generated` copy may round them.
        """
        rounded = self.cells.clip(-3e38, 3e38).astype(np.float32) + 0
        if not generated and (large := np.abs(self.cells) > 2**24).any():
            rounded = np.where(large, self.cells, rounded)
        hashes = pd.util.hash_pandas_object(pd.DataFrame(rounded), index=False)
        return pd.factorize(hashes)[0]


def value_key(text: str, shared: Collection[str] = ()) -> str:
    """Equal for one category, also where one tool writes true and another 1."""
    return {"true": "1", "false": "0"}.get(key := code_key(text, shared), key)


def read_records(
    tables: Sequence[Table], names: Sequence[str], categorical: Collection[str] = ()
) -> Records:
    """The tables' rows, one table after another. Columns such as pixel0, pixel1, … come first."""
    pixels = images.pixel_names(names)
    ordered = list(dict.fromkeys([*pixels, *names]))
    cells, columns = np.empty((sum(map(len, tables)), len(ordered))), []
    for at, name in enumerate(ordered):
        column, cells[:, at] = read_column(tables, name, categorical=name in categorical)
        columns.append(column)
    side = round(len(pixels) ** 0.5)
    is_picture = bool(pixels) and all(column.values is None for column in columns[: len(pixels)])
    if is_picture and np.isnan(cells[:, : len(pixels)]).any():
        raise InputError(f"A pixel is missing in {tables[0].name}. Fill it in or remove the row.")
    return Records(cells, columns, (1, side, side) if is_picture else None)


def read_pictures(tables: Sequence[Table], source: str, size: Sequence[int]) -> Records:
    """The pictures that the column `file` names, from −1 to 1."""
    files = [name for table in tables for name in table.texts(table.find(images.FILE_COLUMN))]
    listed = Table.of_frame(pd.DataFrame({images.FILE_COLUMN: files}), "the list of pictures")
    pictures = images.read_images(tables[0] if len(tables) == 1 else listed, expanded(source), size)
    cells = pictures.reshape(len(pictures), -1)
    columns = [Column(f"pixel{at}") for at in range(cells.shape[1])]
    return Records(cells, columns, pictures.shape[1:])


def read_column(
    tables: Sequence[Table], name: str, *, categorical: bool = False
) -> tuple[Column, Floats]:
    own = [(table, table.find(name)) for table in tables]
    if not categorical and not any(_holds_codes(*each) for each in own):
        fix = f"Correct or empty that cell, or pass --categorical '{name}' or --ignore '{name}'."
        read = [found for table, column in own if (found := table.quantities(column, fix))]
        if len(read) == len(own):
            filled = zip(tables, read, strict=True)
            holders = {each.dates: t.name for t, each in filled if not np.isnan(each.values).all()}
            if len(holders) > 1:
                raise mixed_dates_error(name, holders[True], holders[False])
            numbers = np.concatenate([each.values for each in read])
            if (np.abs(numbers) > LARGEST).any():
                raise InputError(f'A value of "{name}" is beyond ±{LARGEST:g}. {fix}')
            kind = tables[0].frame[own[0][1]].dtype.kind
            if kind not in "fM":
                kind = "i" if (numbers % 1 == 0).all() else "f"
            return Column(name, dates=any(each.dates for each in read), dtype_kind=kind), numbers
    return _categories(name, own)


def mixed_dates_error(column: str, dated: str, numbered: str) -> InputError:
    return InputError(
        f'"{column}" holds dates in {dated} but numbers in {numbered}, perhaps a spreadsheet\'s '
        "day numbers. Write them as 2024-01-31 in both."
    )


def _holds_codes(table: Table, column: str) -> bool:
    cells = table.frame[column]
    zeros = cells.dtype == "str" and cells.str.fullmatch(rf"\s*{PADDED}\s*", na=False).any()
    return bool(zeros) or table.declares_categories(column)


def _categories(name: str, own: Sequence[tuple[Table, str]]) -> tuple[Column, Floats]:
    """In sorted order, as scikit-learn has its classes, with a missing value last."""
    cells: dict[str, Any] = {}
    parts, blanks = [], []
    read = [table.categories(column) for table, column in own]
    # One tool may write 1.0 for another's 1, so only the spellings within a table tell codes apart.
    shared = {key for found in read for key in shared_keys(found.names)}
    for (table, column), found in zip(own, read, strict=True):
        first = np.unique(found.codes, return_index=True)[1][int((found.codes < 0).any()) :]
        keys = [value_key(text, shared) for text in found.names]
        blanks += table.frame[column][found.codes < 0].head(1).tolist()
        for key, cell in zip(keys, table.frame[column].iloc[first].tolist(), strict=True):
            cells.setdefault(key, cell)
        parts.append((keys, found.codes))
    numbers = pd.to_numeric(pd.Series(list(cells), dtype=object), errors="coerce")
    ranks = numbers.tolist() if numbers.notna().all() else list(map(str, cells.values()))
    places = {key: at for at, (_, key) in enumerate(sorted(zip(ranks, cells, strict=True)))}
    codes = np.concatenate(
        [np.array([*map(places.get, keys), len(places)])[own] for keys, own in parts]
    )
    values = [cells[key] for key in places]
    from_text = not isinstance(own[0][0].frame.index, pd.RangeIndex)
    if from_text and all(re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", str(each)) for each in values):
        values = list(map(int, values))
    blank = next((each for each in blanks if each is not None and str(each).strip()), None)
    if blanks:
        values.append(None)
    return Column(name, values, blank=blank), codes.astype(float)
