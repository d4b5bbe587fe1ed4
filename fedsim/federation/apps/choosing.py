"""Makes a client train on chosen rows, and checks that it did."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fedsim.core.arrays import Ints
from fedsim.core.errors import InputError
from fedsim.federation.apps import loaders
from fedsim.federation.apps.discovery import LoaderMark, TrainingData
from fedsim.federation.apps.hook import HookedRows
from fedsim.federation.apps.loaders import ChosenRows, Loader
from fedsim.federation.apps.watching import Finished, Origin, Watcher

# An app that wants a number of steps would ask an empty loader for ever.
_MOST_EMPTY_PASSES = 1_000


class LoaderChange(Watcher):
    """Changes the marked loaders for one call, whether the app keeps them or makes them anew."""

    def __init__(self, marks: Sequence[LoaderMark]) -> None:
        super().__init__()
        self._marks = marks
        self._unchanged: dict[Loader, dict[str, Any]] = {}

    def change(self, loader: Loader) -> None:
        raise NotImplementedError

    def loader_made(self, loader: Loader, origin: Origin, ordinal: int) -> None:
        if any(mark.fits(origin, ordinal) for mark in self._marks):
            self._change(loader)

    def loader_used(self, loader: Loader) -> None:
        if loader not in self._unchanged and any(mark.loader is loader for mark in self._marks):
            self._change(loader)

    def _change(self, loader: Loader) -> None:
        self._unchanged[loader] = dict(vars(loader))
        self.change(loader)

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            with super().watching():
                yield
        finally:
            for loader, attributes in self._unchanged.items():
                vars(loader).update(attributes)


class RowChoice(LoaderChange):
    def __init__(self, data: TrainingData, rows: Ints) -> None:
        super().__init__(data.marks)
        self._data, self.rows = data, rows
        self.items: Any = None
        """The whole data set that the rows were taken from, once the client has trained on them."""
        self.drawn: set[int] = set()
        """The rows that its loader drew. It is empty if that is not known."""
        self._unchosen: list[Any] = []
        self._steps = self._steps_with_others = 0
        self._was_given: set[bool] = set()
        """For the batches since the last step, whether they were of the chosen rows."""

    @property
    def trained_on_more(self) -> bool:
        """Whether another loader had steps of its own, or gave a batch for every step."""
        return bool(self._unchosen) or self._steps_with_others == self._steps > 1

    def change(self, loader: Loader) -> None:
        if not isinstance(loader.dataset, ChosenRows):
            loaders.keep_only(loader, self.rows, self.drawn)

    def hook_called(self, arrays: Sequence[Any]) -> Ints | None:
        given = HookedRows(arrays)
        if self._data.marks or len(given) != len(self._data.items):
            return None
        self.items = self.items or given
        return self.rows

    def batch_given(self, loader: Loader) -> None:
        self._was_given.add(isinstance(loader.dataset, ChosenRows))

    def after_backward(self) -> None:
        if self._data.marks and self.last_loader is not None:
            self._steps += True in self._was_given
            self._steps_with_others += self._was_given == {True, False}
            self._was_given.clear()
            if isinstance(items := self.last_loader.dataset, ChosenRows):
                self.items = items.whole
            elif not any(each is items for each in self._unchosen):
                self._unchosen.append(items)

    def check(self, client: int) -> None:
        sample, items = self._data.sample, self.items
        if items is None or any(each is items for each in self._unchosen):
            raise InputError(
                f"Client {client} did not train on just the rows that were chosen for it, since "
                "the way that it loads them, or their number, changes. Make it load the same rows "
                "in the same way in every round, and train on them through one DataLoader, made "
                "outside any lifespan."
            )
        if sample and items is not self._data.items and not sample.is_from(items):
            raise InputError(
                f"The training rows of client {client} change from one call to the next, so the "
                "audit cannot tell which of them it held. Give each random split, shuffle or "
                "noise a fixed seed. A DataLoader's own shuffle needs none, nor does a transform "
                "in a data set's __getitem__."
            )


class NoRows(LoaderChange):
    """Empties the training loader, to see whether the app then trains on something else."""

    def __init__(self, data: TrainingData) -> None:
        super().__init__(data.marks[-1:])
        self.trained, self._passes = False, 0

    def change(self, loader: Loader) -> None:
        loaders.feed(loader, self._no_batches)

    def _no_batches(self) -> list[list[int]]:
        self._passes += 1
        if self._passes > _MOST_EMPTY_PASSES:
            raise Finished
        return []

    def after_backward(self) -> None:
        self.trained = True
        raise Finished
