"""The classes that a model predicts: the values of one column, or several columns of flags."""

import numpy as np

from fedsim.core.checked import commas
from fedsim.core.errors import InputError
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
