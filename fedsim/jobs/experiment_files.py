"""Experiment files: the settings of a run, in TOML."""

import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from fedsim.core.checked import MAX_NESTING, expanded, shallow
from fedsim.core.errors import InputError
from fedsim.core.settings import Role, Settings
from fedsim.data.apps import app_folder
from fedsim.data.sources import BUNDLED

VARY = "vary"
"""The table of values that a sweep goes through."""

_EXPERIMENT_FORMAT = 1
_DATA_FOLDER = "$FEDSIM_DATA"
_MAX_BYTES = 2**20
_DEEP_KEY = re.compile(
    rf"""(\.[ \t]*+([\w-]++|"(\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}"""
)


def is_experiment_file(source: object) -> bool:
    is_toml = isinstance(source, str | PathLike) and Path(source).suffix.lower() == ".toml"
    return is_toml and not app_folder(source)


def read_experiment(path: Path, kind: type[Settings], *, quick: bool = False) -> dict[str, Any]:
    """With `quick`, the values in the file's [quick] table replace the others."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError("it is larger than 1 MB")
        values = with_setting_names(_toml(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'Cannot read {path}: {error}. It should be UTF-8 TOML, such as label = "income".'
        ) from None
    if (stored := values.pop("format", _EXPERIMENT_FORMAT)) not in (
        _EXPERIMENT_FORMAT,
        str(_EXPERIMENT_FORMAT),
    ):
        raise InputError(
            f"{path} is in format {stored!r}, not {_EXPERIMENT_FORMAT}. Upgrade fedsim."
        )
    shorter = values.pop("quick", None)
    if quick:
        if not isinstance(shorter, dict):
            raise InputError(f"{path} has no [quick] table. Drop --quick.")
        values |= with_setting_names(shorter)

    def relative_to_file(key: str, name: Any) -> Any:
        """So that an experiment and its data can move together."""
        if not isinstance(name, str) or name.startswith(_DATA_FOLDER):
            return name
        if key in kind.having(Role.PART) and re.fullmatch(r"[\w.]+:[\w.]+", name):
            return name
        return name if key == "data" and name in BUNDLED else str(path.parent / expanded(name))

    return with_files(values, kind, relative_to_file)


def _toml(text: str) -> Any:
    if _DEEP_KEY.search(text):  # The parser's time and memory grow as the square of a key's parts.
        raise InputError(f"it is nested over {MAX_NESTING} deep")
    return shallow(tomllib.loads(text))


def with_files(
    values: Mapping[str, Any], kind: type[Settings], change: Callable[[str, Any], Any]
) -> dict[str, Any]:
    """The values, with `change` applied to each setting's key and each file that it names."""
    changed = dict(values)
    for key in kind.having(Role.FILE):
        if isinstance(value := values.get(key), dict):
            changed[key] = {name: change(key, each) for name, each in value.items()}
        elif isinstance(value, list | tuple):
            changed[key] = [change(key, each) for each in value]
        elif value is not None:
            changed[key] = change(key, value)
    return changed


def located(values: Mapping[str, Any], kind: type[Settings]) -> dict[str, Any]:
    """With the folder of public data sets filled in. No other variable is read."""

    def filled(key: str, name: Any) -> Any:
        if not isinstance(name, str) or not name.startswith(_DATA_FOLDER):
            return name
        if not (folder := os.environ.get(_DATA_FOLDER[1:])):
            raise InputError(
                f"This experiment reads {name}. Set FEDSIM_DATA to the folder that holds it; "
                "docs/data.md says where each set is published."
            )
        return folder + name.removeprefix(_DATA_FOLDER)

    return with_files(values, kind, filled)


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `--set` arguments. Values are TOML, but text needs no quotes.

    >>> parse_overrides(["batch-size=8", "property=sex=Female", "hidden=[8, 4]"])
    {'batch_size': '8', 'property': 'sex=Female', 'hidden': [8, 4]}
    """
    values: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f'Cannot read --set "{assignment}". Write it like --set clients=5.')
        try:
            value = _toml(f"value = {text}")["value"] if text[:1] in "[\"'" else text
        except (ValueError, RecursionError):
            value = text
        values |= with_setting_names({name: value})
    return values


def with_setting_names(values: Mapping[str, Any]) -> dict[str, Any]:
    """Accept a setting under its flag's spelling too."""
    renamed = {name.lower().replace("-", "_"): value for name, value in values.items()}
    if len(renamed) < len(values):
        raise InputError("a setting is given twice, in two spellings")
    return renamed
