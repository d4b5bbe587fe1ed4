"""Turns records, as a model reads them, back into cells, words and pictures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from fedsim.core.arrays import Floats
from fedsim.data.encoding import Input
from fedsim.leakage.attacks.reconstruction.columns import Columns
from fedsim.leakage.reconstruction.likeness import (
    Likeness,
    PictureLikeness,
    Records,
    RowLikeness,
    unpadded,
)
from fedsim.leakage.reconstruction.records import Shown
from fedsim.report.grids import picture_grid

_DIGITS = 4


def numbered(tokens: Sequence[int]) -> str:
    return " ".join(map(str, tokens))


def columns_of(recipe: Sequence[Input]) -> Columns:
    blocks: dict[tuple[str, str], list[int]] = {}
    for place, each in enumerate(recipe):
        if each.kind != "number":
            blocks.setdefault((each.column, each.kind), []).append(place)
    return Columns(len(recipe), [np.array(block) for block in blocks.values()])


@dataclass(frozen=True)
class Decoder:
    likeness: Likeness
    recipe: Sequence[Input] = ()
    """For a table: how each input comes from a column."""
    words: Callable[[Sequence[int]], str] = numbered

    @classmethod
    def without_names(cls, likeness: Likeness) -> Self:
        """For an app, which encodes its data itself."""
        if not isinstance(likeness, RowLikeness):
            return cls(likeness)
        recipe = [Input(f"input {place}", "number") for place in range(likeness.columns.width)]
        for block in likeness.columns.categories:
            name = f"inputs {block[0]}–{block[-1]}" if len(block) > 1 else f"input {block[0]}"
            for place in block:
                recipe[place] = Input(name, "category", category=f"{place} is set")
        return cls(likeness, recipe)

    @property
    def kind(self) -> Literal["rows", "pictures", "texts"]:
        if isinstance(self.likeness, RowLikeness):
            return "rows"
        return "pictures" if isinstance(self.likeness, PictureLikeness) else "texts"

    @property
    def headings(self) -> list[str]:
        """Of a row's cells, in the order in which they are scored."""
        if not isinstance(self.likeness, RowLikeness):
            return []
        columns = self.likeness.columns
        places = [*columns.numbers, *(block[0] for block in columns.categories)]
        inputs = (self.recipe[place] for place in places)
        return [f"{e.column} is missing" if e.kind == "missing" else e.column for e in inputs]

    def shown(self, record: Records, true: Records) -> Shown:
        likeness = self.likeness
        if isinstance(likeness, RowLikeness):
            [right] = likeness.right_cells(true[None], record[None])
            wrong = np.flatnonzero(~right).tolist()
            return Shown(cells=self._cells(record, likeness.columns), wrong=wrong)
        if isinstance(likeness, PictureLikeness):
            planes = record.reshape(-1, *record.shape[-2:])
            pixels = (planes[: 3 if len(planes) == 3 else 1] - likeness.low) / likeness.range
            return Shown(png=picture_grid(2 * pixels[None] - 1, across=1))
        return Shown(cells=[self.words(unpadded(record[None])[0])])

    def _cells(self, row: Floats, columns: Columns) -> list[str]:
        cells = [_number(float(row[place]), self.recipe[place]) for place in columns.numbers]
        for block, code in zip(columns.categories, columns.codes(row[None])[0], strict=True):
            first = self.recipe[block[0]]
            if first.kind == "missing":
                cells.append("no" if code else "yes")
            elif code == len(block):
                cells.append("(another)")
            else:
                cells.append(self.recipe[block[code]].category or "(missing)")
        return cells


def _number(score: float, encoding: Input) -> str:
    """In the column's own unit, to about a thousandth of its standard deviation."""
    decimals = max(0, _DIGITS - 2 - int(np.floor(np.log10(encoding.spread))))
    value = round(encoding.centre + score * encoding.spread, decimals) + 0.0
    return np.format_float_positional(value, trim="-")
