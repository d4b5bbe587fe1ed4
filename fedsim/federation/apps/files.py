"""Makes the temporary copy of an app's folder in which an audit runs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from fedsim.core.errors import InputError

_NOT_COPIED = {".git", "__pycache__", "node_modules"}


@contextmanager
def private_copy(folder: Path) -> Iterator[Path]:
    """Links to all that is around the folder lie around the copy, so that ../../data is found."""
    with TemporaryDirectory(prefix="fedsim-app-") as parent:
        root = Path(parent).resolve()
        copy = root / folder.relative_to(folder.anchor)

        def left_out(inside: str, names: list[str]) -> list[str]:
            paths = (Path(inside, name) for name in names)
            return [path.name for path in paths if _is_needless(path) or path == root]

        try:
            shutil.copytree(folder, copy, symlinks=True, ignore=left_out)
        except OSError as error:
            raise InputError(
                f"Cannot copy {folder}, and the audit runs on a copy: {error}. Check that it can "
                "be read, and that the temporary folder has room."
            ) from None
        for real, mirror in zip(folder.parents, copy.parents, strict=False):
            with suppress(OSError):  # Links need a privilege on Windows.
                for neighbour in real.iterdir():
                    if not (link := mirror / neighbour.name).exists():
                        link.symlink_to(neighbour)
        yield copy


def _is_needless(path: Path) -> bool:
    return path.name in _NOT_COPIED or (path / "pyvenv.cfg").exists()
