"""Property expressions: `COL=VALUE`, `COL=A|B`, `COL!=VALUE` and comparisons such as `age>=50`."""

import operator
import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedsim.core.arrays import Bools
from fedsim.core.errors import InputError, suggestion
from fedsim.data.cells import MISSING, PADDED, Quantities, parse_quantities
from fedsim.data.table import Table, category_key
from fedsim.data.unreadable import UnreadableCellError

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_OPERATOR = re.compile(">=|<=|!=|==|=|>|<")


@dataclass(frozen=True)
class Property:
    """Which rows have the property, among those for which it is `known`."""

    column: str
    holds: Bools
    known: Bools


def evaluate(expression: str, table: Table) -> Property:
    column, relation, value = _parse(expression, table)
    if relation in _COMPARISONS:
        cells, bound = table.quantities(column), _quantity(value)
        if cells is None or bound is None or cells.dates != bound.dates:
            raise InputError(
                f'The property "{expression}" needs numbers on both sides of {relation}, or whole '
                f'dates. For categories, write "{column}=A|B".'
            )
        holds, known = _COMPARISONS[relation](cells.values, bound.values), ~np.isnan(cells.values)
    else:
        holds, known = equals_any(table, column, value)
        if relation == "!=":
            holds = known & ~holds
    if not holds.any() or holds[known].all():
        raise InputError(
            f'The property "{expression}" matches {"every" if holds.any() else "no"} row of '
            f"{table.name}. Choose one that some rows have and others lack."
        )
    return Property(column, holds, known)


def column_of(expression: str, table: Table) -> str:
    return _parse(expression, table)[0]


def _parse(expression: str, table: Table) -> tuple[str, str, str]:
    # Names and values may hold operators too, as in income=>50K, so try each place in turn.
    splits = [
        (expression[: found.start()].strip(), found.group(), expression[found.end() :].strip())
        for found in _OPERATOR.finditer(expression)
    ]
    fitting = [split for split in splits if table.has(split[0])] or splits
    column, relation, value = fitting[0] if fitting else ("", "", "")
    if not column or not value:
        raise InputError(
            f'Cannot read the property "{expression}". Write it like "sex=Female", '
            '"race=Black|Other" or "age>=50", in quotes.'
        )
    return table.find(column), relation, value


def _quantity(text: str) -> Quantities | None:
    try:
        found = parse_quantities(pd.Series([text]), np.ones(1, int), ".")
    except UnreadableCellError:
        return None
    return None if found is None or np.isnan(found.values[0]) else found


def equals_any(table: Table, column: str, alternatives: str) -> tuple[Bools, Bools]:
    """The rows that hold one of the values in `A|B`, and the rows that hold any value at all."""
    categories = table.categories(column)
    codes = {category_key(name): code for code, name in enumerate(categories.names)}
    holds = np.zeros(len(table), bool)
    parts = [alternatives] if category_key(alternatives) in codes else alternatives.split("|")
    for part in parts:
        value = part.strip(" \"'")
        matches = categories.codes == codes.get(category_key(value), len(codes))
        matches |= _equals_number(table, column, value, categories.names)
        if not matches.any():
            advice = suggestion(value, categories.names)
            if category_key(value) in MISSING:
                advice = "That spelling marks a missing value; recode it to use it as a property."
            raise InputError(f'No row of {table.name} has "{value}" in column "{column}". {advice}')
        holds |= matches
    return holds, categories.codes >= 0


def _equals_number(table: Table, column: str, value: str, names: list[str]) -> Bools:
    """Lets `x=1.5` match 1.50 too, except among codes such as 02139, where a zero counts."""
    number = _quantity(value)
    if number is not None and not any(re.fullmatch(PADDED, text) for text in [value, *names]):
        with suppress(InputError):  # A column such as 1, 2, 3+ is matched by its text alone.
            if (numbers := table.numbers(column)) is not None:
                return np.asarray(numbers == number.values)
    return np.zeros(len(table), bool)
