"""The settings and the headings of help that several features share."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from pydantic import BeforeValidator, Field

from fedsim.core.checked import Whole, commas
from fedsim.core.settings import (
    Columns,
    Listed,
    OptionalFile,
    Panel,
    Settings,
    Written,
    argument,
)
from fedsim.data.options import NO_HEADER
from fedsim.jobs.reading_settings import ReadingSettings

if TYPE_CHECKING:
    from fedsim.data.sources import Source
    from fedsim.data.table import Table

DATA = Panel("Data")
PRIVACY = Panel("Privacy")
ADVERSARY = Panel("The adversary")
ATTACK = Panel("The attack")

WEIGHTS = Written((".safetensors",))


def _sides(value: Any) -> Any:
    return commas(value.lower().replace("x", ",") if isinstance(value, str) else value)


_Side: TypeAlias = Annotated[Whole, Field(ge=1, le=1024)]
_Sides: TypeAlias = Annotated[Listed[_Side], BeforeValidator(_sides)]
Widths: TypeAlias = Listed[Annotated[Whole, Field(ge=1, le=4096)]]
ReferenceCount: TypeAlias = Annotated[Whole, Field(ge=0, le=1_024, multiple_of=2)]


class FileSettings(Settings):
    """Those of a command that reads a file. Its `data` is None for a table that is in memory."""

    EXPERIMENT_FILES = True

    data: OptionalFile = argument("DATA")
    """A table, an experiment.toml, or a bundled name: adult."""


class DataSettings(ReadingSettings, FileSettings):
    """Those of a command that reads a table."""

    @abstractmethod
    def required_columns(self) -> list[str]:
        """The header is the row that has one of these names. The likeliest comes first."""

    def read(self, source: "Source") -> "Table":
        from fedsim.data import sources  # It loads pandas, which help does not need.

        return sources.load(source, *self.required_columns(), options=self.read_options())

    def chosen_columns(self, table: "Table") -> tuple[str, ...]:
        """For a command whose --columns chooses among a header's names. Without one, it names."""
        return () if table.reading and table.reading.header_row == NO_HEADER else self.columns


class RecordSettings(DataSettings):
    """Those of a command that turns each row into a model's input."""

    ignore: Columns = DATA.option("COLS", (), repeats="joined")
    """Columns to leave out."""
    categorical: Columns = DATA.option("COLS", (), repeats="joined")
    """Columns whose numbers are codes."""
    images: OptionalFile = DATA.option("ZIP_OR_DIR", None)
    """Read the pictures that the column 'file' names."""
    image_size: _Sides = DATA.option("HxW", (), max_length=2)
    """Scale them to this. Default: the first's, at most 64 a side."""
