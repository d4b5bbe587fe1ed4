"""The values that a generator can produce, and rows as the vectors that its networks model.

A vector is the pixels, each from 0 to 1, and then one group of flags for each other column: one
flag per category, or per bin of a number.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, model_validator

from fedsim.core.arrays import Floats, Ints
from fedsim.data.cells import from_days
from fedsim.data.records import Records, value_key
from fedsim.data.table import shared_keys

MAX_CATEGORIES, MAX_BINS, MAX_WIDTH = 1_000, 256, 20_000


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")


class CategoricalColumn(_Stored):
    kind: Literal["categories"] = "categories"
    name: str
    values: list[str] = Field(min_length=1, max_length=MAX_CATEGORIES)
    """The empty text stands for a missing value."""

    @property
    def width(self) -> int:
        return len(self.values)

    def draw(self, flags: Ints, rng: np.random.Generator) -> pd.Series:
        return pd.Series(np.array([value or None for value in self.values])[flags], dtype=str)


class NumericColumn(_Stored):
    """The lowest value has a bin of its own, since amounts so often pile up at 0."""

    kind: Literal["numbers"] = "numbers"
    name: str
    low: float
    high: float
    bins: int = Field(ge=1, le=MAX_BINS)
    whole: bool
    dates: bool = False
    missing: bool = False

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.high < self.low:
            raise ValueError("the bounds are not in order")
        return self

    @cached_property
    def edges(self) -> Floats:
        """Bin i holds what is above edge i − 1, up to edge i."""
        edges = np.linspace(self.low, self.high, self.bins + 1)
        return np.unique(np.round(edges) if self.whole else edges)

    @property
    def width(self) -> int:
        return len(self.edges) + self.missing

    def flags(self, numbers: Floats) -> Ints:
        """Each number's bin. A missing number has a bin of its own if allowed, and otherwise −1."""
        found = np.searchsorted(self.edges, numbers).clip(0, len(self.edges) - 1)
        return np.where(np.isnan(numbers), len(self.edges) if self.missing else -1, found)

    def draw(self, flags: Ints, rng: np.random.Generator) -> pd.Series:
        top = np.append(self.edges, np.nan)[flags]
        widths = np.append(np.diff(self.edges, prepend=self.edges[0]), 0)
        gap = widths[flags] * rng.random(len(flags))
        places = 4 - math.floor(math.log10((self.high - self.low) or 1))
        values = pd.Series(top - np.floor(gap) if self.whole else (top - gap).round(places))
        if self.dates:
            return from_days(values.to_numpy())
        return values.astype("Int64") if self.whole else values.clip(self.low, self.high)


class Pixels(_Stored):
    names: list[str]
    shape: tuple[int, int, int]
    low: float
    high: float
    whole: bool

    @model_validator(mode="after")
    def _named(self) -> Self:
        if min(self.shape) < 1 or math.prod(self.shape) != len(self.names) or self.high <= self.low:
            raise ValueError("the pixels do not fit their shape or bounds")
        return self


class Domain(_Stored):
    pixels: Pixels | None = None
    columns: list[CategoricalColumn | NumericColumn]
    order: list[str]
    """The columns as the source had them."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        names = [*(self.pixels.names if self.pixels else []), *(each.name for each in self.columns)]
        if sorted(names) != sorted(self.order) or not 0 < self.width <= MAX_WIDTH:
            raise ValueError(f"the columns need 1 to {MAX_WIDTH:,} pixels, categories and bins")
        return self

    @property
    def pixel_count(self) -> int:
        return len(self.pixels.names) if self.pixels else 0

    @property
    def groups(self) -> list[int]:
        return [column.width for column in self.columns]

    @property
    def width(self) -> int:
        return self.pixel_count + sum(self.groups)

    def span(self, name: str) -> slice:
        """Where a column's flags are."""
        at = [column.name for column in self.columns].index(name)
        start = self.pixel_count + sum(self.groups[:at])
        return slice(start, start + self.groups[at])

    def encode(self, records: Records) -> Floats:
        """Encodes rows independently. Numbers are clipped; an unlisted category sets no flag."""
        places = {column.name: at for at, column in enumerate(records.columns)}
        vectors, start = np.zeros((len(records), self.width), np.float32), self.pixel_count
        if own := self.pixels:
            pixels = records.cells[:, [places[name] for name in own.names]]
            vectors[:, :start] = ((pixels - own.low) / (own.high - own.low)).clip(0, 1)
        for column in self.columns:
            cells = records.cells[:, places[column.name]]
            if isinstance(column, NumericColumn):
                flags = column.flags(cells)
            else:
                texts = records.columns[places[column.name]].texts
                flags = _places(texts, column.values)[cells.astype(int)]
            rows = np.flatnonzero(flags >= 0)
            vectors[rows, start + flags[rows]] = 1
            start += column.width
        return vectors

    def decode(self, chances: Floats, rng: np.random.Generator) -> pd.DataFrame:
        """Pixels are their means, and every other column is drawn from its group's chances."""
        parts, start = [], self.pixel_count
        if own := self.pixels:
            pixels = own.low + chances[:, :start].astype(float) * (own.high - own.low)
            pixels = pixels.round().astype(int) if own.whole else pixels.round(4)
            parts.append(pd.DataFrame(pixels, columns=own.names))
        for column in self.columns:
            passed = chances[:, start : start + column.width].cumsum(axis=1)
            flags = (passed < rng.random((len(chances), 1)) * passed[:, -1:]).sum(axis=1)
            parts.append(column.draw(flags, rng).to_frame(column.name))
            start += column.width
        return pd.concat(parts, axis=1)[self.order]


def _places(texts: Sequence[str], among: Sequence[str]) -> Ints:
    shared = shared_keys(among)
    places = {value_key(value, shared): at for at, value in enumerate(among)}
    return np.array([places.get(value_key(text, shared), -1) for text in texts])
