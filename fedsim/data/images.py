"""Pictures as model inputs: from a folder or a zip, or from a table's pixel columns."""

import math
import re
import unicodedata
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, TypeAlias

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError
from fedsim.data.table import MAX_CELLS, Table

FILE_COLUMN = "file"

_DEFAULT_LONGEST_SIDE = 64
# Formats that Pillow decodes itself, without starting another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_PIXEL_COLUMN = re.compile(r"pixel_?(\d+)", re.IGNORECASE)

_Opener: TypeAlias = Callable[[str], IO[bytes]]


def read_images(table: Table, source: Path, size: Sequence[int] = ()) -> Floats:
    """Shape (rows, channels, height, width), from −1 to 1. One channel if all are grey.

    Every picture is scaled to `size`, which is otherwise the first one's, at most 64 a side.
    """
    column = table.find(FILE_COLUMN)
    pictures = None
    with _file_opener(source) as open_file:
        for position, name in enumerate(table.texts(column)):
            try:
                picture = _decode(open_file, name)
            except Exception as error:  # Pillow's decoders raise many kinds.
                why = "it is no picture" if isinstance(error, UnidentifiedImageError) else error
                raise InputError(
                    f'Cannot read the image "{name}", named in {table.place(column, position)}: '
                    f"{why}. Replace the file or remove the row."
                ) from None
            if pictures is None:
                pictures = _allocate(len(table), size or _default_size(picture))
            pictures[position] = np.asarray(picture.resize((pictures.shape[2], pictures.shape[1])))
    assert pictures is not None
    if (pictures == pictures[..., :1]).all():
        pictures = pictures[..., :1]
    return _scale_to_unit_range(pictures.transpose(0, 3, 1, 2), 255)


def pixel_names(columns: Sequence[str]) -> list[str]:
    """The columns named pixel0, pixel1, … in their order, if they fill a square."""
    numbered = {int(found[1]): name for name in columns if (found := _PIXEL_COLUMN.fullmatch(name))}
    side = math.isqrt(len(numbered))
    is_square = side > 1 and side**2 == len(numbered)
    return [numbered[at] for at in sorted(numbered)] if is_square else []


def pixel_columns(table: Table, columns: Sequence[str]) -> Floats | None:
    """Columns named pixel0, pixel1, … as square grey pictures; None if there are no such."""
    if not (names := pixel_names(columns)):
        return None
    side, pixels = math.isqrt(len(names)), np.empty((len(table), len(names)), np.float32)
    for at, name in enumerate(names):
        numbers = table.numbers(name)
        if numbers is None or not np.isfinite(numbers).all():
            position = 0 if numbers is None else int(np.isfinite(numbers).argmin())
            raise InputError(f"The pixel in {table.place(name, position)} is no number. Fill it.")
        pixels[:, at] = numbers
    pixels -= pixels.min()
    return _scale_to_unit_range(pixels.reshape(-1, 1, side, side), float(pixels.max()) or 1)


def _scale_to_unit_range(pictures: Floats, brightest: float) -> Floats:
    scaled = np.ascontiguousarray(pictures, np.float32)
    scaled *= 2 / brightest
    scaled -= 1
    return scaled


def _default_size(picture: Image.Image) -> tuple[int, int]:
    scale = min(1, _DEFAULT_LONGEST_SIDE / max(picture.size))
    return max(1, round(picture.height * scale)), max(1, round(picture.width * scale))


def _allocate(rows: int, size: Sequence[int]) -> Floats:
    height, width = size[0], size[-1]
    if rows * height * width * 3 > MAX_CELLS:
        raise InputError(
            f"{rows:,} images of {height} × {width} are over the limit of {MAX_CELLS:,} values. "
            "Lower --image-size, or use a sample."
        )
    return np.empty((rows, height, width, 3), np.uint8)


def _decode(open_file: _Opener, name: str) -> Image.Image:
    with warnings.catch_warnings(action="ignore"), open_file(name) as file:
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        picture = ImageOps.exif_transpose(Image.open(file, formats=_FORMATS))
        if picture.mode.startswith("I"):
            # Pillow would saturate 16-bit grey instead of scaling it.
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        return picture.convert("RGB")


@contextmanager
def _file_opener(source: Path) -> Iterator[_Opener]:
    if source.is_dir():
        files = (path for path in source.rglob("*") if path.is_file())
        find = _finder([path.relative_to(source).as_posix() for path in files], source)
        yield lambda name: (source / find(name)).open("rb")
        return
    try:
        archive = zipfile.ZipFile(source)
    except (OSError, zipfile.BadZipFile) as error:
        why = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {source}: {why}. Give a folder or a zip.") from None
    with archive:
        find = _finder(archive.namelist(), source)
        yield lambda name: archive.open(find(name))


def _finder(names: list[str], source: Path) -> Callable[[str], str]:
    """Finds a file whatever its letter case and slashes, and under any enclosing folder."""
    exact, by_ending = set(names), defaultdict(list)
    for name in names:
        parts = _parts(name)
        for start in range(len(parts)):
            by_ending[parts[start:]].append(name)

    def find(name: str) -> str:
        found = [name] if name in exact else by_ending.get(_parts(name), [])
        if not found:
            raise LookupError(f"{source.name} has no such file (names start from inside it)")
        if len(found) > 1:
            raise LookupError(f"it could be {' or '.join(sorted(found)[:2])}")
        return found[0]

    return find


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", name).casefold().replace("\\", "/")).parts
