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
from fedsim.federation.apps.watching import Origin, Watcher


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
        self.trained_on_more = False
        """Whether it also trained on batches of another loader."""
        self._unchosen: list[Any] = []

    def change(self, loader: Loader) -> None:
        if not isinstance(loader.dataset, ChosenRows):
            loaders.keep_only(loader, self.rows)

    def hook_called(self, arrays: Sequence[Any]) -> Ints | None:
        given = HookedRows(arrays)
        if self._data.marks or len(given) != len(self._data.items):
            return None
        self.items = self.items or given
        return self.rows

    def after_backward(self) -> None:
        if self._data.marks and self.last_loader is not None:
            if isinstance(items := self.last_loader.dataset, ChosenRows):
                self.items = items.whole
            elif not any(each is items for each in self._unchosen):
                self._unchosen.append(items)
                self.trained_on_more = True

    def check(self, client: int) -> None:
        sample, items = self._data.sample, self.items
        if items is None or any(each is items for each in self._unchosen):
            raise InputError(
                f"Client {client} did not train on just the rows that were chosen for it, since "
                "the way that it loads them, or their number, changes. Make it load the same rows "
                "in the same way in every round."
            )
        if sample and items is not self._data.items and not sample.is_from(items):
            raise InputError(
                f"The training rows of client {client} change from one call to the next, so the "
                "audit cannot tell which of them it held. Give each random split or shuffle of "
                "its data a fixed seed; a DataLoader's own shuffle needs none."
            )
