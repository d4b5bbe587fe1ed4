"""The settings of the `table` commands."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fedsim.core.checked import (
    Checked,
    Columns,
    Keyword,
    Real,
    Several,
    Whole,
    assignments,
    commas,
    refuse,
)
from fedsim.jobs.settings import DataSettings

_CLASSES = {"1": "I", "2": "II", "3": "III", "4": "IV"}
_HIERARCHIES = ("hierarchy", "hierarchies")


def _listed_assignments(value: Any) -> Any:
    return assignments(commas(value))


def _prior(value: Any) -> Any:
    keyword = value.strip().lower() if isinstance(value, str) else None
    if keyword is not None and "=" not in keyword and keyword not in ("table", "uniform"):
        raise ValueError("should be table, uniform, or counts such as flu=300,cold=100")
    return keyword if keyword in ("table", "uniform") else _listed_assignments(value)


def _adversary_class(value: Any) -> Any:
    name = str(value).strip().upper()
    return None if value is None else _CLASSES.get(name, name)


_Share = Annotated[Real, Field(ge=0, le=1)]
_Chance = Annotated[Real, Field(gt=0, lt=1)]
_Person = Annotated[dict[str, str], BeforeValidator(_listed_assignments)]
_Prior = Annotated[
    dict[str, Annotated[Real, Field(ge=1e-12, le=1e15)]] | Literal["table", "uniform"],
    BeforeValidator(_prior),
]


class Hierarchies(Checked):
    hierarchy: Annotated[dict[str, str], BeforeValidator(assignments)] = {}
    hierarchies: str | None = None


class Beliefs(Checked):
    """The adversary of ε-privacy."""

    adversary: Annotated[
        Literal["I", "II", "III", "IV"] | None, BeforeValidator(_adversary_class)
    ] = None
    prior: _Prior = "table"
    stubbornness: Real | None = Field(default=None, ge=1, le=1e15)
    known_rows: Whole = Field(default=0, ge=0, le=10**9)

    @model_validator(mode="after")
    def _possible(self) -> Self:
        finite = self.stubbornness is not None or isinstance(self.prior, dict)
        refuse(
            (
                self.adversary == "IV",
                "No release is ε-private against class IV, whose prior may be any and never "
                "moves. Choose class I, II or III, or use differential privacy",
            ),
            (
                self.adversary in ("I", "II") and not finite,
                f"Class {self.adversary} needs a --stubbornness, the rows that its prior is worth",
            ),
            (
                self.adversary == "III" and self.stubbornness,
                "Class III is infinitely stubborn. Drop --stubbornness, or choose class I",
            ),
        )
        return self


class ClassSettings(DataSettings):
    FILES: ClassVar[tuple[str, ...]] = ()

    qi: Columns = Field(min_length=1)
    sensitive: str | None = None
    order: Columns = ()
    distance: Annotated[Literal["equal", "ordered"] | None, Keyword] = None
    categorical: Columns = ()

    def landmarks(self) -> list[str]:
        return list(self.qi[:2])


class RiskSettings(ClassSettings):
    count: str | None = None


class EpsilonSettings(RiskSettings, Beliefs):
    sensitive: str
    target: _Person = {}


class AnonymizeSettings(ClassSettings, Hierarchies, Beliefs):
    FILES = (*_HIERARCHIES, "output")

    method: Annotated[Literal["optimal", "mondrian", "cluster", "microaggregate"], Keyword] = (
        "optimal"
    )
    k: Whole | None = Field(default=None, ge=1)
    l: Real | None = Field(default=None, ge=1, le=1e9)  # noqa: E741
    diversity: Annotated[Literal["distinct", "entropy", "recursive"], Keyword] = "distinct"
    c: Real | None = Field(default=None, gt=0)
    t: _Share | None = None
    epsilon: Real | None = Field(default=None, ge=1)
    max_suppression: Real = Field(default=0.0, ge=0, lt=1)
    drop: Columns = ()
    output: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        protective = (self.l, self.t, self.epsilon) != (None, None, None)
        believing = self.adversary or self.stubbornness or self.known_rows or self.prior != "table"
        refuse(
            (not protective and not self.k, "Give what to meet: --k, --l, --t or --epsilon"),
            (protective and not self.sensitive, "--l, --t and --epsilon need a --sensitive column"),
            (self.diversity != "distinct" and not self.l, "--diversity needs an --l"),
            (
                (self.diversity == "recursive") != bool(self.c),
                "--c goes with --diversity recursive",
            ),
            (self.diversity != "entropy" and (self.l or 0) % 1, "--l should be a whole number"),
            (believing and not self.epsilon, "An adversary's prior matters only with --epsilon"),
        )
        return self


class TradeoffSettings(ClassSettings, Hierarchies):
    FILES = _HIERARCHIES

    sensitive: str
    epsilon: Real = Field(default=2.5, ge=1)
    stubbornness: Annotated[
        tuple[Annotated[Real, Field(ge=1, le=1e15)], ...], BeforeValidator(commas)
    ] = Field(default=(10, 100, 1_000, 10_000, 100_000, 1_000_000), min_length=1, max_length=24)
    known_rows: Whole = Field(default=0, ge=0, le=10**9)
    c: Real = Field(default=4, gt=0)
    l: Whole = Field(default=2, ge=1, le=10**9)  # noqa: E741
    t: _Share = 0.2
    max_suppression: Real = Field(default=0.0, ge=0, lt=1)


class IdentifierSettings(DataSettings):
    FILES = ()

    columns: Columns = ()
    max_size: Whole = Field(default=3, ge=1, le=12)

    def landmarks(self) -> list[str]:
        return list(self.columns[:2]) or [""]


class LinkSettings(DataSettings, Hierarchies):
    FILES = (*_HIERARCHIES, "known", "scores", "truth", "training")
    DATA_OPTIONAL = True

    known: str | None = None
    scores: str | None = None
    on: Columns = Field(default=(), max_length=200)
    id: Columns = Field(default=(), max_length=2)
    method: Annotated[Literal["exact", "rules", "fellegi-sunter", "classifier"], Keyword] = "exact"
    rule: Several = ()
    training: str | None = None
    threshold: Real = 0.0
    one_to_one: bool = False
    blocking: Annotated[Literal["none", "minhash"] | None, Keyword] = None
    bands: Whole = Field(default=100, ge=1, le=1_000)
    band_size: Whole = Field(default=3, ge=1, le=32)
    person: str | None = None
    truth: str | None = None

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

    def landmarks(self) -> list[str]:
        return [*self.on[:1], *(name.partition("=")[0].strip() for name in self.on[:2])]


class ComposeSettings(DataSettings, Hierarchies):
    FILES = (*_HIERARCHIES, "others", "known")

    others: Several = Field(default=(), max_length=50)
    on: Columns = Field(min_length=1)
    sensitive: str
    known: str | None = None
    id: str | None = None
    target: _Person = {}
    rule_out: Columns = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        refuse(
            (self.known and self.target, "Give --known or --target, not both"),
            (self.id and not self.known, "--id names a column of --known. Give that table"),
        )
        return self

    def landmarks(self) -> list[str]:
        return [self.sensitive]


class BoundsSettings(DataSettings):
    FILES = ()

    count: str | None = None
    low: Whole = Field(default=0, ge=0, le=10**12)
    high: Whole | None = Field(default=None, ge=0, le=10**12)
    fact: Several = ()
    total: Several = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        refuse((self.high is not None and self.high < self.low, "--high is below --low"))
        return self

    def landmarks(self) -> list[str]:
        return [self.count or ""]


class UnperturbSettings(DataSettings):
    FILES = ("known", "truth", "output")

    known: str
    id: str = "id"
    columns: Columns = ()
    mixed: bool = False
    truth: str | None = None
    output: str | None = None

    def landmarks(self) -> list[str]:
        return [self.id]


class DeanonymizeSettings(DataSettings):
    FILES = ("auxiliary",)

    user: str | None = None
    item: str | None = None
    rating: str | None = None
    time: str | None = None
    auxiliary: str | None = None
    known: Whole = Field(default=8, ge=1, le=1_000)
    days: Real = Field(default=14.0, ge=0, le=1e6)
    undated: bool = False
    rating_error: Real = Field(default=0.0, ge=0, le=1e9)
    wrong: Real = Field(default=0.0, ge=0, lt=1)
    targets: Whole = Field(default=1_000, ge=10, le=1_000_000)
    epsilon: _Chance = 0.1
    delta: _Chance = 0.1
    placebo: bool = False

    def landmarks(self) -> list[str]:
        return [self.user or self.item or ""]


class GraphSettings(DataSettings):
    FILES = ("known",)

    columns: Columns = ()
    known: str | None = None
    complete: Columns = ()
    rewire: _Share = 0.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        refuse(
            (len(self.columns) not in (0, 2), "--columns takes two names, such as from,to"),
            (
                self.complete and not self.known,
                "--complete names people in --known. Give that file",
            ),
        )
        return self

    def landmarks(self) -> list[str]:
        return [""]


class ReconstructSettings(DataSettings):
    FILES = ("log", "truth", "population")
    DATA_OPTIONAL = True

    secret: str | None = None
    known: Columns = ()
    queries: Whole | None = Field(default=None, ge=1)
    defence: Several = Field(default=(), max_length=8)
    query_epsilon: Real | None = Field(default=None, ge=1e-9, le=1e6)
    rows: Whole | None = Field(default=None, ge=2)
    population: str | None = None
    repeats: Whole = Field(default=5, ge=0, le=1_000)
    log: str | None = None
    truth: str | None = None
    method: Annotated[
        tuple[Annotated[Literal["posterior", "least-squares", "lp"], Keyword], ...],
        BeforeValidator(commas),
    ] = ()
    placebo: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        simulated = self.data or self.secret or self.known or self.defence or self.population
        refuse(
            (self.log and (simulated or self.placebo), "--log replaces the table and its settings"),
            (not self.log and self.truth, "--truth goes with --log"),
            (
                not self.log and not (self.secret and self.known),
                "Give --secret and --known, or --log",
            ),
        )
        return self

    def landmarks(self) -> list[str]:
        return list(self.known[:2])


class TraceSettings(DataSettings):
    FILES = ("means", "targets")

    group_size: Whole = Field(default=100, ge=1)
    columns: Columns = ()
    ignore: Columns = ()
    queries: Whole | None = Field(default=None, ge=1, le=5_000)
    defence: Several = Field(default=(), max_length=8)
    fpr: _Chance = 0.001
    trials: Whole = Field(default=2_000, ge=20, le=10_000)
    candidates: Whole = Field(default=10_000, ge=1, le=10**12)
    means: str | None = None
    targets: str | None = None
    placebo: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        simulated = self.queries or self.placebo or len(self.defence) > 1
        refuse(
            (bool(self.means) != bool(self.targets), "--means and --targets go together"),
            (
                self.means and simulated,
                "With --means, drop --queries, --placebo and all but one --defence",
            ),
        )
        return self

    def landmarks(self) -> list[str]:
        return list(self.columns[:2]) or [""]
