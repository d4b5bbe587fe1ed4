"""The one line by which an app without a DataLoader lets an audit choose its rows."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from fedsim.core.arrays import Ints
from fedsim.core.errors import InputError

_Rows = TypeVar("_Rows")

choose: Callable[[Sequence[Any]], Ints | None] | None = None
"""It is set while an audit watches a client's training."""


@overload
def rows(first: _Rows, /) -> _Rows: ...


@overload
def rows(first: Any, second: Any, /, *more: Any) -> tuple[Any, ...]: ...


def rows(first: Any, /, *more: Any) -> Any:
    """Marks the arrays, tensors or frames that a client is about to train on.

    Write `X, y = rows(X, y)`. They must have equal lengths. Outside an audit they come back
    unchanged, and in one they are cut to the rows that the game chose.
    """
    arrays = (first, *more)
    if choose:
        if len(lengths := sorted(set(map(length_of, arrays)))) > 1:
            raise InputError(
                f"fedsim.flower.rows was given {lengths[0]:,} and {lengths[-1]:,} rows. Give it "
                "only the training rows' arrays, which have equal lengths."
            )
        if (chosen := choose(arrays)) is not None:
            arrays = tuple(_taken(each, chosen) for each in arrays)
    return arrays if more else arrays[0]


def length_of(array: Any) -> int:
    """A sparse matrix has no `len`."""
    return int(array.shape[0]) if hasattr(array, "shape") else len(array)


def _taken(array: Any, chosen: Ints) -> Any:
    if hasattr(array, "iloc"):
        return array.iloc[chosen]
    if isinstance(array, list | tuple):
        return [array[at] for at in chosen]
    return array[chosen]


class HookedRows:
    """What the hook was given, as a data set. An item has one row of each array."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        return length_of(self.arrays[0])

    def __getitem__(self, at: int) -> Any:
        item = tuple(getattr(each, "iloc", each)[at] for each in self.arrays)
        return item if len(item) > 1 else item[0]
