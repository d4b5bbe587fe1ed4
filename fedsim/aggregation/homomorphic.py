"""Aggregation under additive ElGamal, for counts and small vectors.

The first three clients are also the authorities. Each deals Shamir shares of a key of its own, the
joint key is their sum, and any two can decrypt the total. No one ever holds the joint secret.
"""

import secrets
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from fedsim.aggregation import elgamal, shamir, wire
from fedsim.aggregation.elgamal import POINT_BYTES, PROOF_BYTES, Point
from fedsim.aggregation.fixed_point import FixedPoint
from fedsim.aggregation.graph import Plan
from fedsim.aggregation.keys import (
    ADVERTISE,
    KEY_BYTES,
    TAG_BYTES,
    KeyPair,
    collect_adverts,
    decrypt,
    encrypt,
)
from fedsim.aggregation.protocol import (
    UPLOAD,
    Aggregate,
    AggregationError,
    ClientState,
    Contribute,
    Exchange,
    Setup,
)
from fedsim.core.errors import InputError

DEAL, DECRYPT = "deal", "decrypt"
MAX_SIZE = 20_000

_AUTHORITIES = Plan(neighbours=2, threshold=2)
_SEALED_BYTES = shamir.SHARE_BYTES + TAG_BYTES
_COMMITMENT_BYTES = _AUTHORITIES.threshold * POINT_BYTES


class Homomorphic:
    def __init__(self, setup: Setup) -> None:
        if setup.size > MAX_SIZE:
            raise InputError(
                "Homomorphic aggregation is meant for counts and small vectors, up to "
                f"{MAX_SIZE:,} values, not {setup.size:,}. Use masked aggregation."
            )
        self._setup = setup
        self._encoding = FixedPoint.finest(setup, sum_bits=elgamal.SEARCH_BITS)
        self._half_bytes = self._encoding.words * POINT_BYTES
        self.step = self._encoding.step

    def respond(
        self, stage: str, request: bytes, state: ClientState, contribute: Contribute
    ) -> bytes:
        handlers = {
            ADVERTISE: _advertise,
            DEAL: _deal,
            UPLOAD: self._upload,
            DECRYPT: self._decrypt,
        }
        return wire.answer(handlers, stage, request, state, contribute)

    def _upload(self, turn: wire.ClientTurn) -> bytes:
        [key] = elgamal.read_points(wire.exactly(POINT_BYTES, turn.body))
        numbers = self._encoding.encode(turn.contribute()).view(np.int32).tolist()
        return b"".join(elgamal.encrypt(numbers, key))

    def _decrypt(self, turn: wire.ClientTurn) -> bytes:
        channels = wire.unpack(wire.recall(turn, "channels"), KEY_BYTES)
        sealed = wire.unpack(turn.body[self._half_bytes :], _SEALED_BYTES)
        _AUTHORITIES.check_remaining(sealed.keys(), channels.keys(), turn.client)
        share = 0
        for dealer, box in sealed.items():
            if (opened := decrypt(channels[dealer], dealer, box)) is None:
                raise AggregationError(f"corrupt: the share from client {dealer} does not decrypt")
            share += shamir.from_bytes(opened)
        firsts = elgamal.read_points(turn.body[: self._half_bytes])
        parts, proof = elgamal.decrypt_partly(share, firsts)
        return b"".join([*parts, proof])

    def aggregate(self, number: int, clients: Sequence[int], exchange: Exchange) -> Aggregate:
        traffic = wire.Traffic(number, exchange)
        key = _JointKey(traffic, sorted(clients)[: _AUTHORITIES.neighbours + 1])
        total, survivors = [elgamal.IDENTITY] * 2 * self._encoding.words, set()
        uploads = traffic.stream(UPLOAD, dict.fromkeys(clients, key.public(0)), self._read)
        for sender, points in uploads:
            total = list(map(elgamal.add, total, points))
            survivors.add(sender)
        traffic.require(
            len(survivors), self._setup.threshold or self._setup.clients // 2 + 1, UPLOAD
        )
        firsts, seconds = total[: self._encoding.words], total[self._encoding.words :]

        def read_part(authority: int, body: memoryview) -> list[Point]:
            wire.exactly(self._half_bytes + PROOF_BYTES, body)
            parts = elgamal.read_points(body[:-PROOF_BYTES])
            public, proof = key.public(key.places[authority]), bytes(body[-PROOF_BYTES:])
            if not elgamal.verify_part(public, firsts, parts, proof):
                raise AggregationError("forged: the proof of its decryption fails")
            return parts

        requests = {to: b"".join(firsts) + key.shares_for(to) for to in key.dealers}
        parts = traffic.ask(DECRYPT, requests, read_part)
        traffic.require(len(parts), _AUTHORITIES.threshold, DECRYPT)
        enough = {key.places[by]: parts[by] for by in list(parts)[: _AUTHORITIES.threshold]}
        words = np.array(elgamal.decrypt(seconds, enough), np.int32).view(np.uint32)
        return self._encoding.decode(words, survivors, traffic)

    def _read(self, client: int, body: memoryview) -> list[Point]:
        return elgamal.read_points(wire.exactly(2 * self._half_bytes, body))


def _advertise(turn: wire.ClientTurn) -> bytes:
    channel = secrets.token_bytes(KEY_BYTES)
    wire.remember(turn, channel=channel)
    return KeyPair(channel).public


def _deal(turn: wire.ClientTurn) -> bytes:
    """Shares for the authorities, after Feldman's commitments to the polynomial behind them."""
    own, roster = KeyPair(wire.recall(turn, "channel")), wire.unpack(turn.body, KEY_BYTES)
    _AUTHORITIES.check_roster(roster, turn.client, own.public)
    channels = {holder: own.agree(key) for holder, key in roster.items()}
    wire.remember(turn, channels=wire.pack(channels))
    coefficients = shamir.random_elements(_AUTHORITIES.threshold)
    sealed = {
        holder: encrypt(channel, turn.client, shamir.to_bytes(shamir.evaluate(coefficients, x)))
        for x, (holder, channel) in enumerate(channels.items(), start=1)
    }
    return b"".join([*map(elgamal.times_base, coefficients), wire.pack(sealed)])


class _JointKey:
    """Runs the first two stages, and keeps what the server learns in them."""

    def __init__(self, traffic: wire.Traffic, authorities: list[int]) -> None:
        keys = collect_adverts(traffic, authorities)
        traffic.require(len(keys), _AUTHORITIES.threshold, ADVERTISE)

        def read_deal(dealer: int, body: memoryview) -> tuple[list[Point], Mapping[int, bytes]]:
            sealed = wire.unpack(body[_COMMITMENT_BYTES:], _SEALED_BYTES, keys)
            return elgamal.read_points(body[:_COMMITMENT_BYTES]), sealed

        self._deals = traffic.ask(DEAL, dict.fromkeys(keys, wire.pack(keys)), read_deal)
        traffic.require(len(self._deals), _AUTHORITIES.threshold, DEAL)
        self.dealers = list(self._deals)
        self.places = {authority: x for x, authority in enumerate(keys, start=1)}

    def public(self, x: int) -> Point:
        """The public key of the joint share at `x`; at 0, the joint key itself."""
        powers = [x**degree for degree in range(_AUTHORITIES.threshold)]
        each = (elgamal.combination(powers, commitments) for commitments, _ in self._deals.values())
        return reduce(elgamal.add, each)

    def shares_for(self, holder: int) -> bytes:
        return wire.pack({dealer: sealed[holder] for dealer, (_, sealed) in self._deals.items()})
