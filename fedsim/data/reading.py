"""Reads CSV, TSV, Parquet, xlsx and MovieLens-style files."""

import csv
import gzip
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow.parquet as pq

from fedsim.core.errors import InputError
from fedsim.data.cells import DecimalMark, decimal_mark_in
from fedsim.data.npz import read_npz
from fedsim.data.sheets import Sheet, stored_rows, workbook_at
from fedsim.data.stray_rows import refuse_stray_rows
from fedsim.data.table import Table, check_size, normalised

_NumberedRow: TypeAlias = tuple[int, list[str]]

MAX_LOOSE_CELLS = 20_000_000
MAX_UNPACKED_BYTES = 4_000_000_000

_PARQUET = {".parquet", ".pq"}
_BINARY = {*_PARQUET, ".xlsx", ".npz"}
_SEPARATORS = ",;\t|"
_MOVIELENS = ("user", "item", "rating", "timestamp")
_HEAD_ROWS = 200
_CHUNK_ROWS = 20_000
_MAX_LINE = 2**22
_MAX_EMPTY_ROWS = 2**21
"""One after another; twice the rows of a sheet."""
_DAMAGED = (OSError, EOFError, zlib.error)


def read_table(path: Path, *, required_column: str) -> Table:
    """The header is the row that names the `required_column`."""
    with _explaining_errors(path) as suffix:
        if suffix in _PARQUET:
            return _read_parquet(path)
        if suffix == ".xlsx":
            return _read_workbook(path, required_column)
        if suffix == ".npz":
            return Table.of_frame(read_npz(path), path.name)
        return _read_delimited(path, required_column)


def read_rows(path: Path, *, spaces: bool = False) -> list[list[str]]:
    """The filled rows of a file that need have no header, without their empty last cells.

    With `spaces`, runs of them may separate the cells, and # or % starts a comment.
    """
    with _explaining_errors(path) as suffix:
        if suffix in _PARQUET:
            table = _read_parquet(path)
            columns = ([name, *table.texts(name)] for name in table.columns)
            return _trim(enumerate(map(list, zip(*columns, strict=True))), path.name)
        if suffix == ".xlsx":
            with workbook_at(path) as workbook:
                sheet = Sheet(workbook.worksheets[0])
                sheet.refuse_uncalculated(path.name)
                return _trim(sheet.rows(), path.name)
        with _lines(path) as lines:
            if spaces:
                lines = (line for line in lines if not line.startswith(("#", "%")))
            first = list(islice(lines, _HEAD_ROWS))
            # Labels such as {a, b} hold commas, so another separator that does as well wins.
            separator = max(";\t,|", key=lambda each: _separator_score(first, each)[0])
            filled = sum(bool(line.strip()) for line in first)
            if spaces and _separator_score(first, separator)[0] < filled / 2:
                return _trim(enumerate(map(str.split, chain(first, lines))), path.name)
            return _trim(_records(chain(first, lines), separator, path.name), path.name)


def read_lines(path: Path) -> list[str]:
    with _explaining_errors(path), _lines(path) as lines:
        rows = _trim(enumerate([line] for line in lines), path.name)
    return [line for (line,) in rows]


def _trim(rows: Iterable[_NumberedRow], name: str) -> list[list[str]]:
    trimmed, count = [], 0
    for _, cells in _non_empty(rows):
        count += len(cells)
        if count > MAX_LOOSE_CELLS:
            raise InputError(f"{name} has over {MAX_LOOSE_CELLS:,} cells. Use a part of it.")
        cells = [cell.strip() for cell in cells]
        while not cells[-1]:
            cells.pop()
        trimmed.append(cells)
    if not trimmed:
        raise InputError(f"{name} is empty. Give a file with data.")
    return trimmed


@contextmanager
def _explaining_errors(path: Path) -> Iterator[str]:
    """Yields the file's suffix, and explains whatever goes wrong in reading it."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if not path.exists():
        raise InputError(f"No file {path}. Check the path.")
    if path.is_dir() or suffix in {".xls", ".ods", ".json", ".zip", ".pkl", ".pickle"}:
        raise InputError(f"{path} is not a table that can be read. Use CSV, TSV, Parquet or xlsx.")
    try:
        if suffix in {".xlsx", ".npz"}:
            _check_unpacked(path)
        yield suffix
    except UnicodeDecodeError:
        raise InputError(f'{path.name} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except (InputError, MemoryError):
        raise
    except Exception as error:
        # The libraries for binary formats raise many kinds on a damaged file.
        if suffix not in _BINARY and not isinstance(error, _DAMAGED):
            raise
        raise InputError(
            f"Cannot read {path.name}: {error}. Check it, or export it again."
        ) from None


def _check_unpacked(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{path.name} unpacks to over {MAX_UNPACKED_BYTES:,} bytes. Use a sample."
            )


def _read_parquet(path: Path) -> Table:
    with pq.ParquetFile(path) as file:
        check_size(path.name, file.metadata.num_rows, file.metadata.num_columns)
        return Table.of_frame(file.read().to_pandas(), path.name)


def _read_workbook(path: Path, required_column: str) -> Table:
    with workbook_at(path) as workbook:
        heads = [
            list(islice(_non_empty(stored_rows(each)), _HEAD_ROWS)) for each in workbook.worksheets
        ]
        places = [_row_with(required_column, head) for head in heads]
        found = [at for at, place in enumerate(places) if place is not None]
        # A codebook lists the name too, but not in its header.
        headed = [at for at in found if places[at] == _first_full_row(heads[at])]
        found = headed or found
        if len(found) > 1:
            names = " and ".join(f'"{workbook.worksheets[at].title}"' for at in found[:2])
            raise InputError(
                f'The sheets {names} of {path.name} both have a column "{required_column}". '
                "Save the one that you mean in a file of its own."
            )
        sheet = Sheet(workbook.worksheets[found[0] if found else 0])
        rows = _non_empty(sheet.rows())
        head = list(islice(rows, _HEAD_ROWS))
        header_row = head[_header_position(head, required_column)][0] if head else 1
        sheet.refuse_uncalculated(path.name, header_row)
        frame = _frame(head, rows, required_column, path.name, ragged=True)
    return Table(frame, path.name, decimal_mark_in(_cells(head), "."))


@contextmanager
def _lines(path: Path) -> Iterator[Iterator[str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        yield _check_line_lengths(iter(partial(file.readline, _MAX_LINE), ""), path.name)


def _read_delimited(path: Path, required_column: str) -> Table:
    with _lines(path) as lines:
        first = list(islice(lines, _HEAD_ROWS))
        separator = max(_SEPARATORS, key=partial(_separator_score, first))
        if _is_movielens(first):
            separator, rows = ",", _movielens_records(chain(first, lines))
        else:
            rows = _non_empty(_records(chain(first, lines), separator, path.name))
        head = list(islice(rows, _HEAD_ROWS))
        frame = _frame(head, rows, required_column, path.name, ragged=False)
    # Semicolons are what spreadsheets use where the comma is the decimal mark.
    default: DecimalMark = None if separator == ";" else "."
    mark = "." if separator == "," else decimal_mark_in(_cells(head), default)
    return Table(frame, path.name, mark)


def _check_line_lengths(lines: Iterable[str], name: str) -> Iterator[str]:
    for line in lines:
        if len(line) == _MAX_LINE:
            raise InputError(f"{name} has a line of over {_MAX_LINE:,} characters. Is it a table?")
        yield line


def _records(lines: Iterable[str], separator: str, name: str) -> Iterator[_NumberedRow]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Cannot read row {start} of {name}: {error}. Look for a stray quote, or shorten the "
            "cell."
        ) from None


def _is_movielens(lines: list[str]) -> bool:
    """Fields joined by "::", from the very first of each line."""
    filled = [line for line in lines if line.strip()]
    joined = sum(bool(re.match(r'[^,;\t|"]+?::', line)) for line in filled)
    return joined > 0.9 * len(filled) and "::" in filled[0]


def _movielens_records(lines: Iterable[str]) -> Iterator[_NumberedRow]:
    """Such files usually have no header, so they are given MovieLens's."""
    rows = _non_empty(enumerate((line.strip().split("::") for line in lines), start=1))
    if not (first := list(islice(rows, 2))):
        return
    (number, cells), numbered = first[0], [row[0].strip().isdigit() for _, row in first]
    if numbered != [False, True] and not re.fullmatch(r"user[ _]?(id)?", normalised(cells[0])):
        extra = [f"field{at}" for at in range(len(_MOVIELENS) + 1, len(cells) + 1)]
        yield number, [*_MOVIELENS[: len(cells)], *extra]
    yield from chain(first, rows)


def _separator_score(lines: list[str], separator: str) -> tuple[int, int]:
    """How many lines this separator cuts into the same number of fields, and that number."""
    try:
        widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    except csv.Error:
        return 0, 0
    return max(((rows, width) for width, rows in widths.items() if width > 1), default=(0, 0))


def _non_empty(rows: Iterable[_NumberedRow]) -> Iterator[_NumberedRow]:
    empty = 0
    for row in rows:
        if "".join(row[1]).strip():
            empty = 0
            yield row
        elif (empty := empty + 1) > _MAX_EMPTY_ROWS:
            raise InputError(f"The file has over {_MAX_EMPTY_ROWS:,} empty rows. Delete them.")


def _cells(rows: list[_NumberedRow]) -> Iterator[str]:
    return (cell for _, cells in rows for cell in cells)


def _row_with(name: str, head: list[_NumberedRow]) -> int | None:
    """The fullest row that holds `name` among others, so not a title or a note."""
    rows = [set(map(normalised, cells)) - {""} for _, cells in head]
    holding = [at for at, names in enumerate(rows) if normalised(name) in names and len(names) > 1]
    return max(holding, key=lambda at: len(rows[at]), default=None)


def _header_position(head: list[_NumberedRow], required_column: str) -> int:
    if (at := _row_with(required_column, head)) is not None:
        return at
    for at, (_, cells) in enumerate(head):
        if normalised("".join(cells)) == normalised(required_column):
            return at  # It is the only column.
    # The required column is misspelt, so find the header anyway, to suggest a name from it.
    return _first_full_row(head)


def _first_full_row(head: list[_NumberedRow]) -> int:
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in head]
    return next(at for at, count in enumerate(filled) if count > max(filled) / 2)


def _frame(
    head: list[_NumberedRow],
    rest: Iterator[_NumberedRow],
    required_column: str,
    name: str,
    *,
    ragged: bool,
) -> pd.DataFrame:
    if not head:
        raise InputError(f"{name} is empty. Give a table with a header and data.")
    at = _header_position(head, required_column)
    header = [cell.strip() for cell in head[at][1]]
    # A first column without a name is the row index that pandas and R write.
    kept = [position for position, cell in enumerate(header) if cell]
    named = kept[-1] + 1
    unnamed = [position for position in range(1, named) if not header[position]]

    def checked(number: int, cells: list[str]) -> list[str]:
        if "".join(cells[named:]).strip() or (len(cells) < named and not ragged):
            raise InputError(
                f"Row {number} of {name} has {len(cells)} fields, but the header in row "
                f"{head[at][0]} names {named}. Correct or delete that row."
            )
        cells += [""] * (named - len(cells))
        for position in unnamed:
            if cells[position].strip():
                raise InputError(f"Column {position + 1} of {name} has no name. Give it one.")
        return cells[:named]

    rows, chunks, count = chain(head[at + 1 :], rest), [], 0
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        count += len(chunk)
        check_size(name, count, named)
        cells = [checked(*row) for row in chunk]
        chunks.append(pd.DataFrame(cells, index=[number for number, _ in chunk], dtype=str)[kept])
    if not chunks:
        return pd.DataFrame()
    frame = pd.concat(chunks).set_axis([header[position] for position in kept], axis=1)
    refuse_stray_rows(frame, name)
    return frame
