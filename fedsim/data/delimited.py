"""Cuts a text file into rows and cells."""

import csv
import gzip
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias

from fedsim.core.errors import InputError
from fedsim.data.formulas import unguarded
from fedsim.data.options import mark_name
from fedsim.data.table import normalised

Row: TypeAlias = tuple[int, list[str]]
"""Its number as the user sees it, and its cells."""

MOVIELENS = "::"
HEAD_ROWS = 200
_HEAD_CHARACTERS = 500_000
# Of two that do as well, the first wins: decimals and labels such as {a, b} hold commas.
_SEPARATORS = ";\t,|"
_MAX_LINE = 2**22


@contextmanager
def lines_of(path: Path, encoding: str) -> Iterator[Iterator[str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding=encoding, newline="") as file:
        lines = _check_lengths(iter(partial(file.readline, _MAX_LINE), ""), path.name)
        first = next(lines, "")
        # No header has these. They are UTF-16 read as UTF-8, and UTF-8's mark read as cp1252.
        if "\0" in first or first.startswith("ï»¿"):
            raise UnicodeError
        yield chain([first], lines)


def first_lines(lines: Iterator[str]) -> list[str]:
    """Those that show the separator. Of a very wide file, a few are enough."""
    found, size = [], 0
    for line in islice(lines, HEAD_ROWS):
        found.append(line)
        if (size := size + len(line)) > _HEAD_CHARACTERS:
            break
    return found


def _check_lengths(lines: Iterable[str], name: str) -> Iterator[str]:
    for line in lines:
        if len(line) == _MAX_LINE:
            raise InputError(f"{name} has a line of over {_MAX_LINE:,} characters. Is it a table?")
        yield line.removeprefix("\ufeff")  # Each of several joined files may start with it.


def split(lines: Iterable[str], separator: str, name: str, first: int = 1) -> Iterator[Row]:
    """The first line has the number `first`. A space stands for any run of spaces and tabs."""
    if len(separator) > 1:
        yield from enumerate((line.strip().split(separator) for line in lines), first)
        return
    if separator == " ":
        lines = (line.replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = first
    try:
        for cells in reader:
            yield start, unguarded(cells)
            start = first + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"Cannot read row {start} of {name}: {error}. Look for a stray quote, or shorten the "
            "cell."
        ) from None


def separator_of(lines: Sequence[str], names: Collection[str] = (), width: int = 0) -> str | None:
    """The one that sets apart one of the columns' `names`, and cuts the most lines evenly.

    Next comes giving the expected `width`. None if the lines are one column.
    """
    filled = [line for line in lines if line.strip()]
    joined = sum(bool(re.match(r'[^,;\t|"]+?::', line)) for line in filled)
    if joined > 0.9 * len(filled) and MOVIELENS in filled[0]:
        return MOVIELENS

    def score(separator: str) -> tuple[bool, int, bool]:
        rows = [cells for cells in _leniently_split(filled, separator) if len(cells) > 1]
        widths = Counter(map(len, rows))
        count, usual = max(((count, each) for each, count in widths.items()), default=(0, 0))
        return any(holds_any(cells, names) for cells in rows), count, usual == width

    scores = {separator: score(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    named, count, *_ = scores[best]
    alone = not named and holds_any([line.strip().strip('"') for line in filled], names)
    return None if alone or not count else best


def holds_any(cells: Iterable[str], names: Collection[str]) -> bool:
    """The `names` are normalised."""
    return bool(names) and any(normalised(cell) in names for cell in cells)


def _leniently_split(lines: Sequence[str], separator: str) -> list[list[str]]:
    try:
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def refuse_unsplit(cells: Sequence[str], name: str) -> None:
    """Refuses a table of one column whose cells are whole rows. The first is its header."""
    for mark in dict.fromkeys([MOVIELENS, *re.findall(r"[^\w.()\[\]'\"/-]", cells[0]), *";\t|"]):
        fields = [cell.split(None if mark == " " else mark) for cell in cells]
        [(width, count)] = Counter(map(len, fields)).most_common(1)
        if width < 2 or count < 0.8 * len(fields):
            continue
        if mark == ",":
            raise InputError(
                f"{name} reads as one column, since each whole row is in quotes. Remove them, or "
                "pass --separator comma if it is one column."
            )
        # Two words may be names under "Full name".
        if mark != " " or width > 2 or re.search(r"\d", "".join(cells)):
            raise InputError(
                f"{name} reads as one column, but the separator '{mark_name(mark)}' would cut its "
                f"rows into {width}. Pass --separator '{mark_name(mark)}', or --separator comma "
                "if it is one column. If the table starts further down, pass --header-row."
            )
