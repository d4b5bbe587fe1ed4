"""MinHash blocking: only records that share many fragments of text are compared."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedsim.core.arrays import Ints
from fedsim.core.errors import InputError
from fedsim.tabular.attributes import Attribute
from fedsim.tabular.linkage.comparison import LinkField

MAX_PAIRS = 20_000_000
_FRAGMENT = 3
_MAX_FRAGMENTS = 200
_MAX_BUCKET_PAIRS = 400
"""A fuller bucket holds a common value, not a person."""
_NONE = np.iinfo(np.uint64).max


def check_pairs(pairs: int, fix: str) -> None:
    if pairs > MAX_PAIRS:
        raise InputError(f"That leaves over {MAX_PAIRS:,} pairs of records to compare. {fix}")


def candidates(
    fields: Sequence[LinkField], bands: int, band_size: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """A pair whose fragments have a Jaccard similarity J is found with 1 − (1 − J^size)^bands."""
    sides = [
        [_Fragments(field.released, at) for at, field in enumerate(fields)],
        [_Fragments(field.known, at) for at, field in enumerate(fields)],
    ]
    known_rows, found = len(fields[0].known.codes), np.zeros(0, np.int64)
    for _ in range(bands):
        salts = rng.integers(_NONE, size=band_size, dtype=np.uint64)
        left, right = (_buckets(side, salts) for side in sides)
        bucket_pairs = left["bucket"].value_counts() * right["bucket"].value_counts()
        small = left["bucket"].isin(bucket_pairs.index[bucket_pairs <= _MAX_BUCKET_PAIRS])
        pairs = left[small].merge(right, on="bucket")
        found = pd.unique(np.append(found, pairs["row_x"] * known_rows + pairs["row_y"]))
        check_pairs(len(found), "Raise --band-size, or lower --bands.")
    return np.divmod(np.sort(found), known_rows)


class _Fragments:
    """The hashes of each distinct value's runs of three characters."""

    def __init__(self, attribute: Attribute, field: int) -> None:
        padded = (f"^{key[:_MAX_FRAGMENTS]}$" for key in attribute.keys)
        runs = [
            [f"{field}:{text[at : at + _FRAGMENT]}" for at in range(len(text) - _FRAGMENT + 1)]
            for text in padded
        ]
        self._codes = attribute.codes
        self._starts = np.cumsum([0, *map(len, runs)])[:-1]
        self._hashes = pd.util.hash_array(np.array([run for each in runs for run in each], object))

    def min_hashes(self, salt: np.uint64) -> np.ndarray:
        """For each row, its least hash under the permutation that `salt` picks."""
        hashes = np.minimum.reduceat(pd.util.hash_array(self._hashes ^ salt), self._starts)
        return np.append(hashes, np.uint64(_NONE))[self._codes]


def _buckets(fields: Sequence[_Fragments], salts: np.ndarray) -> pd.DataFrame:
    least = [np.min([field.min_hashes(salt) for field in fields], axis=0) for salt in salts]
    rows = np.flatnonzero(least[0] != _NONE)
    return pd.DataFrame({"bucket": np.array(least)[:, rows].sum(axis=0), "row": rows})
