"""Puts back the files that an app replaces while it trains on altered data."""

import builtins
import io
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import safetensors.numpy
import safetensors.torch
import torch


@contextmanager
def restoring_files(*, keeps_new: bool = False) -> Iterator[None]:
    """New models are removed too, unless it `keeps_new`. Other new files may be downloads."""
    with TemporaryDirectory(prefix="fedsim-files-") as folder:
        changes = _Changes(Path(folder).resolve())
        try:
            with changes.watching():
                yield
        finally:
            if not keeps_new:
                changes.remove_new_models()
            changes.put_back()


class _Changes:
    def __init__(self, folder: Path) -> None:
        self._folder, self._is_watching = folder, False
        self._backups: dict[Path, Path] = {}
        self._new: set[Path] = set()
        self._models: set[Path] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        # Torch and safetensors write from compiled code, which does not call `open`.
        watched: list[tuple[Any, str, Callable[..., None]]] = [
            (builtins, "open", self._opening),
            (io, "open", self._opening),
            (os, "open", self._opening_descriptor),
            (os, "mkdir", self._writing),
            (os, "rename", self._moving),
            (os, "replace", self._moving),
            (os, "remove", self._removing),
            (os, "unlink", self._removing),
            (shutil, "rmtree", self._removing),
            (torch.serialization, "_open_zipfile_writer", self._saving),
            (safetensors.numpy, "serialize_file", self._saving_tensors),
            (safetensors.torch, "serialize_file", self._saving_tensors),
        ]
        with ExitStack() as patches:
            for module, name, note in watched:
                patches.enter_context(
                    patch.object(module, name, self._noting(getattr(module, name), note))
                )
            # A module that is imported meanwhile may keep one of these functions.
            patches.callback(setattr, self, "_is_watching", False)
            self._is_watching = True
            yield

    def _noting(self, function: Any, note: Callable[..., None]) -> Any:
        @wraps(function)
        def noting(*arguments: Any, **named: Any) -> Any:
            is_relative = any(named[name] is not None for name in named if name.endswith("dir_fd"))
            if self._is_watching and not is_relative:
                note(*arguments, **named)
            return function(*arguments, **named)

        return noting

    def _opening(self, file: Any, mode: str = "r", *_: Any, **__: Any) -> None:
        if set(mode) & set("wx+") and "a" not in mode:
            self._writing(file)

    def _opening_descriptor(self, path: Any, flags: int, *_: Any, **__: Any) -> None:
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._writing(path)

    def _saving_tensors(self, _: Any, filename: Any, *__: Any, **___: Any) -> None:
        self._saving(filename)

    def _saving(self, file: Any) -> None:
        self._writing(file)
        if path := _resolved(getattr(file, "name", None) if hasattr(file, "write") else file):
            self._models.add(path)

    def _moving(self, src: Any, dst: Any, **_: Any) -> None:
        self._removing(src)
        self._writing(dst)
        if _resolved(src) in self._models:
            self._saving(dst)

    def _removing(self, path: Any, *_: Any, **__: Any) -> None:
        found = _resolved(path)
        if found and not self._is_new(found) and not Path(path).is_symlink():
            for each in found.rglob("*") if found.is_dir() else [found]:
                self._writing(each)

    def _writing(self, path: Any, *_: Any, **__: Any) -> None:
        found = _resolved(path)
        if not found or found in self._backups or found.is_relative_to(self._folder):
            return
        if not found.exists():
            self._new.add(found)
        elif found.is_file() and not self._is_new(found):
            self._backups[found] = Path(shutil.copy2(found, self._folder / str(len(self._backups))))

    def _is_new(self, path: Path) -> bool:
        return not self._new.isdisjoint([path, *path.parents])

    def remove_new_models(self) -> None:
        for path in filter(self._is_new, self._models):
            with suppress(OSError):  # It may be gone already, or its folder may hold more.
                path.unlink()
                for folder in filter(self._is_new, path.parents):
                    folder.rmdir()

    def put_back(self) -> None:
        with ExitStack() as each_in_turn:  # One that fails does not stop the others.
            for path, backup in self._backups.items():
                each_in_turn.callback(_put_back, path, backup)


def _put_back(path: Path, backup: Path) -> None:
    # The app cannot have changed a file that is read-only.
    if not path.exists() or os.access(path, os.W_OK):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(backup, path)


def _resolved(path: Any) -> Path | None:
    return Path(path).resolve() if isinstance(path, str | os.PathLike) else None
