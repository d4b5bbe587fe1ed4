"""How each command's result is shown.

A command has a module here and a template, both named after its last word.
"""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, TypeAlias, cast

from fedsim.report.plots import Picture
from fedsim.report.results import Result

Row: TypeAlias = tuple[str, ...]
Fact: TypeAlias = tuple[str, str]


@dataclass(frozen=True)
class Summary:
    """What the terminal and the page both show."""

    table: Sequence[Row]
    """Headings first."""
    facts: Sequence[Fact] = ()
    """Labelled figures that go under the table."""
    outcome: str = ""
    """In a word or two."""
    bad: bool = False


class Kind(Protocol):
    """What each module here offers. One may add `files(result)`: more texts to save, by name."""

    RESULT: type[Result]

    def summary(self, result: Any) -> Summary: ...

    def pictures(self, result: Any) -> dict[str, Picture]: ...


def name_of(command: str) -> str:
    return command.rpartition(" ")[2]


def is_known(command: str) -> bool:
    return name_of(command) in {module.name for module in pkgutil.iter_modules(__path__)}


def kind_of(command: str) -> Kind:
    return cast(Kind, import_module(f"{__name__}.{name_of(command)}"))
