"""Everything that decides a result. It is checked here, once, for every way in."""

import math
import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fedsim.aggregation.settings import Dropout, Neighbours, Threshold
from fedsim.core.checked import Checked, Columns, Keyword, Real, Whole, commas, missing, optional
from fedsim.defences.specs import Defences, listed, with_defence_values
from fedsim.jobs.settings import DataSettings, References, Sides, Widths
from fedsim.models.names import MODELS

MIN_SCORED_ROUNDS = 4
_DEFAULT_WARMUP = 100
_DEFAULT_ALPHA = {"property": 0.7, "membership": 0.5}


_Round = Annotated[Whole | None, Field(ge=1)]


class TrainingSettings(DataSettings):
    """The data and the federation, whatever the attack."""

    FILES: ClassVar[tuple[str, ...]] = ("images", "checkpoint")

    label: str
    ignore: Columns = ()
    categorical: Columns = ()
    images: str | None = None
    image_size: Sides = Field(default=(), max_length=2)
    text: Columns = ()
    record: str | None = None
    vocabulary: Whole = Field(default=5_000, ge=1, le=1_000_000)
    max_tokens: Whole = Field(default=256, ge=1, le=100_000)
    group: str | None = None
    partition: str = "iid"
    clients: Whole = Field(default=10, ge=2, le=10_000)
    rounds: Whole = Field(default=450, ge=1, le=1_000_000)
    batch_size: Whole = Field(default=32, ge=1, le=65_536)
    local_steps: Whole = Field(default=1, ge=1, le=1_000)
    lr: Real = Field(default=0.1, ge=1e-12, le=1e12)
    model: str = "mlp"
    hidden: Widths = Field(default=(64, 32), max_length=16)
    strategy: str | None = None
    mod: Columns = ()
    defence: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    engine: Annotated[Literal["local", "flower"], Keyword] = "local"
    ray_address: str | None = optional(None)
    device: Annotated[Literal["cpu", "cuda"], Keyword] = "cpu"
    # These two do not decide the result, and so are no part of it.
    checkpoint: str | None = Field(default=None, exclude=True)
    checkpoint_every: Real = Field(default=60.0, ge=0, exclude=True)
    aggregation: Annotated[Literal["masked", "pairwise", "plain", "sketch"], Keyword] = "masked"
    clients_per_round: Whole | None = Field(default=None, ge=2)
    dropout: Dropout = 0.0
    threshold: Threshold = None
    neighbours: Neighbours = None
    compression: Real = Field(default=10.0, ge=1, le=1e6)
    top_k: Whole | None = Field(default=None, ge=1)
    auxiliary_rows: Whole = Field(default=4096, ge=32, le=1_000_000)
    placebo: bool = False

    @classmethod
    def normalised(cls, values: dict[str, Any]) -> dict[str, Any]:
        return with_defence_values(values)

    @model_validator(mode="before")
    @classmethod
    def _model_follows_the_data(cls, values: dict[str, Any]) -> dict[str, Any]:
        follows = {"record": "bag", "text": "text", "images": "cnn"}
        implied = next((model for given, model in follows.items() if values.get(given)), None)
        return values | {
            "model": values.get("model") or implied or cls.model_fields["model"].default
        }

    @model_validator(mode="before")
    @classmethod
    def _engine_follows_the_address(cls, values: dict[str, Any]) -> dict[str, Any]:
        return ({"engine": "flower"} if values.get("ray_address") else {}) | values

    @field_validator("ray_address")
    @classmethod
    def _host_and_port(cls, address: str | None) -> str | None:
        found = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", (address or "").strip())
        if address is not None and not (found and int(found[1]) < 2**16):
            raise ValueError("should be the HOST:PORT of the head node, such as 10.0.0.1:6379")
        return address and address.strip()

    @field_validator("model")
    @classmethod
    def _known_model(cls, model: str) -> str:
        if ":" not in model and model.strip().lower() not in MODELS:
            raise ValueError(f"should be {', '.join(MODELS)} or module:callable")
        return model if ":" in model else model.strip().lower()

    @field_validator("partition")
    @classmethod
    def _known_partition(cls, partition: str) -> str:
        kind, colon, argument = (part.strip() for part in partition.partition(":"))
        kind = kind.lower()
        if (kind == "iid" and not colon) or (kind == "by" and argument):
            return kind + colon + argument
        if kind == "dirichlet" and _is_positive(argument):
            return kind + colon + argument
        raise ValueError("should be iid, dirichlet:ALPHA with ALPHA above 0, or by:COLUMN")

    @model_validator(mode="after")
    def _inputs_fit(self) -> Self:
        if self.images and self.text:
            raise ValueError("A model reads --images or --text, not both. Drop one")
        if self.record and not self.text:
            raise ValueError("--record needs --text, naming the columns that make up an item")
        if self.model in MODELS and (self.model in ("text", "bag")) != bool(self.text):
            raise ValueError("The models text and bag read --text, and no other does. Match them")
        return self

    @model_validator(mode="after")
    def _federation_fits(self) -> Self:
        if self.cohort() > self.clients:
            raise ValueError(f"--clients-per-round cannot be above the {self.clients} --clients")
        if self.ray_address and self.engine != "flower":
            raise ValueError("--ray-address is for --engine flower. Drop one of them")
        defences = self.defences()
        if defences.vocabulary and not self.text:
            raise ValueError("The defence vocabulary needs --text. Drop it")
        mode = defences.dp and defences.dp.mode
        if (mode, self.aggregation) == ("distributed", "plain"):
            raise ValueError(
                "Distributed noise protects only a masked sum. Use --aggregation masked, or "
                "mode=central"
            )
        if (mode, self.aggregation) == ("central", "sketch"):
            raise ValueError(
                "Clipping does not bound what a sketch decodes to, so central noise would promise "
                "nothing. Use mode=distributed, or --aggregation masked"
            )
        return self

    def landmarks(self) -> list[str]:
        return list(dict.fromkeys([self.label, *commas(self.label)[:1]]))

    def cohort(self) -> int:
        return self.clients_per_round or self.clients

    def defences(self) -> Defences:
        return Defences.parse(self.defence)


class WatchSettings(TrainingSettings):
    """An adversary who scores what it sees."""

    property: str | None = None
    keep_property_column: bool = False
    background: Annotated[Literal["absent", "natural"], Keyword] = "absent"
    property_rate: Real = Field(default=1.0, gt=0, le=1)
    adversary: Annotated[Literal["participant", "server"], Keyword] = "participant"
    method: Columns = ()
    refresh: _Round = None
    warmup: Whole | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _something_to_score(self) -> Self:
        if self.rounds - self.unscored_rounds() < MIN_SCORED_ROUNDS:
            raise ValueError(
                f"{self.rounds} rounds with a warm-up of {self.unscored_rounds()} leave fewer than "
                f"{MIN_SCORED_ROUNDS} to score. Raise --rounds or lower --warmup"
            )
        if self.property is None and self.secret() == "property":
            raise ValueError(missing("property"))
        return self

    def secret(self) -> str:
        """What the adversary is after: "property" or "membership"."""
        return "property"

    def unscored_rounds(self) -> int:
        # The first rounds, whose errors are large, say most about membership.
        default = min(_DEFAULT_WARMUP, self.rounds // 4) * (self.secret() == "property")
        return default if self.warmup is None else self.warmup


class RunSettings(WatchSettings):
    FILES = ("images", "checkpoint", "save_model")
    OUTPUT, OUTPUT_ENDINGS = "save_model", (".safetensors",)

    attack: Annotated[Literal["property", "membership"], Keyword] = "property"
    active: bool = False
    alpha: Real | None = Field(default=None, gt=0, le=1)
    game: Annotated[Literal["strict", "paper"], Keyword] = "strict"
    candidates: Whole = Field(default=1_000, ge=20, le=100_000)
    # Optional, so that the runs which a sweep has stored keep their fingerprints.
    final_model: bool = optional(False)
    references: References = optional(8)
    save_model: str | None = optional(None)

    @field_validator("attack", mode="before")
    @classmethod
    def _points_the_way(cls, attack: Any) -> Any:
        if (name := str(attack).strip().lower()) in ("gan", "timing"):
            raise ValueError(f"is a command of its own, fedsim {name}")
        if ":" in name or callable(attack):
            raise ValueError("should be property or membership; your own attack goes in --method")
        return attack

    @model_validator(mode="after")
    def _attack_fits(self) -> Self:
        if self.active and self.adversary == "server":
            raise ValueError("Only a participant uploads updates. Drop --active or --adversary")
        if self.final_model and self.attack != "membership":
            raise ValueError("--final-model is attacked for membership. Add --attack membership")
        if self.attack == "membership" and self.game == "paper":
            raise ValueError("--game paper is a property game. Drop it")
        return self

    def secret(self) -> str:
        return self.attack

    def steering_weight(self) -> float:
        return self.alpha or _DEFAULT_ALPHA[self.attack]


class TimingSettings(WatchSettings):
    appears: _Round = None
    disappears: _Round = None
    joins: _Round = None

    @model_validator(mode="after")
    def _changes_fit(self) -> Self:
        if self.appears and self.joins:
            raise ValueError("Give --appears or --joins, not both")
        first = self.unscored_rounds() + 1
        for name in ("appears", "joins", "disappears"):
            if (number := getattr(self, name)) and not first < number <= self.rounds:
                raise ValueError(
                    f"--{name} cannot be {number}: rounds {first} to {self.rounds} are scored, and "
                    "it should come after the first of them"
                )
        if self.disappears and self.disappears <= (self.appears or self.joins or 0):
            raise ValueError("--disappears should come after --appears or --joins")
        return self


class GanSettings(TrainingSettings):
    target: str
    model: str = "cnn"
    clients: Whole = Field(default=2, ge=2, le=10_000)

    @model_validator(mode="after")
    def _draws_pictures(self) -> Self:
        if self.text:
            raise ValueError("The GAN draws pictures. Drop --text, and give --images")
        return self


class CalibrationSettings(Checked):
    epsilon: Real = Field(ge=1e-4, le=1e4)
    delta: Real = Field(ge=1e-15, lt=1)
    sensitivity: Real = Field(default=1.0, gt=0, le=1e100)
    steps: Whole = Field(default=1, ge=1, le=10_000_000)
    sample_rate: Real = Field(default=1.0, ge=1e-9, le=1)


def _is_positive(text: str) -> bool:
    try:
        return 0 < float(text) < math.inf
    except ValueError:
        return False
