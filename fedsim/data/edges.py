"""A graph's ties: two names on each line, with or without a header."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from fedsim.core.arrays import Ints
from fedsim.core.errors import InputError, suggestion
from fedsim.data.delimited import holds_any
from fedsim.data.options import NO_HEADER
from fedsim.data.reading import LooseRows
from fedsim.data.table import category_key, normalised

_HEAD_ROWS = 10
_HEADINGS = (
    ("source", "target"),
    ("src", "dst"),
    ("from", "to"),
    ("sender", "recipient"),
    ("sender", "receiver"),
    ("person", "friend"),
    ("node1", "node2"),
    ("left", "right"),
)


@dataclass(frozen=True)
class Edges:
    pairs: Ints
    """Shape (ties, 2), indexing `names`."""
    names: list[str]
    has_header: bool

    @property
    def notes(self) -> list[str]:
        """A first tie whose ends are in no other may be a header."""
        if self.has_header or np.isin(self.pairs[0], self.pairs[1:]).any():
            return []
        line = ", ".join(self.names[end] for end in self.pairs[0])
        return [f'"{line}" was read as a tie. If it is a header, pass --header-row.']


def read_edges(found: LooseRows, columns: tuple[str, ...] = ()) -> Edges:
    """The ends are the `columns`, or those with usual names, or else the first two."""
    width = pd.Series(map(len, found.rows)).mode().max()
    if width < 2:
        raise InputError(
            f"{found.reading.name} is not a list of ties. Give two names on each line, or name "
            "what stands between them with --separator."
        )
    start = 0 if found.options.header_row else _first_row(found.rows, width, columns)
    first, *rest = found.rows[start:]
    places, names = [0, 1], list(map(normalised, first))
    usual = next((pair for pair in _HEADINGS if set(pair) <= set(names)), ())
    if found.options.header_row is not None:
        has_header = found.options.header_row != NO_HEADER
    else:
        # Names that the file lacks are for a file without a header, if it has only those columns.
        chosen = columns and (width > 2 or holds_any(columns, names))
        typed = found.reading.header_row is None
        has_header = bool(usual or chosen) or typed or _is_header(first, rest)
    for at, column in enumerate((columns or usual) if has_header else ()):
        if normalised(column) not in names:
            raise InputError(
                f'The ties have no column "{column}". {suggestion(column, first)} Without a header '
                "(--header-row 0), the ends are the first two columns."
            )
        places[at] = names.index(normalised(column))
    rows = rest if has_header else [first, *rest]
    found.note_used(start if has_header else None, len(rows))
    for row in rows:
        if len(row) <= max(places) or not all(row[at] for at in places):
            raise InputError(f'The line "{" ".join(row)}" lacks one end of its tie. Correct it.')
    if not rows:
        raise InputError("There are no ties under the header. Give two names on each line.")
    codes, texts = pd.factorize(pd.Series([row[at] for row in rows for at in places], dtype=str))
    merged = pd.factorize(texts.map(category_key))[0]
    spellings = pd.Series(texts).groupby(merged).first().tolist()
    return Edges(merged[codes].reshape(-1, 2), spellings, has_header)


def _first_row(rows: list[list[str]], width: int, columns: tuple[str, ...]) -> int:
    """The header or the first tie. Titles come before it."""
    headings = [set(map(normalised, pair)) for pair in ([columns] if columns else _HEADINGS)]
    head = list(islice((at for at, row in enumerate(rows) if len(row) == width), _HEAD_ROWS))
    named = (at for at in head for pair in headings if pair <= set(map(normalised, rows[at])))
    return next(named, head[0])


def _is_header(first: list[str], rest: list[list[str]]) -> bool:
    numbered = [all(cell.isdigit() for cell in row[:2]) for row in (first, *rest[:20])]
    return bool(rest) and not numbered[0] and all(numbered[1:])
