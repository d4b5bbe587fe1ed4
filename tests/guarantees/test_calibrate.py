import math

import dp_accounting as dp
import numpy as np
import pytest

import fedsim
from fedsim.defences import accounting
from tests.guarantees.audits import gaussian_epsilon, proven_epsilon, sampled_gaussian_delta


@pytest.mark.parametrize(("share", "holds"), [(1, True), (0.5, False)])
def test_no_threshold_on_the_releases_refutes_the_budget_until_the_noise_is_cut(share, holds):
    result = fedsim.calibrate(epsilon=1, delta=0.01, sensitivity=3, steps=4)
    sums = np.random.default_rng(0).normal(0, share * result.sigma, (2, 50_000, 4)).sum(axis=2)
    with_unit, without = sums[0] + 4 * 3, sums[1]
    cuts = np.quantile(without, [0.5, 0.9, 0.98])
    proven = max(proven_epsilon(with_unit > cut, without > cut, 0.01) for cut in cuts)
    assert proven > 0.75
    assert (proven <= result.epsilon, result.is_least) == (holds, True)


@pytest.mark.slow
def test_sampled_releases_need_the_stated_delta_and_less_noise_needs_more():
    result = fedsim.calibrate(epsilon=1, delta=0.02, steps=10, sample_rate=0.5)
    needed, with_less = (
        sampled_gaussian_delta(result.epsilon, 1 / (share * result.sigma), 0.5, 10)
        for share in (1, 0.9)
    )
    assert needed == pytest.approx(0.02, rel=0.1)
    assert (with_less > 1.3 * 0.02, result.is_least) == (True, True)


@pytest.mark.parametrize("noise", [30, 21_794, 1e5])
def test_a_divergence_that_is_lost_in_rounding_does_not_give_an_epsilon_of_zero(noise):
    # The sum of so many releases is Gaussian, so its ε is a floor.
    floor = gaussian_epsilon(1e-6 * math.sqrt(1e7) / noise, 1e-12)
    assert 0 < floor <= accounting.epsilon(noise, 1e-12, steps=10**7, sample_rate=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("epsilon", "delta", "steps", "rate"), [(1e-3, 1e-12, 10**7, 1e-6), (1, 1e-10, 1_000, 0.01)]
)
def test_a_sigma_from_a_loose_bound_is_not_called_the_least(epsilon, delta, steps, rate):
    result = fedsim.calibrate(epsilon=epsilon, delta=delta, steps=steps, sample_rate=rate)
    floor = gaussian_epsilon(rate * math.sqrt(steps) / result.sigma, delta)
    assert epsilon / 3 < floor <= result.epsilon <= epsilon
    assert (result.is_least, "may not be the least" in result.notes[-1]) == (False, True)


@pytest.mark.parametrize(("noise", "rate"), [(1, 0.1), (20, 1e-3), (300, 0.9)])
@pytest.mark.parametrize("order", [2, 256])
def test_the_divergence_at_high_orders_is_the_librarys(order, noise, rate):
    step = dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(float(noise)))
    [expected] = dp.rdp.RdpAccountant([order]).compose(step).rdp
    assert accounting.sampled_divergence(order, noise, rate) == pytest.approx(expected, rel=1e-6)
