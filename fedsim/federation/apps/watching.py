"""Watches one call of an app's train function: its loaders, its hook and its backward passes."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch.utils.data import DataLoader

from fedsim.core.arrays import Ints
from fedsim.federation.apps import hook
from fedsim.federation.apps.loaders import Loader, draws_evenly


class Finished(BaseException):
    """Ends the app's code early. An `except Exception` in the app does not catch it."""


class Origin(NamedTuple):
    """The line that made a loader, and the size of its data set."""

    file: str
    line: int
    rows: int


class Watcher:
    """Subclasses fill in the events that they need."""

    def __init__(self) -> None:
        self.last_loader: Loader | None = None
        """The one that gave the latest batch."""
        self._data_sets: dict[Origin, list[object]] = defaultdict(list)
        self._depth = 0

    def loader_made(self, loader: Loader, origin: Origin, ordinal: int) -> None:
        """The `ordinal` tells apart equally large data sets whose loaders one line makes."""

    def loader_used(self, loader: Loader) -> None:
        """It was measured, or is about to be iterated."""

    def batch_given(self, loader: Loader) -> None: ...

    def hook_called(self, arrays: Sequence[Any]) -> Ints | None:
        return None

    def before_backward(self, roots: Sequence[torch.Tensor]) -> None:
        """It is also called for a pass that is nested in another."""

    def after_backward(self) -> None: ...

    def data_sets_from(self, origin: Origin) -> int:
        return len(self._data_sets[origin])

    @contextmanager
    def watching(self) -> Iterator[None]:
        make, measure, iterate = DataLoader.__init__, DataLoader.__len__, DataLoader.__iter__

        def making(loader: Loader, *arguments: Any, **named: Any) -> None:
            make(loader, *arguments, **named)
            caller = sys._getframe(1)
            rows = len(loader.dataset) if hasattr(loader.dataset, "__len__") else 0
            origin = Origin(caller.f_code.co_filename, caller.f_lineno, rows)
            self.loader_made(loader, origin, self._ordinal(origin, loader))

        def measuring(loader: Loader) -> int:
            self.loader_used(loader)
            return measure(loader)

        def iterating(loader: Loader) -> "_Batches":
            self.loader_used(loader)
            return _Batches(iterate(loader), loader, self)

        replacements = [
            (DataLoader, "__init__", making),
            (DataLoader, "__len__", measuring),
            (DataLoader, "__iter__", iterating),
            (torch.autograd, "backward", self._watched(torch.autograd.backward)),
            (torch.autograd, "grad", self._watched(torch.autograd.grad)),
            (hook, "choose", self.hook_called),
        ]
        with ExitStack() as patches:
            for replacement in replacements:
                patches.enter_context(patch.object(*replacement))
            yield

    def _ordinal(self, origin: Origin, loader: Loader) -> int:
        """Two loaders of one data set may draw different rows from it."""
        drawn = loader.dataset if draws_evenly(loader) else loader.sampler
        seen = self._data_sets[origin]
        if not any(each is drawn for each in seen):
            seen.append(drawn)
        return next(at for at, each in enumerate(seen) if each is drawn)

    def _watched(self, differentiate: Any) -> Any:
        def watched(*arguments: Any, **named: Any) -> Any:
            roots: Any = arguments[0] if arguments else named.get("tensors", named.get("outputs"))
            self.before_backward([roots] if isinstance(roots, torch.Tensor) else roots)
            self._depth += 1
            try:
                found = differentiate(*arguments, **named)
            finally:
                self._depth -= 1
            if not self._depth:
                self.after_backward()
            return found

        return watched


class _Batches:
    def __init__(self, batches: Any, loader: Loader, watcher: Watcher) -> None:
        self._batches, self._loader, self._watcher = batches, loader, watcher

    def __iter__(self) -> "_Batches":
        return self

    def __len__(self) -> int:
        return len(self._batches)

    def __next__(self) -> Any:
        batch = next(self._batches)
        self._watcher.last_loader = self._loader
        self._watcher.batch_given(self._loader)
        return batch


def leaves_of(roots: Sequence[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The tensors that a backward pass from these would give a gradient."""
    waiting: list[Any] = [getattr(root, "grad_fn", None) for root in roots]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable
