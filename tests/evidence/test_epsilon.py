import numpy as np
import pytest
from scipy import special, stats

from fedsim.evidence.epsilon import lower_bound, proven


def test_without_delta_the_bound_is_the_odds_of_a_clopper_pearson_limit():
    expected = special.logit(stats.beta.ppf(0.05, 75, 26))
    assert proven(75, 100, 100, 0, 0.05, changes=1) == pytest.approx(expected)
    assert proven(75, 100, 100, 0, 0.05, changes=2) == pytest.approx(expected / 2)
    assert 0 < proven(75, 100, 1000, 1e-4, 0.05, changes=1) < expected - 0.01


@pytest.mark.slow
@pytest.mark.parametrize("epsilon", [0, 0.5, 2])
def test_randomised_response_is_bounded_from_below_and_closely(epsilon):
    rng, bounds = np.random.default_rng(0), []
    for _ in range(100):
        truth = rng.random(500) < 0.5
        told = truth ^ (rng.random(500) > special.expit(epsilon))
        bounds.append(lower_bound([told.astype(float)], truth, 1e-9, changes=1))
    assert sum(bound > epsilon for bound in bounds) <= stats.binom.isf(0.001, 100, 0.05)
    assert np.mean(bounds) >= epsilon - 0.4


def test_ties_prove_nothing():
    truth = np.random.default_rng(0).random(500) < 0.5
    assert lower_bound([np.zeros(500)], truth, 1e-5, changes=1) == 0
