"""A column as ordered codes, whatever it holds and however its cells are spelt."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.core.errors import InputError
from fedsim.data.cells import LARGEST, PADDED, Quantities
from fedsim.data.table import Table, category_key, code_key, normalised, shared_keys
from fedsim.data.unreadable import AmbiguousCellError, MixedSpellingsError, UnreadableCellError
from fedsim.tabular import labels

Kind: TypeAlias = Literal["number", "date", "code", "category"]

_FORMULA_ESCAPE = re.compile(r"^'(?=[-+=@])")
"""The apostrophe that keeps a spreadsheet from running a cell as a formula."""
_POSTCODE = re.compile(r"(^|[^a-z])(zip|post ?_?code|postal|plz)", re.IGNORECASE)
_MAX_EXACT_DIGITS = 15
_MAX_STRAY_SHARE = 0.2


@dataclass(frozen=True)
class Attribute:
    """`codes` index the distinct values, which are in rising order. A missing value is −1."""

    name: str
    kind: Kind
    codes: Ints
    keys: list[str]
    """A normal form of each value, so that equal values in two files have equal keys."""
    spellings: list[str]
    """As each value was first typed."""
    numbers: Floats | None
    """Of each value, for the kinds number and date."""
    strays: tuple[str, ...] = ()
    """Values that are unlike the numbers or dates around them, and are not generalized."""

    @classmethod
    def of(
        cls,
        table: Table,
        column: str,
        *,
        strict: bool = False,
        categorical: bool = False,
        star_is_missing: bool = False,
        released: bool = False,
    ) -> Self:
        """With `strict`, a column of numbers with a stray cell is refused.

        Otherwise that cell is a value of its own, and the others are still read as numbers.

        In a `released` column, a generalized value such as 20-29 does not count as stray. With
        `star_is_missing`, a suppressed cell is read as a missing one.
        """
        name = table.find(column)
        found = table.categories(name)
        texts = pd.Series(found.names, dtype=str)
        texts = texts.mask(star_is_missing & (texts == labels.SUPPRESSED), "")
        if texts.str.startswith("'").any():
            texts = texts.str.replace(_FORMULA_ESCAPE, "", regex=True)
        shared = shared_keys(texts) if table.holds_codes(name) else ()
        keys = texts.map(partial(code_key, shared=shared)).astype(str).mask(texts == "")
        numbers, strays = None, np.zeros(len(texts), bool)
        kind: Kind = "category"
        if _is_code(name, keys):
            kind = "code"
        elif not categorical and not table.declares_categories(name):
            counts = np.bincount(found.codes + 1, minlength=len(texts) + 1)[1:]
            plain = _single_values(keys)
            if (
                strict
                and not released
                and 0 < counts[~plain].sum() <= _MAX_STRAY_SHARE * counts.sum()
            ):
                plain[:] = True  # Such as 90+ among ages: a stray cell, if the rest are numbers.
            tried = plain.copy()
            try:
                read = _parse_all_but_strays(table, texts, counts, plain, strict=strict)
            except UnreadableCellError as error:
                code = np.flatnonzero(plain)[error.position]
                place = table.place(name, int(np.argmax(found.codes == code)))
                fix = error.fix or f"Correct or empty it, or pass --categorical '{name}'."
                raise InputError(f'"{texts[code]}" in {place} {error}. {fix}') from None
            if read and np.isfinite(read.values).any() and not (abs(read.values) > LARGEST).any():
                spelt = [
                    None if np.isnan(value) else labels.spelt(value, read.dates).lower()
                    for value in read.values.tolist()
                ]
                strays = tried & ~plain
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
            tuple(texts[strays]),
        )

    @classmethod
    def of_texts(cls, name: str, texts: list[str]) -> Self:
        return cls.of(Table.of_frame(pd.DataFrame({name: texts})), name)

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def _by_key(self) -> dict[str, int]:
        spellings = {category_key(text): code for code, text in enumerate(self.spellings)}
        return spellings | {key: code for code, key in enumerate(self.keys)}

    @property
    def standard_spellings(self) -> list[str]:
        """Spellings that mean the same in any file, whatever its decimal mark or order of dates."""
        return self.spellings if self.numbers is None else [key.upper() for key in self.keys]

    @property
    def counts(self) -> Ints:
        """How many rows have each value."""
        return np.bincount(self.codes + 1, minlength=len(self) + 1)[1:]

    def code_of(self, text: str) -> int | None:
        code = self._by_key.get(normalised(text))
        return self._by_key.get(category_key(text)) if code is None else code

    def codes_among(self, keys: Iterable[str]) -> Ints:
        """Each row's position among the keys of another file; −1 if it is missing or not there."""
        return np.append(pd.Index(list(keys)).get_indexer(pd.Index(self.keys)), -1)[self.codes]

    def text_at(self, row: int) -> str:
        return self.spellings[self.codes[row]] if self.codes[row] >= 0 else ""

    def row_numbers(self) -> Floats:
        """For the kinds number and date; NaN where missing."""
        assert self.numbers is not None
        return np.append(self.numbers, np.nan)[self.codes]


def _parse_all_but_strays(
    table: Table, texts: "pd.Series[str]", counts: Ints, plain: Bools, *, strict: bool
) -> Quantities | None:
    """Reads the `plain` texts, and takes any strays out of `plain`."""
    try:
        return table.parse(texts[plain], counts[plain])
    except UnreadableCellError as error:
        if strict or isinstance(error, MixedSpellingsError):
            raise
        if isinstance(error, AmbiguousCellError):
            return None  # Equal values have equal texts, whichever way they are read.
        plain[np.flatnonzero(plain)[error.among]] = False
    return _parse_all_but_strays(table, texts, counts, plain, strict=strict)


def _is_code(name: str, keys: "pd.Series[str]") -> bool:
    """A postcode, or digits that would not survive as a number: 02139, or a card's sixteen."""
    fragile = rf"{PADDED}|\d{{{_MAX_EXACT_DIGITS + 1},}}"
    return bool(_POSTCODE.search(name) or keys.str.fullmatch(fragile, na=False).any())


def _single_values(keys: "pd.Series[str]") -> np.ndarray:
    """Which keys are not generalized. Bare numbers and dates, the bulk, skip the slower test."""
    bare = r"[-+]?\d*\.?\d+|\d+[-/]\d+[-/]\d+.*"
    single = keys.str.fullmatch(bare, na=True).to_numpy(bool, copy=True)
    single[~single] = [not labels.is_generalized(key) for key in keys[~single]]
    return single
