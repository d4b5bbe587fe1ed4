"""A folder of tables, one for each client, read as one table that knows whose each row is."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from fedsim.core.arrays import Ints
from fedsim.core.checked import expanded
from fedsim.core.errors import InputError, listing
from fedsim.data import parquet, sources
from fedsim.data.cells import from_days, looks_like_date
from fedsim.data.options import DEFAULT, Reading, ReadOptions
from fedsim.data.reading import OTHER_SPREADSHEETS, WORKBOOKS
from fedsim.data.table import Table, check_size, leave_out_of, normalised

# The last ones cannot be read. They are refused, where skipping them would lose a client.
_ENDINGS = (".csv", ".tsv", ".dat", ".npz", *parquet.ENDINGS, *WORKBOOKS, *OTHER_SPREADSHEETS)
# Office keeps a lock file, such as ~$a.xlsx, beside each open one.
_HIDDEN = (".", "~$")


@dataclass(frozen=True)
class Folder(Table):
    """The rows of its `files`, one file after another."""

    files: tuple[Table, ...] = ()

    @property
    def owners(self) -> Ints:
        return np.repeat(np.arange(len(self.files)), [len(file) for file in self.files])

    @property
    def readings(self) -> list[Reading]:
        return [reading for file in self.files for reading in file.readings]

    def leave_out(self, positions: Ints, reason: str) -> None:
        leave_out_of(self.files, positions, reason)


def folder_named(source: object) -> Path | None:
    if not isinstance(source, str | PathLike) or source == "" or source in sources.BUNDLED:
        return None
    try:
        return path if (path := expanded(source)).is_dir() else None
    except OSError:  # Reading it as a file says what is wrong.
        return None


def natural_order(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """A key by which site2 comes before site10, whatever the letter case."""
    parts = enumerate(re.split(r"0*([0-9]+)", name.casefold()))
    return [(len(part), part) if at % 2 else part for at, part in parts], name


def tables_in(folder: Path) -> list[Path]:
    """In order of name."""
    try:
        found = [path for path in folder.iterdir() if _is_table(path)]
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}. Check the path.") from None
    if len(found) < 2:
        holds = f"only the table {found[0].name}" if found else "no table"
        raise InputError(
            f"The folder {folder} holds {holds}. Put a CSV, TSV, Parquet, xlsx or npz file in it "
            "for each of two or more clients, or name one file."
        )
    return sorted(found, key=lambda path: (natural_order(_stem(path)), path.name))


def _stem(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).stem


def _is_table(path: Path) -> bool:
    name = path.name.lower().removesuffix(".gz")
    return name.endswith(_ENDINGS) and not name.startswith(_HIDDEN) and not path.is_dir()


def read_folder(
    folder: Path,
    required_columns: Sequence[str],
    as_typed: Collection[str],
    options: ReadOptions = DEFAULT,
) -> Folder:
    """The columns `as_typed` are not read as numbers or dates."""
    parquet.refuse_data_set(folder)
    paths, files, rows = tables_in(folder), [], 0
    for path in paths:
        files.append(file := sources.load(path, *required_columns, options=options))
        check_size(f"The folder {folder}", rows := rows + len(file), len(file.columns))
        _check_same_columns(files[0], file)
    formats = {(path.suffix, file.decimal_mark) for path, file in zip(paths, files, strict=True)}
    spared = set(map(normalised, [*as_typed, *options.categorical]))
    columns = [column for column in files[0].columns if normalised(column) not in spared]
    dated = [column for column in columns if any(_starts_with_date(file, column) for file in files)]
    if len(formats) > 1:
        files = [replace(_in_one_notation(file, columns), decimal_mark=".") for file in files]
    elif dated:
        files = [_in_one_notation(file, dated) for file in files]
    for column in dated:
        _check_all_are_dates(files, column)
    return joined(files, f"the folder {folder}")


def joined(files: Sequence[Table], name: str) -> Folder:
    """The columns are matched by name, and spelt as in the first file."""
    columns = {}
    for column in files[0].columns:
        parts = [file.frame[file.find(column)] for file in files]
        if any(part.dtype != parts[0].dtype for part in parts):
            parts = [pd.Series(file.texts(file.find(column)), dtype=str) for file in files]
        columns[column] = pd.concat(parts, ignore_index=True)
        if any(file.declares_categories(file.find(column)) for file in files):
            columns[column] = columns[column].astype("category")
    # Messages name a row by its index.
    places = [f"{row} of {file.name}" for file in files for row in file.frame.index]
    frame = pd.DataFrame(columns).set_axis(places)
    return Folder(frame, name, files[0].decimal_mark, files[0].options, files=tuple(files))


def _check_same_columns(first: Table, other: Table) -> None:
    differences = [
        f"{lacking.name} lacks {listing(missing)}, which {having.name} has"
        for having, lacking in ((first, other), (other, first))
        if (missing := [column for column in having.columns if not lacking.has(column)])
    ]
    if differences:
        raise InputError(
            f"The clients' tables differ in their columns: {'; '.join(differences)}. Give every "
            "table the same columns, and move any other table out of the folder."
        )


def _starts_with_date(file: Table, column: str) -> bool:
    return any(looks_like_date(str(cell)) for cell in file.frame[file.find(column)].iloc[:5])


def _check_all_are_dates(files: Sequence[Table], column: str) -> None:
    """Dates beside a spreadsheet's day numbers would together pass for categories."""
    by_kind = {}
    for file in files:
        with suppress(InputError):  # It is explained when the whole column is read.
            if (found := file.quantities(file.find(column))) and not np.isnan(found.values).all():
                by_kind[found.dates] = file.name
    if len(by_kind) > 1:
        raise InputError(
            f'Column "{column}" holds dates in {by_kind[True]} and numbers in {by_kind[False]}. '
            "Write the dates as 2024-01-31 in every table."
        )


def _in_one_notation(file: Table, columns: Sequence[str]) -> Table:
    """With decimal points and ISO dates, since 1,234 in one file may be 1.234 in the next."""
    frame = file.frame.copy()
    for column in map(file.find, columns):
        if frame[column].dtype.kind in "biufmM":
            continue
        try:
            found = None if file.declares_categories(column) else file.quantities(column)
        except InputError:
            if file.decimal_mark != ".":
                raise
            continue  # The other files' rows may settle it.
        if found is None:
            continue
        texts = pd.Series(file.texts(column), dtype=str)
        if found.dates:
            texts = from_days(found.values).dt.strftime("%Y-%m-%d %H:%M:%S")
        else:
            # Digits alone stay as they are, since 02139 may be a code.
            texts = texts.mask(texts.str.contains("[.,]"), pd.Series(found.values).map(repr))
        frame[column] = texts.set_axis(frame.index)
    return replace(file, frame=frame)
