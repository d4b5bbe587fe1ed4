"""Experiment files: the settings of a run, in TOML."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from fedsim.data.sources import BUNDLED
from fedsim.errors import InputError

VARY = "vary"
"""The table of values that a sweep goes through."""

_EXPERIMENT_FORMAT = 1
_DATA_FOLDER = "$FEDSIM_DATA"
_PATHS = ("data", "images", "budget")
_MAX_BYTES = 2**20


def is_experiment_file(source: object) -> bool:
    return isinstance(source, str | PathLike) and Path(source).suffix.lower() == ".toml"


def read_experiment(path: Path, *, quick: bool = False) -> dict[str, Any]:
    """With `quick`, the values in the file's [quick] table replace the others."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError("it is larger than 1 MB")
        values = with_setting_names(tomllib.loads(path.read_text(encoding="utf-8-sig")))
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
    # So that an experiment and its data can move together.
    for key in _PATHS:
        name = values.get(key)
        if (
            isinstance(name, str)
            and not name.startswith(_DATA_FOLDER)
            and (key != "data" or name not in BUNDLED)
        ):
            values[key] = str(path.parent / Path(name).expanduser())
    return values


def located(values: Mapping[str, Any]) -> dict[str, Any]:
    """With the folder of public data sets filled in. No other variable is read."""
    found = dict(values)
    for key in _PATHS:
        if isinstance(name := values.get(key), str) and name.startswith(_DATA_FOLDER):
            if not (folder := os.environ.get(_DATA_FOLDER[1:])):
                raise InputError(
                    f"This experiment reads {name}. Set FEDSIM_DATA to the folder that holds it; "
                    "docs/data.md says where each set is published."
                )
            found[key] = folder + name.removeprefix(_DATA_FOLDER)
    return found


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
            value = tomllib.loads(f"value = {text}")["value"] if text[:1] in "[\"'" else text
        except (tomllib.TOMLDecodeError, RecursionError):
            value = text
        values |= with_setting_names({name: value})
    return values


def with_setting_names(values: Mapping[str, Any]) -> dict[str, Any]:
    """Accept a setting under its flag's spelling too."""
    renamed = {name.lower().replace("-", "_"): value for name, value in values.items()}
    if len(renamed) < len(values):
        raise InputError("a setting is given twice, in two spellings")
    return renamed
