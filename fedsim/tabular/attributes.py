"""A column as ordered codes, whatever it holds and however its cells are spelt."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import InputError
from fedsim.data.cells import LARGEST, PADDED, Quantities, UnreadableCellError, parse_quantities
from fedsim.data.table import Table, category_key
from fedsim.tabular import labels

Kind: TypeAlias = Literal["number", "date", "code", "category"]

_GUARD = re.compile(r"^'(?=[-+=@])")
"""What keeps a spreadsheet from running a cell."""
_POSTCODE = re.compile(r"(^|[^a-z])(zip|post ?_?code|postal|plz)", re.IGNORECASE)
_MAX_EXACT_DIGITS = 15
_STRAY = 0.2


@dataclass(frozen=True)
class Attribute:
    """`codes` index the distinct values, which are in rising order. A missing value is −1."""

    name: str
    kind: Kind
    codes: Ints
    keys: list[str]
    """Equal between two files wherever the values are."""
    spellings: list[str]
    """As each value was first typed."""
    numbers: Floats | None
    """Of each value, for the kinds number and date."""

    @classmethod
    def of(
        cls,
        table: Table,
        column: str,
        *,
        strict: bool = False,
        categorical: bool = False,
        starless: bool = False,
        released: bool = False,
    ) -> Self:
        """With `strict`, a column of numbers with a stray cell is refused, not read as text.

        In a `released` column, a generalized value is no stray. With `starless`, a suppressed cell
        is a missing one.
        """
        name = table.find(column)
        found = table.categories(name)
        texts = pd.Series(found.names, dtype=str)
        texts = texts.mask(starless & (texts == labels.SUPPRESSED), "")
        texts = (
            texts.str.replace(_GUARD, "", regex=True) if texts.str.startswith("'").any() else texts
        )
        keys, numbers = texts.map(category_key).astype(str).mask(texts == ""), None
        kind: Kind = "category"
        if _is_code(name, keys):
            kind = "code"
        elif not categorical and not table.declares_categories(name):
            counts = np.bincount(found.codes + 1, minlength=len(texts) + 1)[1:]
            plain = _plain(keys)
            if strict and not released and 0 < counts[~plain].sum() <= _STRAY * counts.sum():
                plain[:] = True  # Such as 90+ among ages: a stray cell, if the rest are numbers.
            try:
                read = parse_quantities(texts[plain], counts[plain], table.decimal_mark)
            except UnreadableCellError as error:
                if strict:
                    code = np.flatnonzero(plain)[error.position]
                    place = table.place(name, int(np.argmax(found.codes == code)))
                    fix = error.fix or f"Correct or empty it, or pass --categorical '{name}'."
                    raise InputError(f'"{texts[code]}" in {place} {error}. {fix}') from None
                read = None
            if read is not None and np.isfinite(read.values).any() and _is_moderate(read):
                spelt = [
                    None if np.isnan(value) else labels.spelt(value, read.dates).lower()
                    for value in read.values.tolist()
                ]
                keys[plain] = np.array(spelt, object)
                if plain.all():
                    kind, numbers = "date" if read.dates else "number", read.values
        merged, distinct = pd.factorize(keys)
        first = np.unique(merged, return_index=True)[1][int((merged < 0).any()) :]
        order = np.argsort(distinct if numbers is None else numbers[first], kind="stable")
        recoded = np.append(np.append(np.argsort(order), -1)[merged], -1).astype(np.int32)
        first = first[order]
        return cls(
            name,
            kind,
            recoded[found.codes],
            keys.iloc[first].tolist(),
            texts.iloc[first].tolist(),
            None if numbers is None else numbers[first],
        )

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def _by_key(self) -> dict[str, int]:
        spellings = {category_key(text): code for code, text in enumerate(self.spellings)}
        return spellings | {key: code for code, key in enumerate(self.keys)}

    @property
    def plain(self) -> list[str]:
        """Spellings that mean the same in any file, whatever its decimal mark or order of dates."""
        return self.spellings if self.numbers is None else [key.upper() for key in self.keys]

    def code_of(self, text: str) -> int | None:
        return self._by_key.get(category_key(text))

    def text_at(self, row: int) -> str:
        return self.spellings[self.codes[row]] if self.codes[row] >= 0 else ""

    def row_numbers(self) -> Floats:
        """For the kinds number and date; NaN where missing."""
        assert self.numbers is not None
        return np.append(self.numbers, np.nan)[self.codes]


def _is_code(name: str, keys: "pd.Series[str]") -> bool:
    """A postcode, or digits that would not survive as a number: 02139, or a card's sixteen."""
    fragile = rf"{PADDED}|\d{{{_MAX_EXACT_DIGITS + 1},}}"
    return bool(_POSTCODE.search(name) or keys.str.fullmatch(fragile, na=False).any())


def _plain(keys: "pd.Series[str]") -> np.ndarray:
    """Which are single values. Bare numbers and dates, the bulk, skip the slower test."""
    plain = keys.str.fullmatch(r"[-+]?\d*\.?\d+|\d+[-/]\d+[-/]\d+.*", na=True).to_numpy(
        bool, copy=True
    )
    plain[~plain] = [not labels.is_generalized(key) for key in keys[~plain]]
    return plain


def _is_moderate(read: Quantities) -> bool:
    return not (np.abs(read.values) > LARGEST).any()
