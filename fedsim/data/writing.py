"""Writes a table as CSV, TSV (both also gzipped), Parquet or xlsx."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils.exceptions import IllegalCharacterError

from fedsim.core.checked import expanded, is_taken
from fedsim.core.drafts import draft_folder, try_writing
from fedsim.core.errors import InputError

TABLES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")

_FORMULA = re.compile(r"\s*([=@]|[-+](?![\d.,]*(e[-+]?\d+)?%?\s*$))", re.IGNORECASE)
_PLAIN_NUMBER = r"-?(0|[1-9][0-9]{0,8})(\.[0-9]{0,5}[1-9])?"
_MAX_SHEET_ROWS = 1_048_575


def check_output(output: str, inputs: Iterable[object], endings: tuple[str, ...] = TABLES) -> None:
    """Refuse, before any long work, a file that is of the wrong kind, unwritable or an input."""
    path = expanded(output)
    if not path.name.lower().endswith(endings):
        raise InputError(f"{output} should end in {' or '.join(endings)}.")
    with _writable(path):
        if is_taken(path, inputs):
            raise InputError(f"{output} is an input or a folder. Choose another name.")
        try_writing(path)


@contextmanager
def drafted(output: str) -> Iterator[Path]:
    """A file of the same name in another folder. It replaces `output` only if all goes well."""
    path = expanded(output)
    with _writable(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft_folder(path) as folder:
            draft = folder / path.name
            yield draft
            draft.replace(path)


@contextmanager
def _writable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = error.strerror or error
        raise InputError(f"Cannot write {path}: {why}. Choose another name.") from None


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """The frame's index is left out. Text that a spreadsheet would run stays text."""
    for column, cells in frame.items():
        if cells.dtype == "object" and any(isinstance(cell, bytes) for cell in cells):
            raise InputError(f'Column "{column}" holds raw bytes. Drop it, or spell them as text.')
    name = path.name.lower()
    if name.endswith(".parquet"):
        mixed = [name for name, kind in frame.dtypes.items() if kind == "object"]
        frame.astype(dict.fromkeys(mixed, str)).to_parquet(path, index=False)
    elif name.endswith(".xlsx"):
        _write_workbook(frame, path)
    else:
        header = _escape_column(frame.columns.to_series())
        safe = frame.apply(_escape_column).set_axis(header, axis=1)
        separator = "\t" if name.endswith((".tsv", ".tsv.gz")) else ","
        safe.to_csv(path, sep=separator, index=False, lineterminator="\n")


def escape_formula(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _escape_column(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "biufmM":
        return cells
    texts = cells.astype(str)
    return texts.map(escape_formula) if any(map(_FORMULA.match, texts.dropna().unique())) else texts


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    if len(frame) > _MAX_SHEET_ROWS:
        raise InputError(
            f"A sheet holds {_MAX_SHEET_ROWS:,} rows. Use a .csv or .parquet --output."
        )
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def cell(value: Any) -> object:
        if pd.isna(value):
            return None
        if isinstance(value, int | float):
            return value
        if re.fullmatch(_PLAIN_NUMBER, str(value)):
            return float(value)
        text = WriteOnlyCell(sheet, str(value))
        text.data_type = "s"
        return text

    try:
        sheet.append([cell(name) for name in frame.columns])
        for row in frame.itertuples(index=False):
            sheet.append([cell(value) for value in row])
    except IllegalCharacterError:
        sheet.close()
        raise InputError("A cell holds a control character. Use a .csv --output.") from None
    workbook.save(path)
