"""How each command's result is shown.

A command has a module here and a template, both named after its last word. Those of the larger
groups of commands are in a folder named after their first.
"""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, TypeAlias, cast

from fedsim.report.plots import Picture
from fedsim.report.result import Result

_GROUPS = ("table", "model", "synth")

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
    """What each module here offers.

    One may add `files(result)`, more texts to save, and `tables(result)`, more tables for the page.
    Both go by name.
    """

    RESULT: type[Result]

    def summary(self, result: Any) -> Summary: ...

    def pictures(self, result: Any) -> dict[str, Picture]: ...


def first_rows(table: Sequence[Row], rows: int = 10) -> Sequence[Row]:
    return table[: rows + 1]


def name_of(command: str) -> str:
    group, _, last = command.rpartition(" ")
    return f"{group}/{last}" if group in _GROUPS else last


def names() -> set[str]:
    folders = {"": __path__[0]} | {f"{group}/": f"{__path__[0]}/{group}" for group in _GROUPS}
    return {
        prefix + module.name
        for prefix, folder in folders.items()
        for module in pkgutil.iter_modules([folder])
        if not module.ispkg
    }


def is_known(command: str) -> bool:
    return name_of(command) in names()


def kind_of(command: str) -> Kind:
    return cast(Kind, import_module(f"{__name__}.{name_of(command).replace('/', '.')}"))
