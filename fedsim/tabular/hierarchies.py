"""Generalization hierarchies: read in ARX's format, or built from a column's values."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import pandas as pd

from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import InputError
from fedsim.data.cells import MISSING, parse_quantities
from fedsim.data.table import category_key, code_key, shared_keys
from fedsim.data.unreadable import UnreadableCellError
from fedsim.tabular import labels
from fedsim.tabular.attributes import Attribute

MAX_LEVELS = 32
_MOST_BINS = 24
_TAIL = 0.01
_POOLED_BELOW = (0.01, 0.05, 0.2)
_MOST_MASKS = 6
_QUANTITY = re.compile(r"\W{0,3}\d|[A-Za-z]{3,9} \d{1,2},? \d")


@dataclass(frozen=True)
class Hierarchy:
    """`levels[h][code]` is a value's label at height h. Each list ends with the missing value's."""

    levels: list[list[str]]

    @cached_property
    def codes(self) -> list[Ints]:
        """The same, with a number for each label."""
        key = partial(code_key, shared=shared_keys(self.levels[0]))
        return [pd.factorize(pd.Series(level, dtype=str).map(key))[0] for level in self.levels]


def from_rows(rows: Sequence[Sequence[str]], attribute: Attribute, source: str) -> Hierarchy:
    """Each row is a value and its ever coarser labels. Values that the table lacks may be there."""
    if not len(attribute):
        return build(attribute)
    paths = {attribute.code_of(row[0]): row for row in rows}
    if attribute.numbers is not None and len(paths.keys() - {None}) < len(attribute):
        plain = standard_spellings([row[0] for row in rows], source)
        paths = {attribute.code_of(plain.get(row[0], row[0])): row for row in rows}
    for code, text in enumerate(attribute.spellings):
        if code not in paths:
            raise InputError(
                f'The hierarchy {source} has no row for "{text}" of column "{attribute.name}". '
                "Add one, with that value first."
            )
    used = [paths[code] for code in range(len(attribute))]
    height = max(map(len, used))
    if height > MAX_LEVELS:
        raise InputError(f"{source} has over {MAX_LEVELS} levels. Is it a hierarchy?")
    for row in used:
        if len(row) < height or not all(row):
            raise InputError(
                f'The row for "{row[0]}" in {source} does not fill all {height} levels. Repeat a '
                "label where it stays the same."
            )
    whole = [row for row in rows if len(row) == height]
    _check_parents(whole, attribute.name, source)
    absent = [""] * (height - 1) + [labels.SUPPRESSED if height > 1 else ""]
    if len({row[-1] for row in used}) == 1 and height > 1:
        absent[-1] = used[0][-1]
    absent = list(next((row for row in whole if category_key(row[0]) in MISSING), absent))
    upper = [_one_spelling([row[at] for row in (*used, absent)]) for at in range(1, height)]
    return Hierarchy([[*attribute.standard_spellings, ""], *upper])


def standard_spellings(values: Sequence[str], source: str) -> dict[str, str]:
    """Maps the values that are numbers or dates to their standard spelling."""
    texts = pd.Series([text for text in values if _QUANTITY.match(text)], dtype=str)
    try:
        read = parse_quantities(texts, np.ones(len(texts), int), None)
    except UnreadableCellError as error:
        fix = error.fix or "Correct it."
        raise InputError(f'"{texts[error.position]}" in {source} {error}. {fix}') from None
    if read is None:
        return {}
    pairs = zip(texts, read.values.tolist(), strict=True)
    return {text: labels.spelt(value, read.dates) for text, value in pairs if math.isfinite(value)}


def _one_spelling(level: list[str]) -> list[str]:
    """A label that one row spelt its own way would single that row out."""
    first: dict[str, str] = {}
    return [first.setdefault(category_key(label), label) for label in level]


def _check_parents(rows: Sequence[Sequence[str]], column: str, source: str) -> None:
    parents: dict[tuple[int, str], str] = {}
    shared = shared_keys(row[0] for row in rows)
    for row in rows:
        for height, (child, parent) in enumerate(pairwise(row)):
            earlier = parents.setdefault((height, code_key(child, shared)), parent)
            if category_key(earlier) != category_key(parent):
                raise InputError(
                    f'In {source}, "{child}" of column "{column}" has two parents, "{earlier}" and '
                    f'"{parent}". Keep one.'
                )


def build(attribute: Attribute) -> Hierarchy:
    """Ranges for numbers, periods for dates, masks for codes, and pools of rare categories."""
    levels = [[*attribute.standard_spellings, ""]]
    if len(attribute) > 1:
        finest = len(attribute)
        builders = {"number": _ranges, "date": _periods, "code": _masks, "category": _pools}
        for level in builders[attribute.kind](attribute):
            if 1 < (count := len(set(level))) < finest:
                levels.append([*level, ""])
                finest = count
    return Hierarchy([*levels, [labels.SUPPRESSED] * (len(attribute) + 1)])


def _ranges(attribute: Attribute) -> Iterator[list[str]]:
    """Bins whose width doubles at each level. The outer 1% join the end bins, to hide outliers."""
    numbers, rows = attribute.numbers, attribute.row_numbers()
    assert numbers is not None
    low, high = np.nanquantile(rows, [_TAIL, 1 - _TAIL], method="nearest")
    if low == high:
        low, high = numbers[0], numbers[-1]
    whole = bool((numbers % 1 == 0).all())
    width = 10.0 ** math.ceil(math.log10(high / _MOST_BINS - low / _MOST_BINS))
    width = width / 2 if high - low <= _MOST_BINS * width / 2 else width
    width = max(width, 2) if whole else width
    for _ in range(math.ceil(math.log2(_MOST_BINS)) + 1):
        yield _binned(numbers, low, high, width, whole)
        width *= 2


def _binned(numbers: Floats, low: float, high: float, width: float, whole: bool) -> list[str]:
    def bin_of(values: Floats) -> Floats:
        return np.asarray(np.floor(np.round(values / width, 9)))

    own, bins = bin_of(numbers), bin_of(numbers.clip(low, high))
    names = {}
    for at in np.unique(bins).tolist():
        start, stop = at * width, (at + 1) * width
        if not whole:
            start, stop = labels.rounded(start), labels.rounded(stop)
        if at > own[0] and at == bins[0]:
            names[at] = f"<{labels.spelt(stop)}"
        elif at < own[-1] and at == bins[-1]:
            names[at] = f">={labels.spelt(start)}"
        elif whole:
            names[at] = labels.of_span(start, stop - 1)
        else:
            names[at] = f"[{labels.spelt(start)}, {labels.spelt(stop)})"
    return [names[at] for at in bins.tolist()]


def _periods(attribute: Attribute) -> Iterator[list[str]]:
    days = [key[:10] for key in attribute.keys]
    yield days
    yield [f"{day[:7]}-**" for day in days]
    yield [f"{day[:4]}-**-**" for day in days]
    for years in (5, 10, 20, 40):
        starts = (int(day[:4]) // years * years for day in days)
        yield [f"[{start:04}-01-01, {start + years - 1:04}-12-31]" for start in starts]


def _masks(attribute: Attribute) -> Iterator[list[str]]:
    codes = [key.upper() for key in attribute.keys]
    longest = max(map(len, codes))
    for kept in range(min(longest - 1, _MOST_MASKS), 0, -1):
        yield [code[:kept].ljust(longest, labels.SUPPRESSED) for code in codes]


def _pools(attribute: Attribute) -> Iterator[list[str]]:
    """The rarest categories become one, which grows until neither it nor any other is rare."""
    order = np.argsort(attribute.counts, kind="stable")
    shares = attribute.counts[order] / attribute.counts.sum()
    for rare in _POOLED_BELOW:
        if shares[0] < rare:
            size = max(int((shares < rare).sum()), int((shares.cumsum() < rare).sum()) + 1)
            pooled = set(order[:size].tolist())
            names = [attribute.spellings[code] for code in sorted(pooled)]
            pool = labels.of_set(names) if size <= labels.MAX_LISTED else labels.OTHER
            yield [pool if at in pooled else text for at, text in enumerate(attribute.spellings)]
