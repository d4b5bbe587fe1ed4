"""Finds out which rows a client trains on, from the first steps of a trial call."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from torch.utils.data import IterableDataset

from fedsim.core.arrays import Ints
from fedsim.core.errors import InputError
from fedsim.federation.apps import loaders
from fedsim.federation.apps.hook import HookedRows
from fedsim.federation.apps.items import Sample
from fedsim.federation.apps.loaders import Loader
from fedsim.federation.apps.watching import Finished, Origin, Watcher

ADD_THE_HOOK = (
    "In its train function, just before it trains on the arrays X and y, add the line "
    "`X, y = fedsim.flower.rows(X, y)`, and put `import fedsim.flower` at the top of that file."
)

_ENOUGH_BATCHES, _ENOUGH_BACKWARD_PASSES = 3, 64


@dataclass(frozen=True)
class LoaderMark:
    """How to know a loader again: it is the same object, or is made anew in the same way."""

    loader: Loader
    origin: Origin | None = None
    ordinal: int = 0
    among: int = 1

    def fits(self, origin: Origin, ordinal: int) -> bool:
        # An app may make its data sets again for each epoch.
        return (origin, ordinal % self.among) == (self.origin, self.ordinal % self.among)


@dataclass(frozen=True)
class TrainingData:
    items: Any
    """A data set."""
    rows: Ints
    """The places in `items` that the client trains on."""
    marks: Sequence[LoaderMark] = ()
    """The training loader comes last, after any that it is made from. Empty for the hook."""
    batch_size: int = 1
    backward_passes: int = 0
    """For each batch. It is 0 if the app does not use torch's autograd."""
    frames: Sequence[pd.DataFrame] = field(default_factory=list)
    """Those that the hook was given."""
    adaptive: bool = False
    """Whether the optimiser divides its steps by the size of the gradients, as Adam does."""
    sample: Sample | None = None


class Discovery(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self._made: dict[Loader, tuple[Origin, int]] = {}
        self._used: dict[Loader, None] = {}
        self._iterated: set[Loader] = set()
        self._hooked: HookedRows | None = None
        self._passes: Counter[Loader | None] = Counter()
        """The backward passes that followed each loader's batches."""
        self._trained_batches: Counter[Loader | None] = Counter()
        self._is_new_batch = True

    def loader_made(self, loader: Loader, origin: Origin, ordinal: int) -> None:
        self._made[loader] = origin, ordinal

    def loader_used(self, loader: Loader) -> None:
        self._used[loader] = None

    def batch_given(self, loader: Loader) -> None:
        if self._trained_batches[loader] >= _ENOUGH_BATCHES:
            raise Finished
        self._iterated.add(loader)
        self._is_new_batch = True

    def hook_called(self, arrays: Sequence[Any]) -> None:
        self._hooked = self._hooked or HookedRows(arrays)

    def after_backward(self) -> None:
        self._passes[self.last_loader] += 1
        self._trained_batches[self.last_loader] += self._is_new_batch
        self._is_new_batch = False
        if self._passes.total() >= _ENOUGH_BACKWARD_PASSES:
            raise Finished

    def found(self, client: int) -> TrainingData:
        loader = max(self._trained_batches, key=self._trained_batches.__getitem__, default=None)
        if (
            loader is not None
            and _can_be_controlled(loader)
            and self._trains_batch_by_batch(loader)
        ):
            marks = [self._mark(each) for each in [*self._sources_of(loader), loader]]
            return TrainingData(
                loader.dataset,
                loaders.rows_of(marks[0].loader),
                marks,
                loaders.batch_size_of(marks[0].loader),
                round(self._passes[loader] / self._trained_batches[loader]),
                self._frames(len(loader.dataset)),  # type: ignore[arg-type]
            )
        if hooked := self._hooked:
            passes, frames = min(1, self._passes.total()), self._frames(len(hooked))
            return TrainingData(
                hooked, np.arange(len(hooked)), backward_passes=passes, frames=frames
            )
        why = "it takes no training step on a batch from a DataLoader"
        if loader is not None:
            why = "its DataLoader reads a stream, or does not make the batches that it trains on"
        raise InputError(f"The rows of client {client} cannot be chosen: {why}. {ADD_THE_HOOK}")

    def _trains_batch_by_batch(self, loader: Loader) -> bool:
        """An app that first gathers all its batches may train on those of any loader."""
        return (
            self._trained_batches[loader] > 1
            or len(self._iterated) == 1
            or (self._passes[loader] == 1)
        )

    def _sources_of(self, loader: Loader) -> list[Loader]:
        """Opacus, for one, measures the app's loader and makes its own over the same data set."""
        if loaders.draws_evenly(loader):
            return []
        spare = (each for each in self._used if each not in self._iterated)
        return [
            each for each in spare if each.dataset is loader.dataset and loaders.draws_evenly(each)
        ][:1]

    def _mark(self, loader: Loader) -> LoaderMark:
        if loader not in self._made:
            return LoaderMark(loader)
        origin, ordinal = self._made[loader]
        trained = (self._made[each] for each in self._trained_batches if each in self._made)
        later = [at - ordinal for made_at, at in trained if made_at == origin and at > ordinal]
        return LoaderMark(loader, origin, ordinal, min(later, default=self.data_sets_from(origin)))

    def _frames(self, rows: int) -> list[pd.DataFrame]:
        arrays = self._hooked.arrays if self._hooked and len(self._hooked) == rows else ()
        return [pd.DataFrame(each) for each in arrays if isinstance(each, pd.DataFrame | pd.Series)]


def _can_be_controlled(loader: Loader) -> bool:
    return loader.batch_sampler is not None and not isinstance(loader.dataset, IterableDataset)
