"""The settings of the analytics commands."""

import secrets
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from fedsim.core.checked import Columns, Real, Whole, commas
from fedsim.jobs.settings import DataSettings

_Epsilon = Annotated[Real | None, Field(ge=1e-3, le=1e4)]
_Numbers = Annotated[tuple[Real, ...], BeforeValidator(commas)]


class RecommendSettings(DataSettings):
    user: str | None = None
    item: str | None = None
    items: Whole = Field(default=700, ge=3, le=4_000)
    users: Whole | None = Field(default=None, ge=2)
    cohort: Whole = Field(default=100, ge=2, le=10_000)
    compression: Real = Field(default=4.0, ge=1, le=1e6)
    neighbours: Whole = Field(default=50, ge=1)
    top: Whole = Field(default=10, ge=1, le=1_000)

    def landmarks(self) -> list[str]:
        return [self.user or self.item or ""]


class _ReleaseSettings(DataSettings):
    column: str
    epsilon: _Epsilon = None
    budget: str | None = None
    total_epsilon: _Epsilon = None

    @model_validator(mode="before")
    @classmethod
    def _noise_is_not_predictable(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("budget") and "seed" in values:
            raise ValueError("Two releases with one --seed share their noise. Drop it, or --budget")
        return {"seed": secrets.randbits(53)} | values if values.get("epsilon") else values

    @model_validator(mode="after")
    def _budget_fits(self) -> Self:
        if self.budget and not self.epsilon:
            raise ValueError("A release without noise would spend any --budget. Give --epsilon")
        if self.total_epsilon and not self.budget:
            raise ValueError("--total-epsilon is the size of a --budget FILE. Name the file")
        return self

    def landmarks(self) -> list[str]:
        return [self.column]


class MedianSettings(_ReleaseSettings):
    quantiles: Annotated[
        tuple[Annotated[Real, Field(gt=0, lt=1)], ...], BeforeValidator(commas)
    ] = Field(default=(), max_length=99)
    low: Real | None = None
    high: Real | None = None
    resolution: Real | None = Field(default=None, gt=0)
    depth: Whole = Field(default=5, ge=1, le=12)
    width: Whole = Field(default=272, ge=2, le=20_000)
    reporters: Whole = Field(default=20, ge=1, le=1_000_000)
    authorities: Whole = Field(default=3, ge=2, le=20)
    threshold: Whole | None = Field(default=None, ge=2)
    unencrypted: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.epsilon and None in (self.low, self.high):
            raise ValueError("Bounds taken from the data would escape the ε. Give --low and --high")
        if (self.threshold or 0) > self.authorities:
            raise ValueError(f"--threshold cannot be above the {self.authorities} --authorities")
        return self


class CountsSettings(_ReleaseSettings):
    values: Columns = Field(default=(), max_length=10_000)
    bins: _Numbers = Field(default=(), max_length=10_000)
    by: str | None = None
    clients: Whole = Field(default=100, ge=2, le=10_000)
    dropout: Real = Field(default=0.0, ge=0, lt=0.5)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.values and self.bins:
            raise ValueError("Give --values or --bins, not both")
        if list(self.bins) != sorted(set(self.bins)):
            raise ValueError("--bins should rise, as in --bins 18,40,65")
        if self.epsilon and not (self.values or self.bins):
            raise ValueError(
                "A list of values taken from the data would escape the ε. Give --values or --bins"
            )
        return self


class LocationSettings(DataSettings):
    user: str
    place: Columns = Field(min_length=1)
    time: Columns = ()
    grid: Real | None = Field(default=None, ge=1e-9)
    group_size: Annotated[
        tuple[Annotated[Whole, Field(ge=1, le=2_000)], ...], BeforeValidator(commas)
    ] = Field(default=(10,), min_length=1, max_length=8)
    noise: Annotated[tuple[Annotated[Real, Field(ge=0, le=1e6)], ...], BeforeValidator(commas)] = (
        Field(default=(0, 1, 3, 10, 30, 100), min_length=1, max_length=16)
    )
    targets: Whole = Field(default=32, ge=12, le=1_000)
    placebo: bool = False

    def landmarks(self) -> list[str]:
        return [self.user]
