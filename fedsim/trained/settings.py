"""The settings of the `model` commands."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fedsim.core.checked import Checked, Keyword, Real, Whole, commas, refuse
from fedsim.jobs.settings import RecordSettings, References, Widths

_Count = Annotated[Whole, Field(ge=1, le=10**12)]
_Method = Annotated[
    Literal["lira", "rmia", "shadow", "loss", "confidence", "entropy", "correctness", "label-only"],
    Keyword,
]


class Limits(Checked):
    budget: _Count | None = None
    rate: _Count | None = None
    hours: _Count | None = None

    @model_validator(mode="after")
    def _has_a_clock(self) -> Self:
        refuse((self.hours and not self.rate, "--hours limits nothing without a --rate. Give one"))
        return self


class ModelSettings(RecordSettings, Limits):
    """A classifier, given or trained here, and how the adversary reaches it."""

    FILES: ClassVar[tuple[str, ...]] = ("images", "model")

    label: str
    model: str | None = None
    learner: str | None = None
    hidden: Widths = Field(default=(128,), max_length=16)
    epochs: Whole = Field(default=50, ge=1, le=100_000)
    lr: Real = Field(default=1e-3, ge=1e-12, le=1e3)
    labels_only: bool = False
    placebo: bool = False

    @model_validator(mode="after")
    def _placebo_is_ours(self) -> Self:
        refuse((self.placebo and self.model, "--placebo trains its own model. Drop it, or --model"))
        return self

    def landmarks(self) -> list[str]:
        return [self.label]


class SplitSettings(ModelSettings):
    """Also which rows the model was trained on."""

    FILES: ClassVar[tuple[str, ...]] = ("images", "model", "members", "others")
    DATA_OPTIONAL = True

    member: str | None = None
    members: str | None = None
    others: str | None = None
    allow_overlap: bool = False
    candidates: Whole = Field(default=4_000, ge=20, le=1_000_000)

    @model_validator(mode="after")
    def _sides_are_known(self) -> Self:
        given = self.model or getattr(self, "predictions", None)
        refuse(
            (bool(self.members) != bool(self.others), "--members and --others go together"),
            (self.member and self.members, "Give --member, or --members and --others, not both"),
            (
                given and not (self.member or self.members),
                "Say what the model was trained on: --members FILE --others FILE, or --member COL",
            ),
        )
        return self


class MembershipSettings(SplitSettings):
    FILES = (*SplitSettings.FILES, "predictions")

    predictions: str | None = None
    references: References = 16
    method: Annotated[tuple[_Method, ...], BeforeValidator(commas)] = ()

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        both = self.predictions and (self.model or self.placebo)
        refuse((both, "--predictions take the place of a model. Drop --model and --placebo"))
        return self


class AttributeSettings(SplitSettings):
    secret: str


class InvertSettings(ModelSettings):
    detail: Whole = Field(default=24, ge=2, le=64)
    steps: Whole = Field(default=3, ge=0, le=100)

    @model_validator(mode="after")
    def _has_a_slope(self) -> Self:
        refuse((self.labels_only, "Inversion follows the probabilities. Drop --labels-only"))
        return self


class ExtractSettings(ModelSettings):
    queries: Whole = Field(default=5_000, ge=2, le=1_000_000)
    known_rows: Whole = Field(default=2_000, ge=2)
    method: Annotated[
        tuple[Annotated[Literal["equations", "copy"], Keyword], ...], BeforeValidator(commas)
    ] = ()


class MemorizeSettings(RecordSettings, Limits):
    FILES = ("images", "model", "reference", "others", "planted", "generated")

    text: str | None = None
    model: str | None = None
    fine_tune: bool = False
    reference: str | None = None
    generated: str | None = None
    others: str | None = None
    planted: str | None = None
    rows: Whole = Field(default=500, ge=10, le=1_000_000)
    width: Whole = Field(default=256, ge=8, le=4_096)
    epochs: Whole | None = Field(default=None, ge=1, le=100_000)
    lr: Real | None = Field(default=None, ge=1e-12, le=1e3)
    canaries: Whole = Field(default=4, ge=1, le=1_000)
    repeats: Annotated[
        tuple[Annotated[Whole, Field(ge=1, le=10_000)], ...], BeforeValidator(commas)
    ] = Field(default=(1, 8, 32), min_length=1, max_length=12)
    samples: Whole | None = Field(default=None, ge=10, le=100_000)
    length: Whole = Field(default=64, ge=8, le=2_048)
    match: Whole = Field(default=40, ge=8, le=2_000)
    alternatives: Whole = Field(default=200, ge=10, le=1_000_000)
    cluster_size: Whole = Field(default=5, ge=2, le=10)
    placebo: bool = False

    @property
    def about_text(self) -> bool:
        return bool(self.text) or (self.data or "").lower().endswith((".txt", ".txt.gz"))

    @property
    def trains(self) -> bool:
        return self.fine_tune or not (self.model or self.generated)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        textual = self.fine_tune or self.reference or self.planted
        refuse(
            (textual and not self.about_text, "Name the column of texts with --text"),
            (
                self.about_text and (self.generated or self.images),
                "Give --text or pictures, not both",
            ),
            (self.model and self.generated, "Give --model or --generated, not both"),
            (self.fine_tune and not self.model, "--fine-tune needs a --model to start from"),
            (self.planted and self.trains, "--planted is for a --model that is already trained"),
            (self.placebo and not self.trains, "--placebo needs a model that is trained here"),
            (self.others and self.trains, "--others is for a model that is already trained"),
        )
        return self

    def landmarks(self) -> list[str]:
        return [self.text or ("file" if self.images else "")]
