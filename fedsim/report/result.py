"""What the commands return. As JSON, these records are the stored format."""

import math
import platform
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, Final, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from fedsim.core.arrays import Bools, Floats
from fedsim.core.checked import optional
from fedsim.core.streams import Stream
from fedsim.evidence.intervals import Interval
from fedsim.evidence.judgement import AttackResult, Record, Verdict, joint_p_value, judge, verdict
from fedsim.evidence.roc import Roc

FORMAT: Final = 1
FINAL_MODEL: Final = "final model"
"""The mode of an attack on the last model of a run."""

_PACKAGES = (
    "fedsim",
    "flwr",
    "torch",
    "numpy",
    "scipy",
    "scikit-learn",
    "pandas",
    "cryptography",
    "dp-accounting",
    "pillow",
)


def current_versions() -> dict[str, str]:
    packages = {name: version(name) for name in _PACKAGES}
    return packages | {"python": platform.python_version()}


def finite(value: float) -> float | None:
    """JSON has no infinity, so an unbounded figure is null."""
    return float(value) if math.isfinite(value) else None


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


@dataclass(frozen=True)
class _Held:
    value: Any = field(default=None, compare=False)


class Holding(Result):
    """A result that, until it is stored, also holds something too large or too private for JSON."""

    _held: _Held = PrivateAttr(default=_Held())

    def holding(self, value: Any) -> Self:
        self._held = _Held(value)
        return self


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


class Privacy(Record):
    unit: str
    """What the ε protects: "participant" or "record"."""
    epsilon: float | None
    """The accountant's. None where it is unbounded."""
    delta: float
    lower_bound: float | None = None
    """What the attacks prove of it with 95% confidence; None where they do not test this unit."""
    detail: str


class Trained(Result):
    """A result that comes from federated training."""

    utility: Utility
    cost: Cost
    privacy: list[Privacy] = optional([])


class Spending(Record):
    """The pure ε of some releases together, and the state of the budget that paid for them."""

    epsilon: float
    releases: int
    budget_spent: float | None
    budget_total: float | None


class RowCounts(Record):
    total: int
    test: int
    auxiliary: int
    victim: int
    """Those that the game drew on."""
    other_clients: int


class Adversary(Record):
    role: str
    saw: str
    knew: str
    victim_examples: int
    observed_examples: int
    """Each round, the victim's examples were summed among this many."""


class Trials(Record):
    """The candidates, or the rounds after the warm-up whose sum held the victim's update."""

    warmup: int
    rounds: list[int]
    """Empty for candidates."""
    truth: list[bool] = Field(min_length=1)
    folds: list[int]
    """Empty where the trials were taken as independent."""
    scores: dict[str, list[float]] = Field(min_length=1)

    @model_validator(mode="after")
    def _one_score_per_trial(self) -> Self:
        if {len(self.rounds or self.truth), *map(len, self.scores.values())} != {len(self.truth)}:
            raise ValueError("rounds, truth and scores differ in length")
        return self


class Evaluation(Record):
    round: int
    accuracy: float
    loss: float


class FeatureMap(Record):
    """A t-SNE map of what one layer reads, in the model that one mode of attack left."""

    layer: str
    mode: str
    x: list[float]
    y: list[float]


class FeatureMaps(Record):
    has_property: list[bool]
    labels: list[int]
    maps: list[FeatureMap]

    @model_validator(mode="after")
    def _one_point_per_row(self) -> Self:
        lengths = {len(side) for each in self.maps for side in (each.x, each.y)}
        if not lengths | {len(self.labels)} <= {len(self.has_property)}:
            raise ValueError("the maps and their rows differ in length")
        return self


class Active(Record):
    """The active run beside a passive one with the same seed. AUCs are each run's best."""

    alpha: float
    auc: float
    passive_auc: float
    gain: float
    passive_accuracy: float
    accuracy_cost: float
    features: FeatureMaps | None = Field(repr=False)


class TokenRule(Record):
    """Calling a candidate a member once some round has shown all of its tokens."""

    recall: float
    recall_interval: Interval
    precision: float | None
    precision_interval: Interval | None
    baseline_precision: float


class RunResult(Trained, Judged):
    """The outcome of attacking one federated training run."""

    command: Literal["run"] = "run"
    rows: RowCounts = Field(repr=False)
    adversary: Adversary = Field(repr=False)
    trials: Trials = Field(repr=False)
    learning_curve: list[Evaluation] = Field(repr=False)
    unfit: dict[str, str] = optional({})
    """By method, why it gave no scores."""
    active: Active | None = optional()
    token_rule: TokenRule | None = optional()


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


def judged(scores: Mapping[str, Floats], truth: Bools, attack: str, seed: int) -> dict[str, Any]:
    rng = Stream.EVIDENCE.rng(seed)
    attacks = [
        judge(each, truth, attack=attack, method=method, mode="passive", rng=rng)
        for method, each in scores.items()
    ]
    return {
        "attacks": attacks,
        "p_value": (p_value := joint_p_value(attacks)),
        "verdict": verdict(p_value),
        "roc": {method: RocPoints.of(Roc.of(each, truth)) for method, each in scores.items()},
    }
