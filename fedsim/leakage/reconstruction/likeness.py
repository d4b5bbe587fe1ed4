"""How near a guess is to a record: for a table's rows, for pictures and for texts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import LCSseq
from rapidfuzz.process import cdist
from scipy.ndimage import uniform_filter
from sklearn.metrics.pairwise import euclidean_distances

from fedsim.core.arrays import Bools, Floats
from fedsim.leakage.attacks.reconstruction.columns import Columns
from fedsim.leakage.attacks.reconstruction.problem import EXACT

Records: TypeAlias = NDArray[Any]
"""As a model reads them."""

# TabLeak's rule: a number is right within this many standard deviations.
_NEAR_NUMBER = 0.319
_HIGHEST_PSNR, _SSIM_WINDOW = 100, 7


class Likeness(ABC):
    @abstractmethod
    def distances(self, records: Records, guesses: Records) -> Floats:
        """From each record to each guess."""

    def costs(self, records: Records, guesses: Records) -> Floats:
        """Records are paired with guesses so that the sum of these is least."""
        return self.distances(records, guesses)

    @abstractmethod
    def same(self, records: Records, paired: Records) -> Bools: ...

    @abstractmethod
    def figures(self, records: Records, paired: Records) -> dict[str, Floats]:
        """By name, one value for each record and the guess that it is paired with."""


class RowLikeness(Likeness):
    def __init__(self, columns: Columns, known: Floats) -> None:
        self.columns, self._spreads = columns, columns.spreads(known)

    def _gaps(self, rows: Floats, others: Floats, *, crossed: bool = False) -> list[Floats]:
        """By cell: in standard deviations for a number, and 0 or 1 for a category."""
        subtract: Any = np.subtract.outer if crossed else np.subtract
        numbers = (
            each[:, self.columns.numbers].T / self._spreads[:, None] for each in (rows, others)
        )
        codes = (self.columns.codes(each).T for each in (rows, others))
        gaps = [np.abs(subtract(*pair)).astype(np.float32) for pair in zip(*numbers, strict=True)]
        return gaps + [
            (subtract(*pair) != 0).astype(np.float32) for pair in zip(*codes, strict=True)
        ]

    def distances(self, records: Records, guesses: Records) -> Floats:
        if not self.columns.categories:
            return np.asarray(euclidean_distances(records / self._spreads, guesses / self._spreads))
        return np.asarray(
            sum(gap.clip(max=1) for gap in self._gaps(records, guesses, crossed=True))
        )

    def costs(self, records: Records, guesses: Records) -> Floats:
        wrong = sum(gap > _NEAR_NUMBER for gap in self._gaps(records, guesses, crossed=True))
        distances = self.distances(records, guesses)
        return np.asarray(wrong + distances / (distances.max() + 1))  # They only break ties.

    def same(self, records: Records, paired: Records) -> Bools:
        return np.asarray(np.max(self._gaps(records, paired), axis=0) <= EXACT)

    def right_cells(self, records: Records, paired: Records) -> Bools:
        """Of shape (records, cells): the numbers first, and then the blocks of categories."""
        return np.transpose(self._gaps(records, paired)) <= _NEAR_NUMBER

    def figures(self, records: Records, paired: Records) -> dict[str, Floats]:
        right = self.right_cells(records, paired)
        return {"cells": right.mean(axis=1), "columns": right.astype(float)}


class PictureLikeness(Likeness):
    def __init__(self, known: Floats) -> None:
        self.low, self.range = float(known.min()), float(np.ptp(known)) or 1.0

    def distances(self, records: Records, guesses: Records) -> Floats:
        flat = (each.reshape(len(each), -1).astype(np.float64) for each in (records, guesses))
        return np.asarray(euclidean_distances(*flat))

    def same(self, records: Records, paired: Records) -> Bools:
        gaps = np.abs(records - paired).reshape(len(records), -1)
        return np.asarray(gaps.max(axis=1) <= EXACT * self.range / 2)

    def figures(self, records: Records, paired: Records) -> dict[str, Floats]:
        first, second = ((each - np.float64(self.low)) / self.range for each in (records, paired))
        errors = np.square(first - second).reshape(len(first), -1).mean(axis=1)
        psnr = -10 * np.log10(errors.clip(min=10 ** (-_HIGHEST_PSNR / 10)))
        return {"psnr": psnr, "ssim": ssim(first, second)}


def ssim(first: Floats, second: Floats) -> Floats:
    """Wang et al. (2004), for pairs of pictures from 0 to 1, with a uniform window."""

    def local_mean(values: Floats) -> Floats:
        return uniform_filter(values, _SSIM_WINDOW, axes=(-2, -1))

    one, other = local_mean(first), local_mean(second)
    variances = local_mean(first**2 + second**2) - one**2 - other**2
    covariance = local_mean(first * second) - one * other
    brightness = (2 * one * other + 0.01**2) / (one**2 + other**2 + 0.01**2)
    structure = (2 * covariance + 0.03**2) / (variances + 0.03**2)
    return np.asarray((brightness * structure).reshape(len(first), -1).mean(axis=1))


class TextLikeness(Likeness):
    def distances(self, records: Records, guesses: Records) -> Floats:
        """One less ROUGE-L, the F-score of the longest common subsequence."""
        one, other = unpadded(records), unpadded(guesses)
        common = cdist(one, other, scorer=LCSseq.similarity)
        lengths = np.add.outer([*map(len, one)], [*map(len, other)])
        return np.asarray(1 - 2 * common / lengths.clip(min=1))

    def same(self, records: Records, paired: Records) -> Bools:
        pairs = zip(unpadded(records), unpadded(paired), strict=True)
        return np.array([one == other for one, other in pairs], bool)

    def figures(self, records: Records, paired: Records) -> dict[str, Floats]:
        rouge = 1 - self.distances(records, paired).diagonal()
        return {"rouge_l": rouge, "tokens": named_tokens(records, paired)}


def unpadded(texts: Records) -> list[list[int]]:
    return [np.trim_zeros(text, "b").tolist() for text in texts]


def named_tokens(records: Records, guesses: Records) -> Floats:
    """The share of each record's distinct tokens that some guess holds."""
    named = set(guesses.ravel().tolist())
    return np.array([len(named & {*text}) / max(1, len({*text})) for text in unpadded(records)])


def joined(parts: Sequence[Records]) -> Records:
    """Texts are padded to one length."""
    if parts[0].dtype.kind != "i":
        return np.concatenate(parts)
    width = max(part.shape[1] for part in parts)
    return np.concatenate([np.pad(part, [(0, 0), (0, width - part.shape[1])]) for part in parts])


def likeness_for(known: Records, columns: Columns | None) -> Likeness:
    if columns:
        return RowLikeness(columns, known)
    return TextLikeness() if known.dtype.kind == "i" else PictureLikeness(known)
