"""The place where a file is written before it takes its name. Failures are `OSError`s."""

import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

_DRAFT = re.compile(r"fedsim-([0-9]{1,9})-[0-9]+-(.*)\.partial", re.DOTALL)
# A name may have 255 bytes, and a character four.
_MAX_STEM = 50


@contextmanager
def draft_folder(path: Path) -> Iterator[Path]:
    """A private folder beside `path`, which is deleted afterwards.

    Its name holds the number of this process, so the next writer can delete a killed one's draft.
    """
    stem = path.name[:_MAX_STEM]
    folder = path.with_name(f"fedsim-{os.getpid()}-{threading.get_native_id()}-{stem}.partial")
    for earlier in path.parent.glob("fedsim-*.partial"):
        found = _DRAFT.fullmatch(earlier.name)
        if found and found[2] == stem and (earlier == folder or _has_ended(int(found[1]))):
            shutil.rmtree(earlier, ignore_errors=True)
    folder.mkdir(0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def try_writing(path: Path) -> None:
    """Raises unless `path` and its folders could be made, and leaves nothing behind.

    Permissions alone do not tell of a read-only or a full disk.
    """
    path = path.absolute()
    first_new = next(each for each in [path, *path.parents] if os.path.lexists(each.parent))
    with draft_folder(first_new) as folder:
        (folder / path.name).write_bytes(b"0")


def _has_ended(process: int) -> bool:
    try:
        return psutil.Process(process).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
