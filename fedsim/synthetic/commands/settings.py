"""The settings of the `synth` commands."""

import secrets
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fedsim.core.checked import Keyword, Real, Whole, assignments, refuse
from fedsim.jobs.settings import DataSettings, RecordSettings


def _parts(value: Any, separator: str) -> Any:
    table = assignments(value)
    if not isinstance(table, dict):
        return table
    return {
        name: [part.strip() for part in each.split(separator)] if isinstance(each, str) else each
        for name, each in table.items()
    }


class FitSettings(RecordSettings):
    FILES = ("images", "output")
    OUTPUT_ENDINGS = (".safetensors",)

    epsilon: Real = Field(ge=0.01, le=1e4)
    delta: Real = Field(default=1e-5, ge=1e-12, le=0.1)
    output: str
    bounds: Annotated[dict[str, tuple[str, str]], BeforeValidator(lambda v: _parts(v, ":"))] = {}
    categories: Annotated[
        dict[str, tuple[str, ...]], BeforeValidator(lambda v: _parts(v, "|"))
    ] = {}
    free_domain: bool = False
    bins: Whole = Field(default=20, ge=1, le=256)
    network: Annotated[Literal["vae", "rbm"], Keyword] = "vae"
    clusters: Whole = Field(default=10, ge=1, le=200)
    label: str | None = None
    hidden: Whole = Field(default=32, ge=1, le=4_096)
    latent: Whole = Field(default=4, ge=1, le=1_024)
    epochs: Whole = Field(default=20, ge=1, le=1_000)
    sample_rate: Real = Field(default=0.05, ge=1e-4, le=1)
    lr: Real = Field(default=0.02, ge=1e-12, le=10)

    @model_validator(mode="before")
    @classmethod
    def _noise_is_not_predictable(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"seed": secrets.randbits(63)} | values

    def landmarks(self) -> list[str]:
        return [self.label or next(iter(self.categories), "")]


class SampleSettings(DataSettings):
    FILES = ("output",)

    rows: Whole | None = Field(default=None, ge=1, le=100_000_000)
    output: str | None = None

    def landmarks(self) -> list[str]:
        return []


class AuditSettings(RecordSettings):
    FILES = ("images", "members", "others", "reference", "generator")

    members: str
    others: str
    reference: str | None = None
    generator: str | None = None
    discriminator: str | None = None
    label: str | None = None
    allow_overlap: bool = False
    candidates: Whole = Field(default=10_000, ge=20, le=1_000_000)

    @model_validator(mode="after")
    def _one_white_box(self) -> Self:
        refuse(
            (self.generator and self.discriminator, "Give --generator or --discriminator, not both")
        )
        return self

    def landmarks(self) -> list[str]:
        return [self.label or ""]
