"""The settings that several features share."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from fedsim.core.checked import (
    Checked,
    Columns,
    Whole,
    commas,
)


def _sides(value: Any) -> Any:
    return commas(value.lower().replace("x", ",") if isinstance(value, str) else value)


Widths = Annotated[tuple[Annotated[Whole, Field(ge=1, le=4096)], ...], BeforeValidator(commas)]


Sides = Annotated[tuple[Annotated[Whole, Field(ge=1, le=1024)], ...], BeforeValidator(_sides)]


References = Annotated[Whole, Field(ge=0, le=1_024, multiple_of=2)]


class Seeded(Checked):
    seed: Whole = Field(default=0, ge=0, lt=2**63)


class DataSettings(Seeded):
    FILES: ClassVar[tuple[str, ...]] = ("images", "budget")
    """The settings besides `data` that name files. Each holds a name, a list or a table of them."""
    DATA_OPTIONAL: ClassVar[bool] = False
    OUTPUT: ClassVar[str] = "output"
    """The one of them, if any, that is written."""
    OUTPUT_ENDINGS: ClassVar[tuple[str, ...]] = ()
    """If that is not a table."""

    data: str | None = None
    """A path or a bundled name; None for data that was passed in memory."""

    @classmethod
    def normalised(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The values, with any that are not named after a setting folded into one."""
        return values

    @abstractmethod
    def landmarks(self) -> list[str]:
        """Names that the table's header may have, the likeliest first."""


class RecordSettings(DataSettings):
    FILES: ClassVar[tuple[str, ...]] = ("images",)

    ignore: Columns = ()
    categorical: Columns = ()
    images: str | None = None
    image_size: Sides = Field(default=(), max_length=2)
