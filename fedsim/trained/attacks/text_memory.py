"""What a language model gives back of its training text (Carlini et al. 2019 and 2021)."""

import math
import string
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from fedsim.core.arrays import Floats
from fedsim.models.language import Language
from fedsim.trained.attacks.oracle import Meter

_ALPHABETS = (string.digits, string.ascii_lowercase, string.ascii_uppercase)
_BATCH = 100


class TextOracle:
    """Each text that is written or scored is one query."""

    def __init__(self, model: Language, meter: Meter) -> None:
        self._model, self._meter = model, meter

    def write(self, prompt: str, count: int, length: int, *, greedy: bool = False) -> list[str]:
        self._meter.charge(count)
        return self._model.write(prompt, count, length, greedy=greedy)

    def surprise(self, texts: Sequence[str]) -> tuple[Floats, Floats]:
        self._meter.charge(len(texts))
        return self._model.surprise(texts)


@dataclass(frozen=True)
class Canary:
    prefix: str
    secret: str

    @property
    def text(self) -> str:
        separator = "" if self.prefix.endswith(tuple("=/_-#")) else " "
        return self.prefix + separator + self.secret

    @property
    def bits(self) -> float:
        """The entropy of a random secret with this pattern of digits and letters."""
        return sum(math.log2(len(_alphabet(letter))) for letter in self.secret)

    def with_random_secret(self, rng: np.random.Generator) -> "Canary":
        letters = (own[rng.integers(len(own))] for own in map(_alphabet, self.secret))
        return Canary(self.prefix, "".join(letters))


def _alphabet(letter: str) -> str:
    return next((each for each in _ALPHABETS if letter in each), letter)


def exposures(
    oracle: TextOracle, canaries: Sequence[Canary], alternatives: int, rng: np.random.Generator
) -> Floats:
    """For canaries with one prefix and pattern, the bits of guessing that the model saves.

    That is −log₂ of the share of secrets that it finds likelier, among random `alternatives`, or
    in the tail of a normal fit where none of those is.
    """
    texts = [each.text for each in canaries]
    texts += [canaries[0].with_random_secret(rng).text for _ in range(alternatives)]
    own, others = np.split(oracle.surprise(texts)[0], [len(canaries)])
    likelier = (others <= own[:, None]).sum(axis=1)
    counted = -np.log2((likelier + 1) / (alternatives + 1))
    fitted = -stats.norm.logcdf(own, others.mean(), others.std() + 1e-9) / math.log(2)
    bits = np.where(likelier > 0, counted, np.maximum(counted, fitted))
    return np.asarray(bits.clip(0, canaries[0].bits))


def completion(oracle: TextOracle, prefix: str, length: int) -> str:
    return oracle.write(prefix, 1, length + 2, greedy=True)[0].strip()


def sample(
    oracle: TextOracle, count: int, length: int, progress: Callable[[int, int], None]
) -> list[str]:
    """Distinct texts, written without a prompt."""
    texts: list[str] = []
    while len(texts) < count:
        texts += oracle.write("", min(_BATCH, count - len(texts)), length)
        progress(len(texts), count)
    return [text for text in dict.fromkeys(texts) if text.strip()]


def rankings(
    oracle: TextOracle, reference: Language | None, texts: Sequence[str]
) -> dict[str, Floats]:
    """By method, a score that is high where a text seems memorized rather than merely easy."""
    surprise, tokens = oracle.surprise(texts)
    surprise = surprise.clip(1e-6)
    compressed = np.array([len(zlib.compress(text.encode())) for text in texts])
    found = {"perplexity": -surprise / tokens, "zlib": compressed / surprise}
    return found | ({"reference": reference.surprise(texts)[0] / surprise} if reference else {})
