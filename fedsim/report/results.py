"""What the commands return. As JSON, these records are the stored format."""

import platform
from importlib.metadata import version
from typing import Any, Final, Literal, Self

from pydantic import Field, model_validator

from fedsim.evidence.intervals import Interval
from fedsim.evidence.judgement import AttackResult, Record, Verdict
from fedsim.evidence.roc import Roc

FORMAT: Final = 1

_PACKAGES = ("fedsim", "flwr", "torch", "numpy", "scipy", "scikit-learn", "pandas", "cryptography")


def current_versions() -> dict[str, str]:
    return {name: version(name) for name in _PACKAGES} | {"python": platform.python_version()}


class RocPoints(Record):
    fpr: list[float]
    tpr: list[float]

    @classmethod
    def of(cls, roc: Roc) -> Self:
        fpr, tpr = roc.outline()
        return cls(fpr=fpr, tpr=tpr)

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if len(self.fpr) != len(self.tpr):
            raise ValueError("fpr and tpr differ in length")
        return self


class Result(Record):
    format: Literal[1] = FORMAT
    command: str
    finding: str
    notes: list[str]
    settings: dict[str, Any]
    versions: dict[str, str] = Field(repr=False)

    def to_json(self) -> str:
        return self.model_dump_json()

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class Judged(Result):
    """A result that rests on attacks."""

    verdict: Verdict
    p_value: float
    """Of the best attack, allowing for the number tried."""
    attacks: list[AttackResult] = Field(min_length=1)
    roc: dict[str, RocPoints] = Field(repr=False)
    """By method."""


class Utility(Record):
    accuracy: float
    majority_baseline: float
    loss: float


class Cost(Record):
    seconds: float
    bytes_per_client_round: float
    """All that the server received, keys and shares included, per update that it received."""
    parameters: int = Field(gt=0)
    clipped_values: int
    aborted_rounds: int


class RowCounts(Record):
    total: int
    test: int
    auxiliary: int
    victim: int
    """Those that the game drew on: half with the property, half without."""
    other_clients: int


class Adversary(Record):
    role: str
    saw: str
    knew: str
    victim_examples: int
    observed_examples: int
    """Each round, the victim's examples were summed among this many."""


class Trials(Record):
    """The scored rounds: those after the warm-up whose sum held the victim's update."""

    warmup: int
    rounds: list[int] = Field(min_length=1)
    truth: list[bool]
    folds: list[int]
    scores: dict[str, list[float]] = Field(min_length=1)

    @model_validator(mode="after")
    def _one_score_per_round(self) -> Self:
        if {len(self.truth), *map(len, self.scores.values())} != {len(self.rounds)}:
            raise ValueError("rounds, truth and scores differ in length")
        return self


class Evaluation(Record):
    round: int
    accuracy: float
    loss: float


class RunResult(Judged):
    """The outcome of attacking one federated training run."""

    command: Literal["run"] = "run"
    utility: Utility
    cost: Cost
    rows: RowCounts = Field(repr=False)
    adversary: Adversary = Field(repr=False)
    trials: Trials = Field(repr=False)
    learning_curve: list[Evaluation] = Field(repr=False)


class EvidenceResult(Judged):
    """The judgement of scores from an outside attack. The rates need a threshold."""

    command: Literal["evidence"] = "evidence"
    tpr: float | None = None
    tpr_interval: Interval | None = None
    fpr: float | None = None
    fpr_interval: Interval | None = None
    advantage: float | None = None
    balanced_accuracy: float | None = None


class CheckOutcome(Record):
    name: str
    passed: bool | None
    """None where the check does not apply."""
    detail: str


class CheckResult(Result):
    """What the conformance kit found in a protocol."""

    command: Literal["protocol check"] = "protocol check"
    passed: bool
    """True when some check passed and none failed."""
    checks: list[CheckOutcome]


class StageCost(Record):
    """Client time and bytes are means over the `clients` that were asked at this stage."""

    stage: str
    clients: int
    client_seconds: float
    server_seconds: float
    upload_bytes: float
    download_bytes: float


class BenchResult(Result):
    """What one round of a protocol cost."""

    command: Literal["protocol bench"] = "protocol bench"
    stages: list[StageCost]
    seconds: float
    """Of all clients and the server together."""
    survivors: int
    largest_error: float
