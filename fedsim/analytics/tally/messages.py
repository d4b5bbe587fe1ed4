"""What the tally and its clients tell each other, apart from the protocol's own bytes."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from fedsim.aggregation.double_masking import DoubleMasking
from fedsim.aggregation.protocol import Setup
from fedsim.analytics.coviews import CoviewCode
from fedsim.core.arrays import Floats, Ints
from fedsim.core.checked import Checked, Real, Whole
from fedsim.core.errors import InputError, suggestion
from fedsim.core.settings import OPTIONS, Choice, Group

MAX_CLIENTS = 10_000
DONE, ABORTED = "done", "aborted"

_MAX_STORED_BYTES = 2**33
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class Invitation(Checked):
    count: Whole = Field(ge=1, le=MAX_CLIENTS)


class RoundSpec(Group):
    """What the operator asks for. Each client picks some of the `items`."""

    items: tuple[_Name, ...] = Field(min_length=2, max_length=4_000)
    kind: Choice[Literal["coviews", "counts"]] = OPTIONS.option("", "coviews")
    """coviews, for recommendations, or counts."""
    clients: Whole = OPTIONS.option("", ge=2, le=MAX_CLIENTS)
    """Start as soon as this many have joined."""
    min_cohort: Whole = OPTIONS.option("", 5, ge=2)
    """Publish no sum of fewer clients."""
    stage_seconds: Real = OPTIONS.option("", 300.0, ge=0.1, le=30 * 86_400)
    """How long each of the 4 stages waits."""
    dropout: Real = OPTIONS.option("", 0.2, ge=0, le=0.3)
    """The share of a large cohort that may leave."""
    max_picks: Whole = OPTIONS.option("", 200, ge=1, le=300)
    """The most items that one client may pick."""
    compression: Real = OPTIONS.option("", 4.0, ge=1, le=1e6)
    """Pairs of items over the sketch's size."""
    neighbours: Whole = OPTIONS.option("", 50, ge=1, le=200)
    """Similar items published for each item."""
    seed: Whole = OPTIONS.option("", 0, ge=0, lt=2**53)
    """For the public hashes and the graph. Never for keys."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.items)) < len(self.items):
            twice = next(name for at, name in enumerate(self.items) if name in self.items[:at])
            raise ValueError(f'The item "{twice}" is listed twice. Give each once')
        if self.min_cohort > self.clients:
            raise ValueError(
                f"{self.clients} clients cannot make a minimum cohort of {self.min_cohort}. Lower "
                "--min-cohort"
            )
        if 4 * self.size * self.clients > _MAX_STORED_BYTES:
            raise ValueError("The uploads would pass 8 GB. Raise --compression, or lower --clients")
        return self

    @property
    def code(self) -> CoviewCode | None:
        if self.kind == "counts":
            return None
        return CoviewCode.compressed(len(self.items), self.compression, self.seed)

    @property
    def size(self) -> int:
        return code.size if (code := self.code) else len(self.items)

    @property
    def limit(self) -> int:
        """No value of an honest client's vector is larger."""
        return max(1, self.max_picks * (self.max_picks - 1) // 2) if self.code else 1

    def numbers(self, picks: Iterable[str]) -> Ints:
        """The sorted numbers of the picked items. Case matters only if two items differ by it."""
        places = {name.casefold(): at for at, name in enumerate(self.items)}
        places |= {name: at for at, name in enumerate(self.items)}
        found = set()
        for pick in (str(pick).strip() for pick in picks):
            if (at := places.get(pick, places.get(pick.casefold()))) is None:
                raise InputError(f'This round has no item "{pick}". {suggestion(pick, self.items)}')
            found.add(at)
        if len(found) > self.max_picks:
            raise InputError(f"This round takes at most {self.max_picks} items each. Pick fewer.")
        return np.array(sorted(found), np.int64)

    def vector(self, numbers: Ints) -> Floats:
        if code := self.code:
            return code.encode(numbers)
        return np.bincount(numbers, minlength=self.size).astype(float)


class _Sent(BaseModel):
    """A message that the server sends."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class Invited(_Sent):
    tokens: list[str]


class Opened(_Sent):
    number: int


class Terms(_Sent):
    """The parameters of the masking. They are fixed once the cohort is known."""

    clients: int
    neighbours: int
    threshold: int
    step: float


class Description(_Sent):
    number: int
    stage: str
    spec: RoundSpec
    size: int
    hashes: list[list[str]]
    """For each row of the sketch, the three factors of its hash, which a browser cannot derive."""


class Turn(_Sent):
    """What one client should do now."""

    client: int
    stage: str
    action: Literal["answer", "wait", "none"]
    joined: bool
    counted: bool
    """Whether its upload has been stored."""
    request: bytes = b""
    terms: Terms | None = None
    reason: str = ""


class Published(_Sent):
    number: int
    spec: RoundSpec
    joined: int
    survivors: int
    total: list[int]
    neighbours: list[list[int]]
    """For each item, the most similar ones. Empty for a round of counts."""
    similarities: list[list[float]]


def protocol_for(spec: RoundSpec, terms: Terms | None) -> DoubleMasking:
    """The round's protocol. Without `terms`, it serves only for the advertise stage."""
    if terms is None:
        return DoubleMasking(Setup(size=spec.size, clients=2, limit=spec.limit))
    setup = Setup(
        size=spec.size,
        clients=terms.clients,
        limit=spec.limit,
        neighbours=terms.neighbours,
        threshold=terms.threshold,
        seed=spec.seed,
    )
    return DoubleMasking(setup)
