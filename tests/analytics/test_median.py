import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedsim
from fedsim.aggregation import elgamal
from fedsim.analytics import bisection
from fedsim.analytics.range_sums import Encrypted, Hashes, InTheClear
from fedsim.defences import discrete_laplace
from tests.support import people

HSDIR = {"column": "descriptors", "low": 0, "high": 1000, "unencrypted": True}


def no_noise(sensitivity):
    return np.zeros((1, 3), int)


@given(
    st.lists(st.integers(0, 36), min_size=1),
    st.lists(st.floats(0.01, 0.99), min_size=1, max_size=5),
)
def test_without_collisions_bisection_finds_the_exact_quantiles(values, quantiles):
    hashes = Hashes(37, 3, 20_000, seed=0)
    summed = InTheClear(hashes.shape)
    summed.add(hashes.sketch(np.array(values)))
    found, opened = bisection.bisect(summed, hashes, [q * len(values) for q in quantiles], no_noise)
    assert found == [sorted(values)[int(np.ceil(q * len(values))) - 1] for q in quantiles]
    assert len(opened) <= bisection.most_steps(37, len(quantiles))


@given(st.integers(1, 4), st.integers(2, 6), st.integers(0, 19), st.integers(0, 99))
def test_the_sensitivity_is_the_worst_change_that_replacing_a_value_makes(depth, width, high, seed):
    hashes = Hashes(20, depth, width, seed)
    coefficients = hashes.sketch(np.arange(high + 1))
    sums = [(hashes.sketch(np.array([value])) * coefficients).sum(axis=1) for value in range(20)]
    assert hashes.sensitivity(coefficients) == max(np.abs(a - b).sum() for a in sums for b in sums)


@pytest.mark.slow
def test_encryption_changes_no_figure_even_with_noise():
    small = HSDIR | {
        "width": 24,
        "depth": 3,
        "reporters": 3,
        "quantiles": [0.9],
        "epsilon": 5,
        "seed": 1,
    }
    clear, encrypted = (
        fedsim.median("simulated-hsdir", **small | {"unencrypted": skip}) for skip in (True, False)
    )
    assert (encrypted.encrypted, clear.encrypted) == (True, False)
    assert (encrypted.quantiles, encrypted.revealed) == (clear.quantiles, clear.revealed)
    assert min(each.sensitivity for each in clear.revealed[:3]) > 2 * 3


@pytest.mark.slow
def test_only_range_sums_are_decrypted_and_too_few_authorities_fail(monkeypatch):
    decrypted, decrypt = [], elgamal.decrypt
    monkeypatch.setattr(
        elgamal, "decrypt", lambda *a: decrypted.append(decrypt(*a)) or decrypted[-1]
    )
    result = fedsim.median(
        pd.DataFrame({"x": range(16)}), column="x", width=40, depth=3, reporters=2
    )
    assert decrypted == [each.row_sums for each in result.revealed]
    summed = Encrypted((1, 2), authorities=5, threshold=3)
    summed.add(np.array([[4, -9]]))
    assert summed.open(np.array([[2, 1]]), np.array([[10], [20]])).tolist() == [29]
    summed._threshold = 2
    with pytest.raises(Exception, match="out of range"):
        summed.open(np.array([[2, 1]]), np.zeros((0, 1), int))


@pytest.mark.slow
def test_the_error_is_small_at_the_papers_size_and_grows_in_a_narrow_sketch():
    def mean_error(**size):
        runs = (fedsim.median("simulated-hsdir", **HSDIR, **size, seed=seed) for seed in range(20))
        return np.mean([run.quantiles[0].relative_error for run in runs])

    assert mean_error(depth=5, width=272) < 0.02 < mean_error(depth=3, width=12)


@pytest.mark.parametrize("seed", range(5))
def test_the_noise_covers_every_step_even_without_a_corrupt_authoritys_share(monkeypatch, seed):
    drawn, share = [], discrete_laplace.share
    monkeypatch.setattr(discrete_laplace, "share", lambda *a: drawn.append(a[:3]) or share(*a))
    result = fedsim.median(
        "simulated-hsdir", **HSDIR, epsilon=2, authorities=5, quantiles=[0.1, 0.9], seed=seed
    )
    spent = sum(
        each.sensitivity / scale for each, (scale, *_) in zip(result.revealed, drawn, strict=True)
    )
    # Three quantiles among 1,001 values open at most 1 + 2 + 8 × 3 ranges, and the noise decides
    # how many they share. Each range pays an equal part of ε.
    assert len(result.revealed) <= 27
    assert spent == pytest.approx(2 * len(result.revealed) / 27)
    assert {(shares, size[0]) for _, shares, size in drawn} == {(3, 5)}


def test_the_command_gives_the_median_and_lists_what_was_revealed(cli, tmp_path):
    pd.DataFrame({"Pay": [1.5, 2.25, None, 9, 3.75, 100]}).to_csv(tmp_path / "t.csv")
    flags = ["--column", "pay", "--resolution", 0.25, "--unencrypted", "--json", "--out", tmp_path]
    status, out, _ = cli("median", tmp_path / "t.csv", *flags)
    assert (status, json.loads(out)["median"]) == (0, 3.75)
    assert "What the bisection revealed" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("values", [[7] * 5, [0, 0, 1], [-5, -3, -1]], ids=str)
def test_degenerate_columns_give_their_median(values):
    result = fedsim.median(pd.DataFrame({"x": values}), column="x", unencrypted=True)
    assert result.median == np.median(values)


def test_few_possible_values_give_exact_quantiles_within_the_bounds():
    few = fedsim.median(people(), column="skill", resolution=0.05, quantiles=0.9, unencrypted=True)
    assert all(abs(each.value - each.exact) <= 0.025 for each in few.quantiles)
    top = {"low": 0, "high": 100, "resolution": 30, "unencrypted": True}
    assert fedsim.median(pd.DataFrame({"x": [200]}), column="x", **top).median == 100


def test_a_quantile_that_is_far_off_is_noted():
    result = fedsim.median("simulated-hsdir", **HSDIR, quantiles=0.9)
    assert result.quantiles[1].rank_error > 0.05
    assert result.notes[-1].startswith("At 0.9, the quantile is off")


def test_simulated_inputs_say_so():
    assert "simulated" in fedsim.median("experiments/hsdir-median.toml", unencrypted=True).notes[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"column": "word"}, "holds no numbers"),
        ({"column": "far"}, "row 2 .* is infinite"),
        ({"epsilon": 1}, "Give --low and --high"),
        ({"epsilon": float("nan")}, "--epsilon cannot be nan"),
        ({"low": 9, "high": 1}, "is empty"),
        ({"resolution": 1e-9}, "Raise --resolution"),
        ({"quantiles": "0.5,1"}, "--quantiles cannot be"),
        ({"threshold": 4}, "above the 3 --authorities"),
    ],
)
def test_bad_input_is_refused(settings, message):
    frame = pd.DataFrame({"x": [1, 2], "word": ["a", "b"], "far": [1, np.inf]})
    with pytest.raises(fedsim.InputError, match=message):
        fedsim.median(frame, **{"column": "x"} | settings)
