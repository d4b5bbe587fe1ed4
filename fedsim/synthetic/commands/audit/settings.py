"""The settings of `fedsim synth audit`."""

from typing import Self

from pydantic import model_validator

from fedsim.core.checked import Whole
from fedsim.core.settings import File, OptionalFile, OptionalPart, argument
from fedsim.jobs.settings import ADVERSARY, DATA, RecordSettings


class AuditSettings(RecordSettings):
    data: OptionalFile = argument("SYNTHETIC")
    """The synthetic table, or an experiment.toml."""
    members: File = DATA.option("FILE")
    """The real rows that the generator was fitted on."""
    others: File = DATA.option("FILE")
    """Real rows of the same kind that it never saw."""
    reference: OptionalFile = ADVERSARY.option("FILE", None)
    """Its own real rows. Default: a third of the others, from 300."""
    generator: OptionalFile = ADVERSARY.option("FILE", None)
    """It also has this generator of ours."""
    discriminator: OptionalPart = ADVERSARY.option("MODULE:NAME", None)
    """Or this function, which scores a DataFrame's rows."""
    label: str | None = DATA.option("COL", None)
    """Also train a classifier of this on the synthetic rows."""
    allow_overlap: bool = DATA.switch()
    """Equal rows in the two are different people."""
    candidates: Whole = ADVERSARY.option("N", 10_000, ge=20, le=1_000_000)
    """The most members and others to attack."""

    @model_validator(mode="after")
    def _one_white_box(self) -> Self:
        if self.generator and self.discriminator:
            raise ValueError("Give --generator or --discriminator, not both")
        return self

    def required_columns(self) -> list[str]:
        return [self.label or ""]
