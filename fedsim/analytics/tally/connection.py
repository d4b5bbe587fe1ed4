"""A tally server, as its operator and its clients use it from Python."""

import time
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

import numpy as np

from fedsim.analytics.knn import Recommender
from fedsim.analytics.tally import messages
from fedsim.analytics.tally.client import Connection, NotYetError, TallyClient, http_client
from fedsim.analytics.tally.result import TallyResult
from fedsim.core.arrays import Ints
from fedsim.core.checked import validate
from fedsim.core.errors import InputError
from fedsim.report.result import current_versions

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5
_RECOMMENDATIONS = 10

_Value = TypeVar("_Value")


class Tally:
    """A connection to the tally at `url`, with the operator's token or a client's.

    A `round` of None is the latest. What the tally refuses raises `InputError` with its reason.
    """

    def __init__(self, url: str, token: str) -> None:
        self._http = http_client()
        self._connection = Connection(url, token, self._http)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.close()

    def invite(self, count: int) -> list[str]:
        """New clients' tokens. The tally keeps only their digests, so they are shown once."""
        asked = validate(messages.Invitation, {"count": count})
        return self._connection.ask("clients", asked, messages.Invited).tokens

    def open(self, items: Iterable[str], *, clients: int, **settings: Any) -> int:
        """Open a round and give its number. The settings are the flags of `fedsim tally open`."""
        values = {"items": _item_names(items), "clients": clients, **settings}
        spec = validate(messages.RoundSpec, values)
        return self._connection.ask("rounds", spec, messages.Opened).number

    def status(self, *, round: int | None = None) -> messages.Status:
        """How far a round has come, with warnings for its operator."""
        return self._connection.get(f"{_path(round)}/status", messages.Status)

    def cancel(self, *, round: int | None = None) -> int:
        """Abort a round that has not ended, and give its number."""
        return self._connection.ask(f"{_path(round)}/cancel", None, messages.Status).number

    def submit(
        self, items: Iterable[str], *, round: int | None = None, wait: float = 3600
    ) -> TallyResult:
        """Take part in a round with these items, and stay up to `wait` seconds for its end."""
        described = self._connection.get(_path(round), messages.Description)
        participant = TallyClient(self._connection, described, _item_names(items))

        def finish() -> messages.Published:
            while (turn := participant.step()).action == "answer":
                pass
            if turn.stage != messages.DONE:
                raise NotYetError(
                    f"Round {described.number} is still at the {turn.stage} stage. Raise --wait."
                )
            return self._published(described.number)

        return _result(_retry(finish, wait), participant.picks)

    def result(self, *, round: int | None = None, wait: float = 0) -> TallyResult:
        """A round's sum, waiting for it for up to `wait` seconds."""
        return _result(_retry(lambda: self._published(round), wait), None)

    def _published(self, number: int | None) -> messages.Published:
        return self._connection.get(f"{_path(number)}/result", messages.Published)


def _item_names(items: Iterable[str]) -> list[str]:
    if isinstance(items, str):
        raise InputError("Give the items as a list, not as one string.")
    return list(map(str, items))


def _path(number: int | None) -> str:
    return f"rounds/{'latest' if number is None else int(number)}"


def _retry(attempt: Callable[[], _Value], wait: float) -> _Value:
    give_up, pause = time.monotonic() + wait, _FIRST_PAUSE
    while True:
        try:
            return attempt()
        except NotYetError:
            if not time.monotonic() < give_up:
                raise
        time.sleep(pause)
        pause = min(1.2 * pause, _LONGEST_PAUSE)


def _result(published: messages.Published, picks: Ints | None) -> TallyResult:
    spec, left = published.spec, published.joined - published.survivors
    counts, similar, recommended, notes = published.total[: len(spec.items)], {}, [], []
    if left:
        notes.append(f"Clients who joined and then left: {left:,}. Their masks were taken out.")
    if published.neighbours:
        model = Recommender(*map(np.array, (counts, published.neighbours, published.similarities)))
        for item, name in enumerate(spec.items):
            similar[name] = [spec.items[at] for at in model.similar(item)]
        if picks is not None:
            recommended = [spec.items[at] for at in model.related(picks, _RECOMMENDATIONS)]
        if not published.exact_pairs:
            notes.append(
                "The pairs were added as a sketch, and only those that it proves are shown. They "
                "go exactly with --compression 1, if all clients are recent enough to send them."
            )
    return TallyResult(
        finding=f"Round {published.number} added up {published.survivors:,} masked uploads.",
        notes=notes,
        settings=spec.model_dump(mode="json", exclude={"items"}),
        versions=current_versions(),
        round=published.number,
        joined=published.joined,
        survivors=published.survivors,
        counts=dict(zip(spec.items, counts, strict=True)),
        total=published.total,
        similar=similar,
        recommendations=recommended,
    )
