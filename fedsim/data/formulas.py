"""The apostrophe that keeps a spreadsheet from running a text file's cell as a formula."""

import re

import pandas as pd

_FORMULA = re.compile(r"'*\s*([=@]|[-+](?![\d.,]*(e[-+]?\d+)?%?\s*$))", re.IGNORECASE)
"""Also one that already looks guarded. It gets a second apostrophe, so that no two cells merge."""


def guarded(texts: "pd.Series[str]") -> "pd.Series[str]":
    formulas = list(filter(_FORMULA.match, texts.dropna().unique().tolist()))
    return texts.mask(texts.isin(formulas), "'" + texts) if formulas else texts


def unguarded(row: list[str]) -> list[str]:
    if "'" not in "".join(row):
        return row
    return [cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell for cell in row]
