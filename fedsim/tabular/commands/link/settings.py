"""The settings of `fedsim table link`."""

from typing import Literal, Self

from pydantic import model_validator

from fedsim.core.checked import Real, Whole, refuse
from fedsim.core.settings import Choice, Columns, OptionalFile, Panel, Several, argument
from fedsim.jobs.settings import ATTACK, DATA, DataSettings
from fedsim.tabular.commands.settings import HierarchySettings

_TRUTH = Panel("The truth")


class LinkSettings(DataSettings, HierarchySettings):
    DATA_OPTIONAL = True

    data: OptionalFile = argument("RELEASED")
    """The released table, or an experiment.toml."""
    known: OptionalFile = argument("KNOWN")
    """The adversary's table."""
    scores: OptionalFile = DATA.option("FILE", None)
    """Pairs scored elsewhere, in the columns left, right and score."""
    on: Columns = DATA.option("COLS", (), repeats="joined", max_length=200)
    """The columns to compare. Write A=B where their names differ."""
    id: Columns = DATA.option("COLS", (), max_length=2)
    """What names a row, in both tables or in each. Default: its position."""
    method: Choice[Literal["exact", "rules", "fellegi-sunter", "classifier"]] = ATTACK.option(
        "METHOD", "exact"
    )
    """exact, rules, fellegi-sunter or classifier."""
    rule: Several = ATTACK.option("RULE", (), repeats="listed")
    """Such as 'name>=0.9 & born'. Repeatable: any one suffices."""
    training: OptionalFile = ATTACK.option("FILE", None)
    """True pairs, left and right, for the classifier."""
    threshold: Real = ATTACK.option("X", 0.0)
    """A match must score above this."""
    one_to_one: bool = ATTACK.switch()
    """Choose the matches with the highest total, each row once."""
    blocking: Choice[Literal["none", "minhash"] | None] = ATTACK.option("none|minhash", None)
    """Default: minhash above a million pairs."""
    bands: Whole = ATTACK.option("N", 100, ge=1, le=1_000)
    """More bands find more pairs."""
    band_size: Whole = ATTACK.option("N", 3, ge=1, le=32)
    """Larger bands find fewer."""
    person: str | None = _TRUTH.option("COL", None)
    """A column of both tables that says who is who."""
    truth: OptionalFile = _TRUTH.option("FILE", None)
    """Or the true pairs, left and right."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        tabular = self.data or self.known or self.on or self.person or self.method != "exact"
        refuse(
            (self.scores and tabular, "--scores takes the place of the tables and --on. Drop one"),
            (
                not self.scores and not self.known,
                "Give two tables, RELEASED and KNOWN, or --scores",
            ),
            (not self.scores and not self.on, "Name the columns to compare with --on"),
            (self.rule and self.method != "rules", "--rule goes with --method rules"),
            (self.training and self.method != "classifier", "--training needs --method classifier"),
            (self.person and self.truth, "Give --person or --truth, not both"),
        )
        return self

    def required_columns(self) -> list[str]:
        return [*self.on[:1], *(name.partition("=")[0].strip() for name in self.on[:2])]
