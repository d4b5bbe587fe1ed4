"""What a user can say about how a file is to be read, and the record of how it was."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

DecimalMark: TypeAlias = Literal[".", ","] | None
"""None when there is no way to tell."""

NO_HEADER = 0
MARK_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " ", "point": "."}


@dataclass(frozen=True)
class ReadOptions:
    """What is None is worked out from the file."""

    encoding: str = "utf-8"
    separator: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    columns: tuple[str, ...] = ()
    """For a file without a header."""
    decimal_mark: DecimalMark = None
    keep_odd_rows: bool = False
    categorical: tuple[str, ...] = ()
    private: bool = False
    """Under an ε, no row may change how the others are read."""
    by_file: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The options that differ for one file, by its name in lower case."""

    def for_file(self, name: str) -> Self:
        return replace(self, **self.by_file.get(name.lower(), {}))

    def without_layout(self) -> "ReadOptions":
        """For a file of another kind than the command's tables, such as a hierarchy."""
        return ReadOptions(self.encoding, by_file=self.by_file)


DEFAULT = ReadOptions()


@dataclass
class Reading:
    """How a file was read. A command adds the records that it cannot use."""

    name: str
    rows: int = 0
    """The records in the file."""
    used: int = 0
    header_row: int | None = None
    """0 if there is none. None for a format that stores the names apart, such as Parquet."""
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    index_skipped: bool = False
    skipped: dict[str, int] = field(default_factory=dict)
    """The rows that are no records, by the reason."""
    left_out: dict[str, int] = field(default_factory=dict)
    """The records that were not used, by the reason."""
    doubtful_rows: list[int] = field(default_factory=list)
    """The first few that were read as records, but may be headings or figures."""

    def count(self, rows: int) -> None:
        self.rows = self.used = rows

    def skip(self, rows: int, reason: str) -> None:
        if rows > 0:
            self.skipped[reason] = self.skipped.get(reason, 0) + rows

    def leave_out(self, rows: int, reason: str) -> None:
        """A reason that is given twice, as by a repeated run, counts once."""
        if rows > 0:
            self.left_out[reason] = rows
            self.used = self.rows - sum(self.left_out.values())


def mark_name(mark: str) -> str:
    return next((name for name, each in MARK_NAMES.items() if each == mark), mark)
