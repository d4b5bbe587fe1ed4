"""Checks that uploads look random to the server. They find leaks, and cannot rule them out."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import numpy as np
from scipy import stats

from fedsim.aggregation.cohort import Cohort
from fedsim.aggregation.kit.scenarios import Failure, NotApplicable, Scenario, transcript
from fedsim.aggregation.protocol import UPLOAD, AggregationError, Factory

_PAYLOAD_BYTES = 8_192
_SESSIONS = 1_200  # A 16-bit seed repeats among this many in all but 1 of 50,000 checks.
_SEED = bytes(range(1, 33))


class _Uploaded(BaseException):
    """Ends a round once its uploads are known."""


def _zeros(size: int) -> Scenario:
    return Scenario(np.zeros((2, size)), (1, 1))


def _payloads(cohort: Cohort) -> list[bytes]:
    """The masked part of each client's upload in one round, without any framing."""
    uploads: list[bytes] = []

    def tap(stage: str, requests: Mapping[int, bytes]) -> Iterable[tuple[int, bytes]]:
        replies = list(cohort.exchange(stage, requests))
        if stage == UPLOAD:
            uploads.extend(reply for _, reply in replies)
            raise _Uploaded
        return replies

    with suppress(_Uploaded):
        cohort.aggregate(1, tap)
    if not uploads:
        raise AggregationError(f'No client answered in a stage named "{UPLOAD}"')
    return [getattr(cohort.server, "payload", bytes)(upload) for upload in uploads]


def _long_zeros_scenario(factory: Factory) -> Scenario:
    """A scenario of all zeros whose uploads are so long that a header does not affect a test."""
    for size in (2**power for power in range(7, 17, 2)):
        if len(_payloads(_zeros(size).cohort(factory))[0]) >= _PAYLOAD_BYTES:
            return _zeros(size)
    raise NotApplicable("Its uploads are too short to test.")


def uniform_uploads(factory: Factory) -> str:
    scenario = _long_zeros_scenario(factory)
    for client, payload in enumerate(_payloads(scenario.cohort(factory))):
        counts = np.bincount(np.frombuffer(payload, np.uint8), minlength=256)
        if stats.chisquare(counts).pvalue < 1e-12:
            common = f"{counts.max() / len(payload):.0%} are {counts.argmax()}"
            common += " (if that is framing, offer `payload`)"
            raise Failure(
                scenario, f"Of the bytes that client {client} uploads for all zeros, {common}"
            )
    return f"The {len(payload):,} bytes uploaded for a vector of zeros pass a chi-squared test."


def hidden_weights(factory: Factory) -> str:
    def uploads(weight: int) -> Iterator[bytes]:
        for _ in range(8):
            cohort = Scenario(np.zeros((2, 1)), (weight, 1)).cohort(factory)
            yield transcript(cohort)[UPLOAD][0]

    columns = (zip(*uploads(weight), strict=False) for weight in (77, 99))
    for at, (some, others) in enumerate(zip(*columns, strict=False)):
        if len(set(some)) == len(set(others)) == 1 and some != others:
            told = f"Byte {at} of an upload is always {some[0]} at weight 77 and {others[0]} at 99"
            raise Failure(Scenario(np.zeros((2, 1)), (77, 1)), told)
    return "No byte of an upload follows the weight."


def fresh_masks(factory: Factory) -> str:
    scenario = _long_zeros_scenario(factory)
    cohort = scenario.cohort(factory)
    payload = getattr(cohort.server, "payload", bytes)
    uploads = [payload(transcript(cohort, number)[UPLOAD][0]) for number in (1, 2)]
    # At any offset, which also finds a keystream that is merely shifted.
    first, second = ([upload[at : at + 8] for at in range(len(upload) - 7)] for upload in uploads)
    if (repeated := np.mean(list(map(set(first).__contains__, second)))) > 0.05:
        raise Failure(scenario, f"{repeated:.0%} of an upload in round 2 repeats that of round 1")
    return "The same values gave unrelated uploads in two rounds."


def strong_seeds(factory: Factory) -> str:
    scenario, found = _zeros(4), ""
    if expand := getattr(factory(scenario.setup), "expand", None):
        changes = {"swapping its first two 4-byte words": _SEED[4:8] + _SEED[:4] + _SEED[8:]}
        changes |= {f"changing byte {at}": _SEED[:at] + b"\0" + _SEED[at + 1 :] for at in range(32)}
        for change, seed in changes.items():
            if expand(seed, 64) == expand(_SEED, 64):
                raise Failure(scenario, f"A 32-byte seed gives the same mask after {change}")
        found = "Its `expand` uses every byte of a seed. "
    seen: dict[bytes, int] = {}
    for session in range(1, _SESSIONS + 1):
        earlier = seen.setdefault(_payloads(scenario.cohort(factory))[0], session)
        if earlier != session:
            raise Failure(
                scenario, f"Separate sessions {earlier} and {session} drew the same masks"
            )
    return f"{found}No upload repeated in {_SESSIONS:,} sessions, as one would with 16-bit seeds."
