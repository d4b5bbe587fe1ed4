"""Dates that are bare digits, such as 20200304, which a generator takes for numbers."""

from collections.abc import Iterator

import pandas as pd

from fedsim.synthetic.domain import Domain, NumericColumn

_LAYOUTS = {"202003": "%Y%m", "20200304": "%Y%m%d", "20200304153000": "%Y%m%d%H%M%S"}
# Bounds that were found with noise lie up to a fifth beyond the data.
_EARLIEST_YEAR, _LATEST_YEAR = 1500, 2600
_CHECKED_ROWS = 10_000


def notes(domain: Domain, sample: pd.DataFrame) -> Iterator[str]:
    """They rest on the generator alone, so they cost no privacy."""
    for column in domain.columns:
        if not isinstance(column, NumericColumn) or not column.whole or column.dates:
            continue
        drawn = sample[column.name].head(_CHECKED_ROWS).dropna().astype(str)
        for example, layout in _LAYOUTS.items():
            year = 10 ** (len(example) - len("2020"))
            if not _EARLIEST_YEAR * year <= column.low <= column.high <= _LATEST_YEAR * year:
                continue
            wrong = pd.to_datetime(drawn, format=layout, errors="coerce").isna()
            if wrong.any():
                yield (
                    f'"{column.name}" may hold dates such as {example}, but it was modelled as '
                    f"numbers, and {wrong.mean():.0%} of those drawn are no dates. To get valid "
                    "ones, write the column as 2020-03-04 and fit again."
                )
