"""Makes an existing DataLoader yield chosen rows, with its own sampler's manner and collator."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeAlias

import numpy as np
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler, SequentialSampler

from fedsim.core.arrays import Ints

Loader: TypeAlias = DataLoader[Any]

# A sampler that draws at random gets so many passes to come upon a chosen row.
_MOST_PASSES = 200


class ChosenRows(Dataset[Any]):
    """Like a `Subset`, but an app can still read its data set's other attributes."""

    def __init__(self, whole: Any, rows: Sequence[int]) -> None:
        self.whole, self.rows = whole, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, at: int) -> Any:
        return self.whole[self.rows[at]]

    def __getitems__(self, places: list[int]) -> Any:
        rows = [self.rows[at] for at in places]
        if fetch := getattr(self.whole, "__getitems__", None):
            return fetch(rows)
        return [self.whole[row] for row in rows]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "whole":
            raise AttributeError(name)
        return getattr(self.whole, name)


class _Filtered:
    """A sampler's own order, with only the chosen rows, as places among those."""

    def __init__(self, sampler: Iterable[Any], rows: Sequence[int]) -> None:
        self._sampler, self._places = sampler, {row: at for at, row in enumerate(rows)}
        self.length = max(2, sum(1 for _ in self._passes(1)))

    def _passes(self, most: int) -> Iterator[int]:
        drawn = chain.from_iterable(_indices(self._sampler) for _ in range(most))
        return (self._places[row] for row in drawn if row in self._places)

    def __iter__(self) -> Iterator[int]:
        return islice(self._passes(_MOST_PASSES), self.length)

    def __len__(self) -> int:
        return self.length

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._sampler, name)  # Such as `set_epoch`.


class _NotedBatches(BatchSampler):
    """Notes the rows that it draws, since a data set may be read in other processes."""

    rows: Sequence[int]
    drawn: set[int]

    def __iter__(self) -> Iterator[list[int]]:
        for batch in super().__iter__():
            self.drawn.update(self.rows[at] for at in batch)
            yield batch


def _indices(sampler: Iterable[Any]) -> Iterator[int]:
    for each in sampler:
        yield from np.atleast_1d(each).tolist()


def draws_evenly(loader: Loader) -> bool:
    """Whether its sampler is one of the two that `shuffle` chooses between."""
    sampler = loader.sampler
    if (
        type(loader.batch_sampler) is not BatchSampler
        or loader.batch_sampler.sampler is not sampler
    ):
        return False
    if type(sampler) is RandomSampler:
        return not sampler.replacement and sampler._num_samples is None
    return type(sampler) is SequentialSampler


def rows_of(loader: Loader) -> Ints:
    """The rows that it draws from. A sampler may keep some out, for validation or other clients."""
    if draws_evenly(loader):
        return np.arange(len(loader.dataset))  # type: ignore[arg-type]
    rows: set[int] = set()
    for _ in range(_MOST_PASSES):
        known = len(rows)
        rows.update(_indices(loader.batch_sampler or ()))
        if len(rows) in (known, len(loader.dataset)):  # type: ignore[arg-type]
            break
    return np.array(sorted(rows))


def batch_size_of(loader: Loader) -> int:
    return loader.batch_size or max(1, len(next(iter(loader.batch_sampler or ()), ())))


def keep_only(loader: Loader, rows: Ints, drawn: set[int]) -> None:
    """Its data set, its sampler and its length are then those of a client with just these rows.

    Each row that it goes on to draw is added to `drawn`.
    """
    size, chosen = batch_size_of(loader), rows.tolist()
    sampler: Any = loader.sampler
    if not draws_evenly(loader):
        sampler = _Filtered(sampler if loader.batch_size else loader.batch_sampler or (), chosen)
        if size > 1 and len(sampler) % size == 1:
            sampler.length += 1
    else:
        # A lone last row would break BatchNorm in an app that never meets one.
        if size > 1 and len(chosen) % size == 1 and not loader.drop_last:
            chosen.append(chosen[0])
        shuffled = isinstance(sampler, RandomSampler)
        places = range(len(chosen))
        sampler = (
            RandomSampler(places, generator=sampler.generator)
            if shuffled
            else SequentialSampler(places)
        )
    batches = _NotedBatches(sampler, size, loader.drop_last and len(sampler) >= size)
    batches.rows, batches.drawn = chosen, drawn
    # A DataLoader refuses to have these set once it is made.
    vars(loader).update(
        dataset=ChosenRows(loader.dataset, chosen),
        sampler=sampler,
        batch_sampler=batches,
        _iterator=None,
    )


@dataclass(frozen=True)
class _Fed:
    batches: Callable[[], list[list[int]]]
    length: int

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self.batches())

    def __len__(self) -> int:
        return self.length


def feed(loader: Loader, batches: Callable[[], list[list[int]]]) -> None:
    """Each pass over it then yields, in this process, just what `batches` gives at its start."""
    vars(loader).update(
        batch_sampler=_Fed(batches, max(1, len(batches()))),
        num_workers=0,
        persistent_workers=False,
        prefetch_factor=None,
        timeout=0,
        _iterator=None,
    )
