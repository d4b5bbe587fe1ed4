"""A generator's domain: from the user, paid for from the budget, or taken from the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pydantic import ValidationError

from fedsim.core.arrays import Bools, Floats
from fedsim.core.errors import InputError
from fedsim.data.cells import MISSING, PADDED, Quantities, parse_quantities
from fedsim.data.records import Column, Records
from fedsim.data.table import Table, category_key, normalised
from fedsim.data.unreadable import UnreadableCellError
from fedsim.synthetic.commands.fit.settings import FitSettings
from fedsim.synthetic.discovery import NoisyCounter
from fedsim.synthetic.domain import (
    MAX_CATEGORIES,
    MAX_WIDTH,
    CategoricalColumn,
    Domain,
    NumericColumn,
)

PIXELS = "pixels"
FREE_DOMAIN = "the exact bounds or categories of"
_BRIGHTEST = 255


@dataclass(frozen=True)
class GivenDomain:
    bounds: dict[str, tuple[float, float]]
    categories: dict[str, list[str]]
    dated: set[str]
    """The columns whose bounds are dates."""

    @classmethod
    def of(cls, settings: FitSettings, table: Table) -> "GivenDomain":
        def column(name: str) -> str:
            return PIXELS if name.lower() == PIXELS and not table.has(name) else table.find(name)

        read = {column(name): _parse_bounds(name, ends) for name, ends in settings.bounds.items()}
        bounds = {name: (float(q.values[0]), float(q.values[1])) for name, q in read.items()}
        if settings.images:
            bounds[PIXELS] = (0, _BRIGHTEST)
        listed = {
            table.find(name): _distinct(each, codes=table.holds_codes(name))
            for name, each in settings.categories.items()
        }
        return cls(bounds, listed, {name for name in read if read[name].dates})

    def lacking(self, records: Records) -> list[str]:
        """The columns for which neither bounds nor categories were given."""
        for column in records.columns:
            if column.name in self.bounds and column.values is not None:
                raise InputError(
                    f'"{column.name}" holds categories, so it has no --bounds. Use --categories.'
                )
            if column.name in self.bounds and column.dates != (column.name in self.dated):
                kind = "whole dates, as in 2020-01-01:2023-12-31" if column.dates else "numbers"
                raise InputError(f'The --bounds of "{column.name}" should be {kind}. Correct them.')
        names = [each.name for each in records.columns[records.pixels :]]
        if records.pixels:
            names.insert(0, PIXELS)
        return [name for name in names if name not in self.bounds and name not in self.categories]


def _parse_bounds(name: str, ends: tuple[str, str]) -> Quantities:
    try:
        found = parse_quantities(pd.Series(ends, dtype=str), np.ones(2, int), ".")
    except UnreadableCellError:
        found = None
    if found is None or not (np.isfinite(found.values).all() and found.values[0] < found.values[1]):
        raise InputError(
            f'The bounds of "{name}" should be two rising numbers or dates, as in age=18:90.'
        )
    return found


def _distinct(values: Sequence[str], *, codes: bool) -> list[str]:
    spelt = ("" if category_key(value) in MISSING else value for value in values)
    first: dict[str, str] = {}
    for value in spelt:
        first.setdefault(normalised(value) if codes else category_key(value), value)
    return list(first.values())


def describe(
    table: Table, records: Records, given: GivenDomain, counter: NoisyCounter | None, bins: int
) -> Domain:
    """Without a `counter`, whatever is not `given` is read off the data."""
    pixels, count = None, records.pixels
    if records.picture:
        cells = records.cells[:, :count]
        whole = _is_whole(table, PIXELS, (cells % 1 != 0).any(axis=1))
        low, high = given.bounds.get(PIXELS) or (
            _bounds(PIXELS, cells.min(axis=1), counter, whole=whole)[0],
            _bounds(PIXELS, cells.max(axis=1), counter, whole=whole)[1],
        )
        names = [each.name for each in records.columns[:count]]
        pixels = {
            "names": names,
            "shape": records.picture,
            "low": low,
            "high": high,
            "whole": whole,
        }
    rest = zip(records.columns[count:], records.cells[:, count:].T, strict=True)
    order = [each.name for each in records.columns]
    if table.has(order[0]):
        kept = set(order)
        order = [name for name in table.columns if name in kept]
    try:
        columns = [_column(table, column, cells, given, counter, bins) for column, cells in rest]
        return Domain.model_validate({"pixels": pixels, "columns": columns, "order": order})
    except ValidationError:
        raise InputError(
            f"A generator takes pixels that vary, up to {MAX_CATEGORIES:,} categories in a "
            f"column, and {MAX_WIDTH:,} pixels, categories and bins in all. --ignore some "
            "columns, or lower --bins."
        ) from None


def _column(
    table: Table,
    column: Column,
    cells: Floats,
    given: GivenDomain,
    counter: NoisyCounter | None,
    bins: int,
) -> CategoricalColumn | NumericColumn:
    name = column.name
    if column.values is None:
        whole = _is_whole(table, name, np.nan_to_num(cells) % 1 != 0)
        if name in given.bounds:
            (low, high), missing = given.bounds[name], False
        else:
            low, high, missing = _bounds(name, cells, counter, whole=whole)
        whole &= max(-low, high) < 2**53
        return NumericColumn(
            name=name,
            low=low,
            high=high,
            bins=bins,
            whole=whole,
            dates=column.dates,
            missing=missing,
        )
    if name in given.categories:
        return CategoricalColumn(name=name, values=given.categories[name])
    _refuse_lone_code(table, name)
    if counter is None and len(column.values) > max(len(cells) / 2, 20):
        raise InputError(f'--free-domain would publish "{name}" of nearly every row. --ignore it.')
    # Spellings are counted apart, or the one that is listed could be a single row's.
    found = column.texts if counter is None else counter.common(table.texts(name))
    if not found:
        raise _nothing_common(name, "--categories 'COL=A|B'")
    values = _distinct(found, codes=table.holds_codes(name))
    return CategoricalColumn(name=name, values=values[:MAX_CATEGORIES])


def _is_whole(table: Table, name: str, fractions: Bools) -> bool:
    if fractions.sum() == 1:
        cause = "a fraction or a time of day"
        raise _lone_row_error(table, name, fractions, cause, "Round it, or remove the row.")
    return not fractions.any()


def _refuse_lone_code(table: Table, name: str) -> None:
    """Leading zeros make a column of numbers one of categories."""
    if table.holds_codes(name) or table.declares_categories(name):
        return
    texts = pd.Series(table.texts(name), dtype=str)
    padded = texts.str.fullmatch(PADDED).to_numpy()
    if padded.sum() == 1 and table.quantities(name) is not None:
        fix = f"Correct it, or pass --categorical '{name}'."
        raise _lone_row_error(table, name, padded, "leading zeros", fix)


def _lone_row_error(table: Table, name: str, row: Bools, cause: str, fix: str) -> InputError:
    return InputError(
        f"Only the value in {table.place(name, int(row.argmax()))} has {cause}. That decides what "
        f"the column holds, so the generator would give that row away. {fix}"
    )


def _bounds(
    name: str, cells: Floats, counter: NoisyCounter | None, *, whole: bool
) -> tuple[float, float, bool]:
    if counter is not None:
        if (found := counter.bounds(cells, whole=whole)) is None:
            raise _nothing_common(name, "--bounds COL=LOW:HIGH")
        return found
    if np.isnan(cells).all():
        raise InputError(f'"{name}" is empty. Pass it to --ignore.')
    return float(np.nanmin(cells)), float(np.nanmax(cells)), bool(np.isnan(cells).any())


def _nothing_common(name: str, flag: str) -> InputError:
    return InputError(
        f'No value of "{name}" is common enough to find at this ε. Give {flag}, --ignore it, or '
        "raise --epsilon."
    )


def outside_epsilon(lacking: list[str], settings: FitSettings) -> list[str]:
    """What is read off the data without noise, and so is not covered by the ε."""
    free = ["the columns' names, and which hold categories, dates, whole numbers or other numbers"]
    if settings.images:
        free.append("the pictures' size, and whether they have colour")
    if settings.free_domain and lacking:
        free.append(f"{FREE_DOMAIN} " + ", ".join(f'"{name}"' for name in lacking))
    return free
