"""What the rows of a table are called in a result."""

import re
from collections.abc import Sequence

import numpy as np

from fedsim.core.errors import InputError
from fedsim.data.table import Table, category_key

RowNames = Sequence[int | str]


def row_names(table: Table, column: str | None) -> RowNames:
    if column is None:
        return range(1, len(table) + 1)
    ids = table.complete_categories(name := table.find(column))
    if len(ids.names) < len(table):
        twice = int(np.argmax(ids.codes != np.arange(len(table))))
        text, place = ids.names[ids.codes[twice]], table.place(name, twice)
        raise InputError(f'"{text}" in {place} is there twice. Choose an --id that is unique.')
    return numbers_if_whole(ids.names)


def numbers_if_whole(texts: list[str]) -> RowNames:
    keys = list(map(category_key, texts))
    whole = all(re.fullmatch(r"0|[1-9][0-9]{0,14}", key) for key in keys)
    return list(map(int, keys)) if whole else texts
