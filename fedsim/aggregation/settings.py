"""The terms of masking, as a user gives them."""

from typing import Annotated

from pydantic import Field

from fedsim.core.checked import Real, Whole
from fedsim.jobs.settings import Seeded

Dropout = Annotated[Real, Field(ge=0, lt=1)]


Threshold = Annotated[Whole | None, Field(ge=2)]


Neighbours = Annotated[Whole | None, Field(ge=1)]


class BenchSettings(Seeded):
    protocol: str
    clients: Whole = Field(ge=2, le=10_000)
    size: Whole = Field(ge=1, le=100_000_000)
    dropout: Dropout = 0.0
    threshold: Threshold = None
    neighbours: Neighbours = None
