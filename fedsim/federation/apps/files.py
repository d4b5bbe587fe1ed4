"""Keeps an audit, which trains on altered data, from replacing the files that an app saves."""

import builtins
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch

from fedsim.core.errors import InputError

_NOT_COPIED = {".git", "__pycache__", "node_modules"}


@contextmanager
def private_copy(folder: Path) -> Iterator[Path]:
    """Links to the folder's neighbours lie beside the copy, so that ../data is still found."""
    with TemporaryDirectory(prefix="fedsim-app-") as parent:
        copy = Path(parent).resolve() / folder.name

        def left_out(inside: str, names: list[str]) -> list[str]:
            paths = (Path(inside, name) for name in names)
            return [path.name for path in paths if _is_needless(path) or path == copy.parent]

        try:
            shutil.copytree(folder, copy, symlinks=True, ignore=left_out)
        except OSError as error:
            raise InputError(
                f"Cannot copy {folder}, and the audit runs on a copy: {error}. Check that it can "
                "be read, and that the temporary folder has room."
            ) from None
        with suppress(OSError):  # Links need a privilege on Windows.
            for neighbour in folder.parent.iterdir():
                if neighbour != folder:
                    (copy.parent / neighbour.name).symlink_to(neighbour)
        yield copy


def _is_needless(path: Path) -> bool:
    return path.name in _NOT_COPIED or (path / "pyvenv.cfg").exists()


@contextmanager
def restoring_files() -> Iterator[None]:
    """Puts back each file that `open` or `torch.save` overwrites, and removes new saved models."""
    earlier: dict[Path, Path | None] = {}
    real_open, real_save = builtins.open, torch.save

    def remember(file: Any, *, even_if_new: bool) -> None:
        if not isinstance(file, str | os.PathLike):
            return
        path = Path(file).resolve()
        if path in earlier or path.is_relative_to(backups) or not path.parent.is_dir():
            return
        if path.is_file() and path.stat().st_size:
            earlier[path] = Path(shutil.copy2(path, backups / str(len(earlier))))
        elif even_if_new and not path.exists():
            earlier[path] = None

    def opening(file: Any, mode: str = "r", *more: Any, **named: Any) -> Any:
        if "w" in mode:
            remember(file, even_if_new=False)
        return real_open(file, mode, *more, **named)

    def saving(obj: Any, f: Any, *more: Any, **named: Any) -> None:
        remember(f, even_if_new=True)
        real_save(obj, f, *more, **named)

    with TemporaryDirectory(prefix="fedsim-files-") as folder:
        backups = Path(folder).resolve()
        try:
            with (
                patch.object(builtins, "open", opening),
                patch.object(io, "open", opening),
                patch.object(torch, "save", saving),
            ):
                yield
        finally:
            for path, backup in earlier.items():
                if backup is None:
                    path.unlink(missing_ok=True)
                elif path.parent.is_dir():
                    shutil.copy2(backup, path)
