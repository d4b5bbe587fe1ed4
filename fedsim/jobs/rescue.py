"""Keeps finished work whose own place fails at the end, as when the disk has filled up."""

import shutil
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from tempfile import mkdtemp

from fedsim.core.errors import InputError, UnsavedError
from fedsim.report import store
from fedsim.report.result import Result


def rescue(name: str, write: Callable[[Path], object]) -> str:
    """Writes the file in a new temporary folder that only its user can open, and says where."""
    folder = None
    try:
        folder = Path(mkdtemp(prefix="fedsim-"))
        write(folder / name)
    except OSError:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        return f"The temporary folder could not take {name} either."
    return f"It was kept as {folder / name} instead."


def rescue_result(result: Result) -> str:
    return rescue(store.RESULT_FILE, lambda path: path.write_bytes(result.to_json().encode()))


def finish(result: Result, out: str | PathLike[str] | None, failures: Sequence[str] = ()) -> None:
    """Stores the result, and only then raises for it and for the `failures` of other files."""
    if failures:
        result = result.model_copy(update={"notes": [*result.notes, *failures]})
    try:
        if out is not None:
            store.save(result, out)
    except InputError as error:
        failures = [*failures, str(error), rescue_result(result)]
    if failures:
        unsaved = UnsavedError(" ".join(failures))
        unsaved.result = result
        raise unsaved
