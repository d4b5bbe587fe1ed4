"""Values that users type, checked once at the edge."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError


def commas(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int) else value


def _keyword(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Keyword = BeforeValidator(_keyword)
Columns = Annotated[tuple[str, ...], BeforeValidator(commas)]
Whole = Annotated[int, BeforeValidator(_no_boolean)]
Real = Annotated[float, BeforeValidator(_no_boolean)]


class Checked(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


def first_problem(error: ValidationError) -> tuple[str, Any, str | None]:
    """The field (empty for the whole), its value, and what is wrong; None if it is missing."""
    first = error.errors()[0]
    problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    name = str(first["loc"][0]) if first["loc"] else ""
    return name, first["input"], None if first["type"] == "missing" else problem
