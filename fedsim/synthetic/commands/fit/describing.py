"""A generator's domain: from the user, paid for from the budget, or taken from the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd
from pydantic import ValidationError

from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError
from fedsim.data.cells import MISSING, Quantities, UnreadableCellError, parse_quantities
from fedsim.data.records import Column, Records
from fedsim.data.table import Table, category_key
from fedsim.synthetic.commands.fit.settings import FitSettings
from fedsim.synthetic.discovery import Census
from fedsim.synthetic.domain import MAX_CATEGORIES, MAX_WIDTH, Categories, Domain, Numbers

PIXELS = "pixels"
FREE_DOMAIN = "the exact bounds or categories of"
_BRIGHTEST = 255


@dataclass(frozen=True)
class Given:
    bounds: dict[str, tuple[float, float]]
    categories: dict[str, list[str]]
    dated: set[str]
    """The columns whose bounds are dates."""

    @classmethod
    def of(cls, settings: FitSettings, table: Table) -> "Given":
        def column(name: str) -> str:
            return PIXELS if name.lower() == PIXELS and not table.has(name) else table.find(name)

        read = {column(name): _ends(name, ends) for name, ends in settings.bounds.items()}
        bounds = {
            name: (float(each.values[0]), float(each.values[1])) for name, each in read.items()
        }
        listed = {
            table.find(name): _distinct(values) for name, values in settings.categories.items()
        }
        return cls(
            bounds | {PIXELS: (0, _BRIGHTEST)} if settings.images else bounds,
            listed,
            {name for name in read if read[name].dates},
        )

    def lacking(self, records: Records) -> list[str]:
        for column in records.columns:
            if column.name in self.bounds and column.values is not None:
                raise InputError(
                    f'"{column.name}" holds categories, so it has no --bounds. Use --categories.'
                )
            if column.name in self.bounds and column.dates != (column.name in self.dated):
                kind = "whole dates, as in 2020-01-01:2023-12-31" if column.dates else "numbers"
                raise InputError(f'The --bounds of "{column.name}" should be {kind}. Correct them.')
        names = [PIXELS] * bool(records.pixels) + [
            each.name for each in records.columns[records.pixels :]
        ]
        return [name for name in names if name not in self.bounds and name not in self.categories]


def _ends(name: str, ends: tuple[str, str]) -> Quantities:
    try:
        found = parse_quantities(pd.Series(ends, dtype=str), np.ones(2, int), ".")
    except UnreadableCellError:
        found = None
    if found is None or not (np.isfinite(found.values).all() and found.values[0] < found.values[1]):
        raise InputError(
            f'The bounds of "{name}" should be two rising numbers or dates, as in age=18:90.'
        )
    return found


def _distinct(values: Sequence[str]) -> list[str]:
    spelt = ("" if category_key(value) in MISSING else value for value in values)
    first: dict[str, str] = {}
    for value in spelt:
        first.setdefault(category_key(value), value)
    return list(first.values())


def describe(
    table: Table, records: Records, given: Given, census: Census | None, bins: int
) -> Domain:
    """Without a `census`, whatever is not `given` is read off the data."""
    pixels, count = None, records.pixels
    if records.picture:
        cells = records.cells[:, :count]
        whole = bool((cells % 1 == 0).all())
        low, high = given.bounds.get(PIXELS) or (
            _bounds(PIXELS, cells.min(axis=1), census, whole=whole)[0],
            _bounds(PIXELS, cells.max(axis=1), census, whole=whole)[1],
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
        columns = [_column(table, column, cells, given, census, bins) for column, cells in rest]
        return Domain.model_validate({"pixels": pixels, "columns": columns, "order": order})
    except ValidationError:
        raise InputError(
            f"A generator takes pixels that vary, up to {MAX_CATEGORIES:,} categories in a "
            f"column, and {MAX_WIDTH:,} pixels, categories and bins in all. --ignore some "
            "columns, or lower --bins."
        ) from None


def _column(
    table: Table, column: Column, cells: Floats, given: Given, census: Census | None, bins: int
) -> Categories | Numbers:
    name = column.name
    if column.values is None:
        whole = bool((np.nan_to_num(cells) % 1 == 0).all())
        low, high, missing = (
            (*given.bounds[name], False)
            if name in given.bounds
            else _bounds(name, cells, census, whole=whole)
        )
        whole &= max(-low, high) < 2**53
        return Numbers(
            name=name,
            low=low,
            high=high,
            bins=bins,
            whole=whole,
            dates=column.dates,
            missing=missing,
        )
    if name in given.categories:
        return Categories(name=name, values=given.categories[name])
    if census is None and len(column.values) > max(len(cells) / 2, 20):
        raise InputError(f'--free-domain would publish "{name}" of nearly every row. --ignore it.')
    # Spellings are counted apart, or the one that is listed could be a single row's.
    found = column.texts if census is None else census.common(table.texts(name))
    return Categories(
        name=name, values=_distinct(found or _lost(name, "--categories 'COL=A|B'"))[:MAX_CATEGORIES]
    )


def _bounds(
    name: str, cells: Floats, census: Census | None, *, whole: bool
) -> tuple[float, float, bool]:
    if census is not None:
        return census.bounds(cells, whole=whole) or _lost(name, "--bounds COL=LOW:HIGH")
    if np.isnan(cells).all():
        raise InputError(f'"{name}" is empty. Pass it to --ignore.')
    return float(np.nanmin(cells)), float(np.nanmax(cells)), bool(np.isnan(cells).any())


def _lost(name: str, flag: str) -> NoReturn:
    raise InputError(
        f'No value of "{name}" is common enough to find at this ε. Give {flag}, --ignore it, or '
        "raise --epsilon."
    )


def taken_free(lacking: list[str], *, free_domain: bool, images: bool) -> list[str]:
    free = [
        "the columns' names; which hold categories, dates, whole numbers or other numbers; and the "
        "decimal mark and the order of day and month that their cells show"
    ]
    free += ["the pictures' size, and whether they have colour"] * images
    names = ", ".join(f'"{name}"' for name in lacking)
    return free + [f"{FREE_DOMAIN} {names}"] * bool(free_domain and lacking)
