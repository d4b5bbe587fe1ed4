from itertools import combinations

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st

from fedsim.aggregation import elgamal, keys, masks, shamir, wire
from fedsim.aggregation.protocol import AggregationError

SEED = bytes(range(32))


def test_masks_equal_aes_applied_block_by_block(monkeypatch):
    monkeypatch.setattr(masks, "BLOCK_WORDS", 3)
    seeds, expected = [(SEED, True), (SEED[::-1], False)], list(range(10))
    for seed, adds in seeds:
        aes = Cipher(algorithms.AES(seed), modes.ECB()).encryptor()
        stream = b"".join(aes.update(block.to_bytes(16, "big")) for block in range(3))
        for at in range(10):
            expected[at] += (1 if adds else -1) * int.from_bytes(
                stream[4 * at : 4 * at + 4], "little"
            )
    words = np.arange(10, dtype=np.uint32)
    masks.apply_masks(words, seeds)
    assert words.tolist() == [word % 2**32 for word in expected]


def test_swapping_two_words_of_a_seed_changes_the_mask():
    assert masks.expand(SEED, 64) != masks.expand(SEED[4:8] + SEED[:4] + SEED[8:], 64)


def test_only_the_two_of_a_pair_can_read_its_messages():
    first, second, third = (keys.KeyPair(bytes([n]) * 32) for n in (1, 2, 3))
    sealed = keys.encrypt(first.agree(second.public), 1, b"share")
    assert keys.decrypt(second.agree(first.public), 1, sealed) == b"share"
    assert keys.decrypt(second.agree(first.public), 2, sealed) is None
    assert keys.decrypt(third.agree(first.public), 1, sealed) is None


@given(st.integers(0, shamir.PRIME - 1), st.integers(2, 5))
def test_any_threshold_of_shares_gives_the_secret_and_one_fewer_does_not(secret, threshold):
    shares = list(enumerate(shamir.split(secret, 6, threshold), start=1))
    assert {shamir.combine(dict(some)) for some in combinations(shares, threshold)} == {secret}
    assert secret not in {shamir.combine(dict(few)) for few in combinations(shares, threshold - 1)}


@pytest.mark.slow
def test_ciphertexts_add_up_and_any_two_authorities_decrypt_the_sum():
    [secret] = shamir.random_elements(1)
    shares, key = shamir.split(secret, 3, 2), elgamal.times_base(secret)
    addends = [[0, 5, -4096, 2**23, -(2**23)], [0, -5, -1, 2**23 - 1, 1 - 2**23]]
    total = list(map(elgamal.add, *(elgamal.encrypt(numbers, key) for numbers in addends)))
    for pair in combinations((1, 2, 3), 2):
        parts = {x: elgamal.decrypt_partly(shares[x - 1], total[:5])[0] for x in pair}
        assert elgamal.decrypt(total[5:], parts) == [0, 0, -4097, 2**24 - 1, 1 - 2**24]
    with pytest.raises(AggregationError, match="out of range"):
        elgamal.decrypt(total[5:], {1: elgamal.decrypt_partly(shares[0], total[:5])[0]})


def test_a_proof_holds_only_for_the_true_parts():
    firsts, public = [elgamal.times_base(n) for n in (3, 4)], elgamal.times_base(7)
    parts, proof = elgamal.decrypt_partly(7, firsts)
    assert parts == [elgamal.times_base(21), elgamal.times_base(28)]
    assert elgamal.verify_part(public, firsts, parts, proof)
    assert not elgamal.verify_part(public, firsts, [elgamal.times_base(n) for n in (22, 27)], proof)
    assert not elgamal.verify_part(public, firsts, *elgamal.decrypt_partly(8, firsts))


@given(st.binary(max_size=30), st.data())
def test_any_cut_or_changed_byte_of_a_message_is_noticed(body, data):
    message = wire.seal("upload", 7, 2**63, body)
    assert wire.unseal(message) == wire.Envelope("upload", 7, 2**63, body)
    at = data.draw(st.integers(0, len(message) - 1))
    changed = (
        message[:at] + bytes([message[at] ^ data.draw(st.integers(1, 255))]) + message[at + 1 :]
    )
    for damaged in (message[:at], changed, message + b"\0"):
        with pytest.raises(AggregationError, match=r"truncated|corrupt"):
            wire.unseal(damaged)


@given(st.dictionaries(st.integers(0, 2**64 - 1), st.binary(min_size=3, max_size=3), min_size=1))
def test_lists_survive_packing_and_ragged_or_repeating_ones_are_refused(entries):
    packed = wire.pack(entries)
    assert wire.unpack(packed, 3, entries) == entries
    for damaged in (packed[:-1], packed + packed[:11]):
        with pytest.raises(AggregationError, match="malformed"):
            wire.unpack(damaged, 3)
