"""From a seed to a mask, with AES-256 in counter mode."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedsim.core.arrays import Words

BLOCK_WORDS = 2**15  # Small enough to stay in the cache while every mask is applied to it.
_ZEROS = memoryview(bytes(4 * BLOCK_WORDS))
_WORDS_PER_COUNT = 4
# With fewer words to mask than this, a thread costs more than it saves.
_THREAD_WORDS = 2**22


def apply_masks(words: Words, seeds: Iterable[tuple[bytes, bool]]) -> None:
    """Add (True) or subtract (False) each seed's mask, in place and modulo 2³²."""
    listed, blocks = list(seeds), -(-len(words) // BLOCK_WORDS)
    if (threads := min(blocks, len(words) * len(listed) // _THREAD_WORDS)) < 2:
        return _mask_range(words, listed, 0, len(words))
    stretch = -(-blocks // min(threads, _cores())) * BLOCK_WORDS
    with ThreadPoolExecutor(_cores()) as pool:
        starts = range(0, len(words), stretch)
        list(pool.map(lambda start: _mask_range(words, listed, start, start + stretch), starts))
    return None


def _mask_range(words: Words, seeds: Sequence[tuple[bytes, bool]], start: int, end: int) -> None:
    # The count starts at zero, since no seed is used for two masks.
    counter = modes.CTR((start // _WORDS_PER_COUNT).to_bytes(16, "big"))
    streams = [
        (Cipher(algorithms.AES256(seed), counter).encryptor(), np.add if adds else np.subtract)
        for seed, adds in seeds
    ]
    keystream = bytearray(4 * min(len(words), BLOCK_WORDS))
    for first in range(start, min(end, len(words)), BLOCK_WORDS):
        block = words[first : first + BLOCK_WORDS]
        zeros, mask = _ZEROS[: block.nbytes], np.frombuffer(keystream, "<u4", len(block))
        for stream, combine in streams:
            stream.update_into(zeros, keystream)
            combine(block, mask, out=block)


@cache
def _cores() -> int:
    from joblib import cpu_count  # It respects a container's quota, but is slow to import.

    return int(cpu_count())


def expand(seed: bytes, length: int) -> bytes:
    words = np.zeros(length // 4, np.uint32)
    apply_masks(words, [(seed, True)])
    return words.tobytes()
