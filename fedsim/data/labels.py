"""The classes that a model predicts: the values of one column, or several columns of flags."""

import numpy as np

from fedsim.core.arrays import Ints
from fedsim.core.checked import commas
from fedsim.core.errors import InputError, listing
from fedsim.data.table import Categories, Table

MAX_CLASSES = 1_000


def label_columns(table: Table, label: str) -> list[str]:
    names = [label] if table.has(label) else commas(label) or [label]
    return [table.find(name) for name in names]


def read_labels(table: Table, columns: list[str]) -> Categories:
    """With several columns, a row's class is the first that holds a 1, and missing if none does."""
    if len(columns) == 1:
        return table.categories(columns[0])
    codes = np.full(len(table), -1)
    for code, column in reversed(list(enumerate(columns))):
        flags = table.numbers(column)
        if flags is None or not np.isin(flags[~np.isnan(flags)], (-1, 0, 1)).all():
            raise InputError(
                f'A label of several columns needs 0 or 1 in each, but "{column}" holds other '
                "values. Give one --label column."
            )
        codes[flags == 1] = code
    return Categories(codes, columns)


def leave_out_unlabelled(
    table: Table, columns: list[str], codes: Ints, *, flags: bool
) -> list[str]:
    """Returns notes on the rows whose label is not used. Several columns may be `flags`."""
    missing, notes = codes < 0, []
    if flags and len(columns) > 1:
        values = np.column_stack([np.asarray(table.numbers(column)) for column in columns])
        none = missing & ~np.isnan(values).any(axis=1)
        missing &= ~none
        table.leave_out(np.flatnonzero(none), "with a 1 in none of the label's columns")
        advice = "To predict each column by itself, pass --task multilabel."
        if none.any():
            notes.append(
                f"Rows left out for having no class, as none of {listing(columns)} is 1: "
                f"{none.sum():,} of {len(table):,}. {advice}"
            )
        if several := int(((values == 1).sum(axis=1) > 1).sum()):
            notes.append(
                f"Rows with a 1 in several of the label's columns, which count as the first: "
                f"{several:,}. {advice}"
            )
    table.leave_out(np.flatnonzero(missing), "with a missing label")
    if missing.any():
        notes.append(f"Rows left out for a missing label: {missing.sum():,}.")
    return notes
