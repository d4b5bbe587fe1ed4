"""The settings that say how files are read. Every command that reads a table has them."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import PurePath
from typing import Annotated, Any, TypeAlias

from pydantic import PlainValidator

from fedsim.core.settings import Columns, Converted, Group, Panel
from fedsim.data.options import MARK_NAMES, ReadOptions

_READING = Panel("Reading files")
_EVERY_FILE = "*"
_BY_FILE = ("encoding", "separator", "sheet", "header_row", "decimal_mark")


def _encoding(value: object) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=str(value).strip())
    except (LookupError, ValueError):
        raise ValueError("should name an encoding, such as utf-8, cp1252 or utf-16") from None
    return str(value).strip().lower()


def _mark(value: object) -> str:
    return MARK_NAMES.get(str(value).strip().lower(), str(value).replace("\\t", "\t"))


def _separator(value: object) -> str:
    if not re.fullmatch(r'[^"\r\n\0a-zA-Z0-9]{1,3}', mark := _mark(value)):
        raise ValueError("should be comma, semicolon, tab, pipe, space, or a mark such as ':'")
    return mark


def _decimal_mark(value: object) -> str:
    if (mark := _mark(value)) not in (".", ","):
        raise ValueError("should be point or comma")
    return mark


def _row(value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", str(value).strip()):
        raise ValueError("should be a row's number, counted from 1, or 0 for no header")
    return int(str(value))


def _by_file(check: Callable[[object], object], given: Any) -> Any:
    """One value for every file, or a table of them by the files' names."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = []
        for each in given if isinstance(given, list | tuple) else [given]:
            named = re.fullmatch(r"(.+)=(.+)", str(each))
            pairs.append((named[1], named[2]) if named else (_EVERY_FILE, each))
    values = {PurePath(name).name: check(value) for name, value in pairs}
    if len(values) < len(pairs):
        raise ValueError("should be given once for a file. For one of several, write FILE=VALUE")
    return values[_EVERY_FILE] if set(values) == {_EVERY_FILE} else values


_PerFile: TypeAlias = Converted[str | int | Mapping[str, str | int] | list[str] | None, Any]


def _option(metavar: str) -> Any:
    return _READING.option(metavar, None, repeats="listed", omit_default=True)


class ReadingSettings(Group):
    encoding: Annotated[_PerFile, PlainValidator(partial(_by_file, _encoding))] = _option("NAME")
    """Of text files, such as cp1252 or utf-16. For one file, write FILE=NAME. Default: utf-8."""
    separator: Annotated[_PerFile, PlainValidator(partial(_by_file, _separator))] = _option("MARK")
    """comma, semicolon, tab, pipe, space, or the mark itself. Default: detected."""
    sheet: Annotated[_PerFile, PlainValidator(partial(_by_file, str))] = _option("NAME")
    """Of a workbook. Default: the one with the columns that you named."""
    header_row: Annotated[_PerFile, PlainValidator(partial(_by_file, _row))] = _option("N")
    """The row with the columns' names, counted from 1, or 0 for none. Default: detected."""
    columns: Columns = _READING.option("A,B,C", (), omit_default=True)
    """The names of all the columns, for a file without a header."""
    decimal_mark: Annotated[_PerFile, PlainValidator(partial(_by_file, _decimal_mark))] = _option(
        "point|comma"
    )
    """For numbers that read both ways, such as 1,234. Default: detected."""
    keep_odd_rows: bool = _READING.switch(omit_default=True)
    """Read rows that look like totals, units or notes as records."""

    def releases_privately(self) -> bool:
        """Whether an ε is claimed for adding, removing or replacing a row of the file."""
        return False

    def read_options(self) -> ReadOptions:
        by_file: dict[str, dict[str, Any]] = defaultdict(dict)
        for key in _BY_FILE:
            if (given := getattr(self, key)) is not None:
                values = given if isinstance(given, dict) else {_EVERY_FILE: given}
                for name, value in values.items():
                    by_file[name.lower()][key] = value
        return ReadOptions(
            **by_file.pop(_EVERY_FILE, {}),
            columns=self.columns,
            keep_odd_rows=self.keep_odd_rows,
            categorical=getattr(self, "categorical", ()),
            private=self.releases_privately(),
            by_file=dict(by_file),
        )
