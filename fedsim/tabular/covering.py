"""Which people a released row could be, when its values are generalized."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from fedsim.core.arrays import Ints
from fedsim.core.errors import InputError
from fedsim.tabular import labels
from fedsim.tabular.attributes import Attribute
from fedsim.tabular.classes import group, one_row_each

MAX_PAIRS = 50_000_000

Leaves = Mapping[str, Sequence[str]]
"""The values under each label of a hierarchy, by the label's key."""


def _check_pairs(pairs: int) -> None:
    if pairs > MAX_PAIRS:
        raise InputError(
            f"Over {MAX_PAIRS:,} pairs of known people and released values fit each other. "
            "Use fewer known people at a time."
        )


def covers(
    released: Sequence[str], known: Attribute, leaves: Leaves, *, unknown_fits: bool
) -> sparse.csr_array:
    """Shape (labels + 1, values + 1). The last row and column stand for a missing value.

    A missing value agrees with nothing, unless `unknown_fits`: then it rules nothing out.
    """
    reader, everything = _LabelReader(known, leaves, released), np.arange(len(known) + 1)
    rows, pairs = [], 0
    for label in released:
        if labels.is_wildcard(label):
            rows.append(everything)
        else:
            inside = reader.inside(label.removesuffix(labels.OR_MISSING))
            if unknown_fits or label.endswith(labels.OR_MISSING):
                inside.add(len(known))
            rows.append(np.array(sorted(inside), int))
        pairs += len(rows[-1])
        _check_pairs(pairs)
    rows.append(everything if unknown_fits else everything[:0])
    starts = np.cumsum([0, *map(len, rows)])
    shape = len(rows), len(everything)
    return sparse.csr_array((np.ones(starts[-1], bool), np.concatenate(rows), starts), shape)


class _LabelReader:
    def __init__(self, known: Attribute, leaves: Leaves, released: Sequence[str]) -> None:
        self._known, self._leaves, self._released = known, leaves, released
        self._by_start: dict[int, dict[str, list[int]]] = {}
        self._lengths = set(map(len, known.keys))
        numbers = known.numbers
        if numbers is None:
            numbers = pd.to_numeric(pd.Series(known.keys, dtype=object), errors="coerce").to_numpy()
        self._order = np.argsort(numbers.astype(float))
        self._numbers = numbers.astype(float)[self._order]

    def inside(self, label: str) -> set[int]:
        named = self._leaves.get(label) or labels.members(label) or []
        codes = map(self._known.code_of, (label, *named))
        found = {code for code in codes if code is not None}
        if named:
            return found
        if label == labels.OTHER:
            others = (self.inside(each) for each in self._released if _names_values(each))
            return set(range(len(self._known))).difference(*others)
        if self._known.kind == "date" and re.fullmatch(r"\d{4}(-\d\d)?(-\d\d)?", label):
            return set(self._starting(label))
        if labels.SUPPRESSED in label:
            return found | self._masked(label)
        if (span := labels.span(label)) is not None:
            if self._known.kind == "date" and not re.search(r"\d{4}-\d\d-\d\d", label):
                span = labels.years_as_days(span)
            start = np.searchsorted(self._numbers, span.low, "left")
            stop = np.searchsorted(self._numbers, span.high, "right")
            found.update(self._order[start:stop].tolist())
        return found

    def _masked(self, label: str) -> set[int]:
        """A star is one character: 3* is 30 to 39. Among codes and dates, stars end any length."""
        start, keys = label.partition(labels.SUPPRESSED)[0], self._known.keys
        pattern = ".".join(map(re.escape, label.split(labels.SUPPRESSED)))
        if self._known.kind in ("code", "date") or len(label) not in self._lengths:
            pattern = re.sub(r"(?<!\\)\.+$", "", pattern) + ".*"
        fits = re.compile(pattern).fullmatch
        return {code for code in self._starting(start) if fits(keys[code])}

    def _starting(self, start: str) -> list[int]:
        if (length := len(start)) not in self._by_start:
            self._by_start[length] = defaultdict(list)
            for code, key in enumerate(self._known.keys):
                self._by_start[length][key[:length]].append(code)
        return self._by_start[length].get(start, [])


def _names_values(label: str) -> bool:
    return label != labels.OTHER and not labels.is_wildcard(label)


@dataclass(frozen=True)
class Join:
    """Equal rows are joined once, as a group."""

    released_group: Ints
    known_group: Ints
    fits: sparse.csr_array
    """Shape (known groups, released groups)."""

    @cached_property
    def example_rows(self) -> Ints:
        """A row of each released group."""
        return one_row_each(self.released_group)


def join(released: Sequence[Ints], known: Sequence[Ints], fits: Sequence[sparse.csr_array]) -> Join:
    """One column at a time, so that only the pairs that fit so far are ever held."""
    left: Ints = np.zeros(len(released[0]), np.int64)
    right: Ints = np.zeros(len(known[0]), np.int64)
    pairs = pd.DataFrame({"left": [0], "right": [0]})
    # The most selective columns go first.
    for at in sorted(range(len(fits)), key=lambda at: fits[at].nnz / np.prod(fits[at].shape)):
        label, value = fits[at].nonzero()
        left, left_steps = _refined(left, released[at] % fits[at].shape[0], "left", "label")
        right, right_steps = _refined(right, known[at] % fits[at].shape[1], "right", "value")
        pairs = _merge(pairs, right_steps, ["right"])
        cover = pd.DataFrame({"label": label, "value": value})
        # Whichever of the two remaining tables multiplies the pairs less goes first.
        if _merged_size(pairs, cover, ["value"]) <= _merged_size(pairs, left_steps, ["left"]):
            pairs = _merge(pairs, cover, ["value"]).merge(left_steps, on=["left", "label"])
        else:
            pairs = _merge(pairs, left_steps, ["left"]).merge(cover, on=["label", "value"])
        pairs = pd.DataFrame({"left": pairs["next_left"], "right": pairs["next_right"]})
    places, shape = (pairs["right"], pairs["left"]), (right.max() + 1, left.max() + 1)
    return Join(left, right, sparse.csr_array((np.ones(len(pairs), np.int64), places), shape))


def _refined(groups: Ints, codes: Ints, side: str, code: str) -> tuple[Ints, pd.DataFrame]:
    finer = group([groups, codes])
    rows = one_row_each(finer)
    return finer, pd.DataFrame({side: groups[rows], code: codes[rows], f"next_{side}": finer[rows]})


def _merged_size(first: pd.DataFrame, second: pd.DataFrame, on: list[str]) -> int:
    return int((first.value_counts(on) * second.value_counts(on)).sum())


def _merge(first: pd.DataFrame, second: pd.DataFrame, on: list[str]) -> pd.DataFrame:
    _check_pairs(_merged_size(first, second, on))
    return first.merge(second, on=on)
