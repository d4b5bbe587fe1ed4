"""Values that users type, checked once at the edge."""

import os
import re
import reprlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fedsim.core.errors import InputError, suggestion

MAX_NESTING = 32


def expanded(name: str | os.PathLike[str]) -> Path:
    """With ~ filled in. `Path.expanduser` raises on a name such as Excel's ~$people.xlsx."""
    try:
        path = Path(os.path.expanduser(name))  # noqa: PTH111
        path.exists()  # A name that is too long would raise at its first use.
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise InputError(f"Cannot use the path {name}: {why}. Check it.") from None
    return path


def is_taken(target: Path, inputs: Iterable[object]) -> bool:
    """Whether writing there would hit a folder, or one of the inputs that are files."""
    target = Path(os.path.realpath(target))  # As in new/../input.csv, where new is yet to be made.
    paths = (expanded(each) for each in inputs if isinstance(each, str | os.PathLike))
    return target.is_dir() or (
        target.exists() and any(path.exists() and path.samefile(target) for path in paths)
    )


def shallow(parsed: Any) -> Any:
    """What a TOML or JSON parser gave, unless later code would run out of stack in it."""
    level: list[Any] = [[parsed]]
    for _ in range(MAX_NESTING + 1):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [part for parts in inner for part in parts if isinstance(part, dict | list)]
        if not level:
            return parsed
    raise InputError(f"it is nested over {MAX_NESTING} deep")


def commas(value: Any) -> Any:
    """A part that holds a comma goes in double quotes, as in a CSV file."""
    if isinstance(value, str):
        quoted = re.findall(r'\s*"([^"]*,[^"]*)"\s*(?=,|$)|([^,]+)', value)
        return [part for either in quoted if (part := "".join(either).strip())]
    return [value] if isinstance(value, int | float) else value


def assignments(value: Any) -> Any:
    """COL=VALUE texts as a table."""
    if not isinstance(value, str | list | tuple):
        return value
    pairs = [str(each).partition("=") for each in ([value] if isinstance(value, str) else value)]
    if not all(name.strip() and given.strip() for name, _, given in pairs):
        raise ValueError("should look like NAME=VALUE")
    table = {name.strip(): given.strip() for name, _, given in pairs}
    if len(table) < len(pairs):
        raise ValueError("should name nothing twice")
    return table


def refuse(*problems: tuple[object, str]) -> None:
    """In a validator, raises the first sentence whose condition holds."""
    for wrong, sentence in problems:
        if wrong:
            raise ValueError(sentence)


def _keyword(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Keyword = BeforeValidator(_keyword)
Whole = Annotated[int, BeforeValidator(_no_boolean)]
Real = Annotated[float, BeforeValidator(_no_boolean)]


class Checked(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


def optional(default: Any = None, **limits: Any) -> Any:
    """A field that is left out of the JSON while it has its default."""
    return Field(default, exclude_if=lambda value: value == default, **limits)


def first_problem(error: ValidationError) -> tuple[str, Any, str | None]:
    """The field (empty for the whole), its value, and what is wrong; None if it is missing."""
    first = error.errors()[0]
    problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    name = str(first["loc"][0]) if first["loc"] else ""
    return name, first["input"], None if first["type"] == "missing" else problem


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def missing(name: str) -> str:
    return f'The setting "{name}" is missing. Give it, for example with {flag(name)}'


_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 120

_Settings = TypeVar("_Settings", bound=Checked)


def validate(kind: type[_Settings], values: Mapping[str, Any]) -> _Settings:
    """Build settings, or explain the first thing that is wrong with them."""
    for name in values:
        if name in ("out", "json", "max_auc", "allow_inconclusive"):
            raise InputError(f'"{name}" is not a setting. Pass it as the flag {flag(name)}.')
        if name not in kind.model_fields:
            raise InputError(f'There is no setting "{name}". {suggestion(name, kind.model_fields)}')
    try:
        return kind.model_validate(dict(values))
    except ValidationError as error:
        name, value, problem = first_problem(error)
    if problem is None:
        raise InputError(f"{missing(name)}.")
    if not name:
        raise InputError(problem if problem[-1] in ".?" else f"{problem}.")
    raise InputError(f"{flag(name)} cannot be {_BRIEF.repr(value)}: it {problem}.")
