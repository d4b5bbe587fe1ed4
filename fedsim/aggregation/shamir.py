"""Shamir's secret sharing, over the integers modulo the order of the Ed25519 group."""

import secrets
from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import prod

PRIME = 2**252 + 27742317777372353535851937790883648493
SHARE_BYTES = 32


def to_bytes(element: int) -> bytes:
    return element.to_bytes(SHARE_BYTES, "little")


def from_bytes(data: bytes | memoryview) -> int:
    return int.from_bytes(data, "little") % PRIME


def random_elements(count: int) -> list[int]:
    # One call to the system for all. With twice the bytes, the modulo bias is negligible.
    width, drawn = 2 * SHARE_BYTES, secrets.token_bytes(2 * SHARE_BYTES * count)
    return [from_bytes(drawn[at : at + width]) for at in range(0, len(drawn), width)]


def evaluate(coefficients: Sequence[int], x: int) -> int:
    value = 0
    for coefficient in reversed(coefficients):
        value = value * x + coefficient
    return value % PRIME


def split(secret: int, holders: int, threshold: int) -> list[int]:
    """The shares at x = 1, 2, …. Any `threshold` give the secret; fewer say nothing about it."""
    coefficients = [secret, *random_elements(threshold - 1)]
    return [evaluate(coefficients, x) for x in range(1, holders + 1)]


def combine(shares: Mapping[int, int]) -> int:
    """The secret, from shares by their x."""
    weights = lagrange_weights(tuple(shares))
    return sum(weight * y for weight, y in zip(weights, shares.values(), strict=True)) % PRIME


@lru_cache(maxsize=256)  # Without dropouts every secret is rebuilt from the same places.
def lagrange_weights(xs: tuple[int, ...]) -> list[int]:
    """The Lagrange coefficients that interpolate the value at 0 from the shares at `xs`."""
    return [
        prod(xs) // x * pow(prod(other - x for other in xs if other != x), -1, PRIME) % PRIME
        for x in xs
    ]
