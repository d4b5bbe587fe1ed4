"""Looks into the items of an app's data set, whatever they are made of."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from fedsim.core.arrays import Floats, Ints
from fedsim.models.seeding import seeded

_LABEL_KEYS = ("label", "labels", "target", "y")
_MOST_CLASSES, _MOST_TRAITS, _COMPARED_ITEMS = 100, 512, 12
_AGREEING_SHARE = 0.75


def parts_of(item: Any) -> Iterator[NDArray[Any]]:
    """Its numbers and texts. Any other object is passed over."""
    if isinstance(item, Mapping):
        item = list(item.values())
    if isinstance(item, torch.Tensor):
        item = item.detach().to_dense().cpu().double().numpy()
    if hasattr(item, "toarray"):  # A sparse matrix.
        item = item.toarray()
    if isinstance(item, list | tuple) and not all(np.isscalar(each) for each in item):
        for each in item:
            yield from parts_of(each)
    elif (
        np.isscalar(item)
        or isinstance(item, list | tuple)
        or hasattr(item, "__array__")
        or hasattr(item, "__array_interface__")
    ):
        array = np.asarray(item)
        yield array.astype(str) if array.dtype == object else array


class Sample:
    """A few items, to tell whether a data set still has the same rows in the same places."""

    def __init__(self, items: Any, rows: Ints) -> None:
        self._rows = rows[np.linspace(0, len(rows) - 1, _COMPARED_ITEMS, dtype=int)].tolist()
        first, again = self._parts(items), self._parts(items)
        # A transform with a generator of its own changes a part even under one seed.
        steady = {at: values for at, values in first.items() if values == again.get(at)}
        # A mask or a label may be the same in other rows, so only the most varied parts count.
        most = max((len(set(values)) for values in steady.values()), default=0)
        self._first = {at: values for at, values in steady.items() if len(set(values)) == most}

    def _parts(self, items: Any) -> dict[int, list[bytes]]:
        """For each part of an item, its value in each row."""
        parts = defaultdict(list)
        with seeded(0):
            for row in self._rows:
                for at, part in enumerate(parts_of(items[row])):
                    parts[at].append(part.tobytes())
        return dict(parts)

    def is_from(self, items: Any) -> bool:
        """A transform that only sometimes acts may change a part in a few rows."""
        parts = self._parts(items)
        return not self._first or any(
            sum(map(operator.eq, values, parts.get(at, []))) > _AGREEING_SHARE * len(values)
            for at, values in self._first.items()
        )


def _split_label(item: Any) -> tuple[Any, Any]:
    """A label has one of the usual keys, or is a tuple's first lone value after its input."""
    if isinstance(item, Mapping):
        key = next((key for key in _LABEL_KEYS if key in item), None)
        return [each for name, each in item.items() if name != key], item.get(key)
    if isinstance(item, list | tuple) and len(item) > 1:
        lone = (at for at in range(1, len(item)) if sum(p.size for p in parts_of(item[at])) == 1)
        at = next(lone, len(item) - 1)
        return [*item[:at], *item[at + 1 :]], item[at]
    return item, None


def label_of(item: Any) -> str:
    return str([part.tolist() for part in parts_of(_split_label(item)[1])])


def classes_of(labels: list[str]) -> Ints | None:
    """None if the labels are not a few classes."""
    codes, names = pd.factorize(np.array(labels, object))
    return codes if 1 < len(names) <= min(_MOST_CLASSES, len(labels) / 4) else None


def traits_of(item: Any) -> Floats:
    """A fixed count of the numbers in it, apart from its label."""
    parts = [part.ravel() for part in parts_of(_split_label(item)[0]) if part.dtype.kind in "biuf"]
    numbers = np.nan_to_num(np.concatenate([np.zeros(1), *parts]))
    places = np.linspace(0, len(numbers) - 1, _MOST_TRAITS).round().astype(int)
    return np.asarray(numbers[places], np.float32)
