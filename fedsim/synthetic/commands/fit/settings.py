"""The settings of `fedsim synth fit`."""

import secrets
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, model_validator

from fedsim.core.checked import Real, Whole, assignments
from fedsim.core.settings import Assignments, Choice, File, Panel
from fedsim.jobs.settings import DATA, PRIVACY, WEIGHTS, RecordSettings


def _parts(value: Any, separator: str) -> Any:
    table = assignments(value)
    if not isinstance(table, dict):
        return table
    return {
        name: [part.strip() for part in each.split(separator)] if isinstance(each, str) else each
        for name, each in table.items()
    }


_GENERATOR = Panel("The generator")


class FitSettings(RecordSettings):
    epsilon: Real = PRIVACY.option("E", ge=0.01, le=1e4)
    """The budget for everything."""
    delta: Real = PRIVACY.option("D", 1e-5, ge=1e-12, le=0.1)
    """The chance that it fails."""
    output: Annotated[File, WEIGHTS] = _GENERATOR.option("FILE")
    """Where to save it, as .safetensors."""
    bounds: Annotated[Assignments[tuple[str, str]], BeforeValidator(lambda v: _parts(v, ":"))] = (
        DATA.option("COL=LOW:HIGH", {}, repeats="listed")
    )
    """Public limits, or pixels=0:255. Repeatable."""
    categories: Annotated[
        Assignments[tuple[str, ...]], BeforeValidator(lambda v: _parts(v, "|"))
    ] = DATA.option("COL=A|B", {}, repeats="listed")
    """Public values. Repeatable. The budget pays for the rest."""
    free_domain: bool = DATA.switch()
    """Read the rest off the data instead, outside the ε."""
    bins: Whole = DATA.option("N", 20, ge=1, le=256)
    """For each column of numbers."""
    network: Choice[Literal["vae", "rbm"]] = _GENERATOR.option("vae|rbm", "vae")
    """One is trained for each cluster."""
    clusters: Whole = _GENERATOR.option("N", 10, ge=1, le=200)
    """1 for no clustering."""
    label: str | None = _GENERATOR.option("COL", None)
    """Instead, make one cluster for each class in this column."""
    hidden: Whole = _GENERATOR.option("N", 32, ge=1, le=4_096)
    """Hidden units."""
    latent: Whole = _GENERATOR.option("N", 4, ge=1, le=1_024)
    """The VAE's latent dimensions."""
    epochs: Whole = _GENERATOR.option("N", 20, ge=1, le=1_000)
    """Of DP-SGD."""
    sample_rate: Real = _GENERATOR.option("Q", 0.05, ge=1e-4, le=1)
    """The chance that a step takes a row."""
    lr: Real = _GENERATOR.option("X", 0.02, ge=1e-12, le=10)
    """Adam's learning rate."""
    seed: Whole = PRIVACY.option("N", 0, ge=0, lt=2**63)
    """Repeats the noise, so keep it secret. Default: random."""

    @model_validator(mode="before")
    @classmethod
    def _noise_is_not_predictable(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"seed": secrets.randbits(63)} | values

    def required_columns(self) -> list[str]:
        return [self.label or next(iter(self.categories), "")]

    def releases_privately(self) -> bool:
        return True
