"""Additive ElGamal with a shared key, on libsodium's Ed25519 group.

A number m is encrypted as (rG, mG + rK). Ciphertexts add up, and decryption gives mG, from which a
small m is found by search.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, reduce
from typing import TypeAlias

from nacl import bindings as sodium

from fedsim.aggregation import shamir
from fedsim.aggregation.protocol import AggregationError
from fedsim.aggregation.shamir import PRIME

Point: TypeAlias = bytes

POINT_BYTES = 32
PROOF_BYTES = 2 * shamir.SHARE_BYTES
IDENTITY: Point = (1).to_bytes(POINT_BYTES, "little")
SEARCH_BITS = 24
"""Decryption finds numbers smaller in size than 2 ** this."""

_BABY_STEPS = 2**13

add = sodium.crypto_core_ed25519_add


def times_base(scalar: int) -> Point:
    if scalar % PRIME == 0:  # libsodium refuses to return the identity.
        return IDENTITY
    return sodium.crypto_scalarmult_ed25519_base_noclamp(shamir.to_bytes(scalar % PRIME))


def times(scalar: int, point: Point) -> Point:
    if scalar % PRIME == 0 or point == IDENTITY:
        return IDENTITY
    return sodium.crypto_scalarmult_ed25519_noclamp(shamir.to_bytes(scalar % PRIME), point)


def combination(scalars: Iterable[int], points: Iterable[Point]) -> Point:
    return reduce(add, map(times, scalars, points), IDENTITY)


def read_points(body: bytes | memoryview) -> list[Point]:
    points = [bytes(body[at : at + POINT_BYTES]) for at in range(0, len(body), POINT_BYTES)]
    if len(body) % POINT_BYTES or not all(map(sodium.crypto_core_ed25519_is_valid_point, points)):
        raise AggregationError("malformed: a point is not in the group")
    return points


def encrypt(numbers: Sequence[int], key: Point) -> list[Point]:
    """The point rG of every number, followed by the point mG + rK of every number."""
    blinds = shamir.random_elements(len(numbers))
    seconds = (add(times_base(m), times(r, key)) for m, r in zip(numbers, blinds, strict=True))
    return [*map(times_base, blinds), *seconds]


def decrypt_partly(share: int, firsts: Sequence[Point]) -> tuple[list[Point], bytes]:
    """One authority's part, with a Chaum-Pedersen proof that it used its share on every point."""
    parts = [times(share, first) for first in firsts]
    statement = b"".join([times_base(share), *firsts, *parts])
    first = combination(_batch_weights(statement, len(firsts)), firsts)
    [nonce] = shamir.random_elements(1)
    challenge = _hash(statement, times_base(nonce), times(nonce, first))
    return parts, shamir.to_bytes(challenge) + shamir.to_bytes((nonce - challenge * share) % PRIME)


def verify_part(
    public: Point, firsts: Sequence[Point], parts: Sequence[Point], proof: bytes
) -> bool:
    challenge = shamir.from_bytes(proof[: shamir.SHARE_BYTES])
    response = shamir.from_bytes(proof[shamir.SHARE_BYTES :])
    statement = b"".join([public, *firsts, *parts])
    weights = _batch_weights(statement, len(firsts))
    batched = combination(weights, firsts), combination(weights, parts)
    on_base = add(times_base(response), times(challenge, public))
    return challenge == _hash(statement, on_base, combination((response, challenge), batched))


def _hash(*pieces: bytes) -> int:
    return shamir.from_bytes(hashlib.sha512(b"".join([b"fedsim proof", *pieces])).digest())


def _batch_weights(statement: bytes, count: int) -> list[int]:
    """Weights that the prover cannot choose, so that one proof covers all the points."""
    digest = hashlib.sha512(statement).digest()
    return [_hash(digest, at.to_bytes(8, "little")) for at in range(count)]


def decrypt(seconds: Sequence[Point], parts: Mapping[int, Sequence[Point]]) -> list[int]:
    """Combines a threshold of partial decryptions, each keyed by the x of its Shamir share."""
    weights = [-weight for weight in shamir.lagrange_weights(tuple(parts))]
    return [
        _logarithm(add(second, combination(weights, column)))
        for second, *column in zip(seconds, *parts.values(), strict=True)
    ]


@cache
def _baby_steps() -> dict[Point, int]:
    return {times_base(m): m for m in range(-_BABY_STEPS // 2, _BABY_STEPS // 2)}


def _logarithm(point: Point) -> int:
    """Baby steps and giant steps, outward from zero, so that small numbers are found at once."""
    table, forward, backward = _baby_steps(), times_base(_BABY_STEPS), times_base(-_BABY_STEPS)
    lowered = raised = point
    for offset in range(0, 2**SEARCH_BITS + _BABY_STEPS, _BABY_STEPS):
        if lowered in table:
            return table[lowered] + offset
        if raised in table:
            return table[raised] - offset
        lowered, raised = add(lowered, backward), add(raised, forward)
    raise AggregationError("A sum is out of range, so some client broke the protocol.")
