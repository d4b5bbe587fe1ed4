"""Writes results to a folder and reads them back."""

import json
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from fedsim.core.checked import expanded, is_taken, shallow
from fedsim.core.drafts import draft_folder, try_writing
from fedsim.core.errors import InputError
from fedsim.report.page import render
from fedsim.report.result import FORMAT, Result

RESULT_FILE = "result.json"
REPORT_FILE = "report.html"

_MAX_RESULT_BYTES = 2**29


def check_destination(
    out: str | PathLike[str], inputs: Iterable[object], also: Iterable[str] = ()
) -> None:
    """Refuse, before any long work, a folder that cannot be written or that holds an input."""
    folder, inputs = expanded(out), list(inputs)
    try:
        nearest = next(path for path in [folder, *folder.absolute().parents] if path.exists())
        if not nearest.is_dir():
            raise InputError(
                f"{nearest} is not a folder that can be written. Choose another --out."
            )
        for target in (folder / name for name in (RESULT_FILE, REPORT_FILE, *also)):
            if is_taken(target, inputs):
                raise InputError(f"{target} is an input or a folder. Choose another --out.")
        try_writing(folder / RESULT_FILE)
    except OSError as error:
        raise _unwritable(folder, error) from None


def save(result: Result, out: str | PathLike[str]) -> Path:
    """Write `result.json` and `report.html` into the folder `out`; return the report's path."""
    more = result.extra_files()
    check_destination(out, [result.settings.get("data")], also=more)
    folder = expanded(out)
    texts = more | {RESULT_FILE: result.to_json() + "\n", REPORT_FILE: render(result)}
    write_together(folder, texts)
    return folder / REPORT_FILE


def write_together(folder: Path, texts: Mapping[str, str]) -> None:
    """No file is replaced until all have been written in full."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with draft_folder(folder / RESULT_FILE) as drafts:
            for name, text in texts.items():
                (drafts / name).write_text(text, encoding="utf-8", newline="")
            for name in texts:
                (drafts / name).replace(folder / name)
    except OSError as error:
        raise _unwritable(folder, error) from None


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.")


def result_file(path: str | PathLike[str]) -> Path:
    path = expanded(path)
    return path / RESULT_FILE if path.is_dir() else path


def load(path: str | PathLike[str], kind_of: Callable[[str], type[Result] | None]) -> Result:
    """`kind_of` gives the type of a command's result, or None for an unknown command."""
    file = result_file(path)
    fix = "Give a result.json that fedsim wrote."
    try:
        if file.stat().st_size > _MAX_RESULT_BYTES:
            raise InputError(f"it is larger than {_MAX_RESULT_BYTES >> 20} MB")
        stored = shallow(json.loads(file.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. {fix}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {file} as JSON: {error}. {fix}") from None
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        raise InputError(f"{file} is not a result. {fix}")
    if stored["format"] > FORMAT or not (kind := kind_of(str(stored.get("command")))):
        raise InputError(f"{file} is not a result that this fedsim knows. Upgrade fedsim.")
    try:
        return kind.kind_with(stored).model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f'{file} is damaged at "{place}": {first["msg"]}. {fix}') from None
