"""The apostrophe that keeps a spreadsheet from running a text file's cell as a formula."""

import re

import pandas as pd

_FORMULA = r"\s*(?:[=@]|[-+](?![\d.,]*(?:[eE][-+]?\d+)?%?\s*$))"


def guarded(texts: "pd.Series[str]") -> "pd.Series[str]":
    """Text that already looks guarded gets a second apostrophe, so that no two cells merge."""
    risky = texts.str.match(r"[\s']*[-+=@]", na=False)
    return texts.mask(_matching(texts, risky, "'*"), "'" + texts) if risky.any() else texts


def unguarded(texts: "pd.Series[str]") -> "pd.Series[str]":
    marked = texts.str.startswith("'", na=False)
    return texts.mask(_matching(texts, marked, "'+"), texts.str[1:]) if marked.any() else texts


def _matching(texts: "pd.Series[str]", among: "pd.Series[bool]", start: str) -> "pd.Series[bool]":
    """Arrow's patterns are quick but cannot look ahead, so Python's test the few that are left."""
    pattern = re.compile(start + _FORMULA)
    return texts.isin(list(filter(pattern.match, texts[among].unique())))
