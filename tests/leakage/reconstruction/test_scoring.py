from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest

from fedsim.leakage.attacks.reconstruction.problem import Guess
from fedsim.leakage.reconstruction.likeness import likeness_for
from fedsim.leakage.reconstruction.scoring import RoundScorer, Truth, shared_labels
from tests.leakage.reconstruction.cases import smooth_pixels


def scorer(records, known, others=None):
    truth = Truth(records, None, np.ones(len(records), bool), known[: len(records)], others)
    problem = SimpleNamespace(features=known, guesses=len(records))
    return RoundScorer(problem, truth, likeness_for(known, None), np.random.default_rng(0))


def faces(count):
    return (smooth_pixels(count)[:, None] / 127.5 - 1).astype(np.float32)


def psnr(one, other):
    return 10 * np.log10(4 / np.mean(np.square(one - other)))


@pytest.mark.parametrize("seed", range(5))
def test_pictures_are_paired_as_the_best_of_all_orders(seed):
    known, rng = np.clip(faces(60) * 2, -1, 1), np.random.default_rng(seed)
    records = known[-4:]
    guesses = (rng.permutation(records) + rng.normal(0, 0.6, records.shape)).clip(-1, 1)
    scored = scorer(records, known[:-4]).scored(Guess.uncertified(guesses.astype(np.float32)))
    best = max(np.mean([*map(psnr, records, order)]) for order in permutations(guesses))
    assert scored.values["psnr"].mean() == pytest.approx(best, abs=1e-3)


def test_one_good_guess_counts_for_one_record_only():
    known = faces(60)
    records = known[[-1, -1, -2]]
    scored = scorer(records, known[:-2]).scored(Guess.uncertified(known[-1:]))
    assert scored.values["exact"].sum() == scored.is_own.sum() == 1


def test_a_certified_record_is_wrong_only_if_no_client_trained_on_it():
    known = faces(60)
    guess = Guess(known[-3:], np.ones(3, bool))
    scored = scorer(known[[-1, -4, -5]], known[:-5], others=known[-2:]).scored(guess)
    assert (scored.certified, scored.certified_wrong) == (2, 1)


def test_rouge_l_is_the_f_measure_of_the_longest_common_subsequence():
    true, guess = np.array([[1, 2, 3, 4, 5, 0]]), np.array([[1, 3, 9, 5, 0, 0]])
    figures = likeness_for(true, None).figures(true, guess)
    assert figures["rouge_l"] == pytest.approx([2 * 3 / (5 + 4)])


def test_labels_score_the_overlap_of_their_counts():
    assert shared_labels(np.array([3.0, 1, 0]), np.array([0, 0, 1, 2])) == 0.75
