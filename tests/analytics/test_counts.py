from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fedsim
from fedsim.defences import budget, discrete_laplace
from tests.support import people

PRIVATE = {"column": "town", "values": "east,West", "epsilon": 0.1, "clients": 4}


@pytest.mark.parametrize("shares", [1, 7])
def test_shares_add_up_to_the_discrete_laplace_distribution(shares):
    total = discrete_laplace.share(2.0, shares, (shares, 40_000), np.random.default_rng(0)).sum(
        axis=0
    )
    values = np.arange(-6, 7)
    observed, expected = (total[:, None] == values).sum(axis=0), stats.dlaplace.pmf(values, 1 / 2)
    assert stats.chisquare(observed, expected / expected.sum() * observed.sum()).pvalue > 1e-4
    assert discrete_laplace.deviation(2.0) == pytest.approx(stats.dlaplace.std(1 / 2))


def test_without_noise_the_masked_counts_are_exact(tmp_path):
    result = fedsim.counts(people(), column="town", by="group", clients=5, out=tmp_path)
    exact = pd.crosstab(people().group, people().town)
    assert {h.name: h.counts for h in result.histograms} == exact.T.to_dict("list")
    assert (result.values, result.spending) == (list(exact.columns), None)
    assert fedsim.load(tmp_path) == result


def test_releases_by_date_come_in_order():
    frame = pd.DataFrame({"day": ["14/02/2024", "31/01/2024", "14/02/2024"], "x": "a"})
    histograms = fedsim.counts(frame, column="x", by="day", clients=2).histograms
    assert [(h.name, h.counts) for h in histograms] == [("31/01/2024", [1]), ("14/02/2024", [2])]


def test_how_one_row_is_spelt_moves_no_other_row():
    frame = pd.DataFrame({"x": ["1.00", "1", "1", "2,0", "v1", "v1.0"]})
    assert fedsim.counts(frame, column="x", values="1,2", clients=2).histograms[0].counts == [
        3,
        1,
        2,
    ]
    assert len(fedsim.counts(frame, column="x", clients=2).values) == 4


def test_bins_hold_their_lower_edge_and_unlisted_values_are_pooled(tmp_path):
    frame = pd.DataFrame({"age": [17, 18, 39, 40, None]})
    binned = fedsim.counts(frame, column="age", bins="18,40", clients=3, out=tmp_path)
    assert dict(zip(binned.values, binned.histograms[0].counts, strict=True)) == {
        "under 18": 1,
        "18 to under 40": 2,
        "40 and over": 1,
    }
    listed = fedsim.counts(frame, column="age", values=[18, 99], clients=3)
    assert (listed.histograms[0].counts, '"99"' in listed.notes[-1]) == ([1, 0, 3], True)


@pytest.mark.parametrize(("dropout", "stayed"), [(0, 10), (0.3, 7)])
def test_the_noise_is_whole_without_the_leavers_and_any_one_client(dropout, stayed):
    frame = pd.DataFrame({"x": np.zeros(100)})
    settings = {"bins": list(range(5000)), "epsilon": 0.5, "clients": 10, "seed": 0}
    result = fedsim.counts(frame, column="x", dropout=dropout, **settings)
    [only] = result.histograms
    expected = stats.dlaplace.std(0.5) * np.sqrt(stayed / (stayed - 1))
    assert np.std(np.subtract(only.counts, only.exact)) == pytest.approx(expected, rel=0.04)
    assert result.noise_deviation == pytest.approx(expected)
    assert stats.binomtest(sum(only.exact), 100, stayed / 10).pvalue > 1e-4


def test_noise_is_fresh_unless_a_seed_is_given():
    first, second = (fedsim.counts(people(), **PRIVATE | {"epsilon": 0.001}) for _ in range(2))
    assert first.histograms != second.histograms
    assert fedsim.counts(**first.settings | {"data": people()}).histograms == first.histograms


@pytest.mark.slow
def test_a_budget_adds_up_across_commands_and_refuses_to_be_overspent(tmp_path):
    ledger = {"budget": tmp_path / "budget", "out": tmp_path / "out"}
    first = fedsim.counts(people(), **PRIVATE, **ledger, by="group", total_epsilon=0.3).spending
    assert (first.epsilon, first.releases, first.budget_spent) == (0.2, 2, 0.2)
    with pytest.raises(fedsim.InputError, match=r"has ε = 0.1 left of 0.3, and this needs 0.2"):
        fedsim.counts(people(), **PRIVATE, **ledger, by="group")
    assert fedsim.load(tmp_path / "out").spending == first
    with pytest.raises(fedsim.InputError, match="Lower --dropout"):
        fedsim.counts(people(), **PRIVATE | {"clients": 40, "dropout": 0.49}, **ledger)
    with pytest.raises(fedsim.InputError, match="second budget"):
        fedsim.median(people(), column="skill", low=-4, high=4, epsilon=0.1, **ledger)
    last = fedsim.counts(people(), **PRIVATE, **ledger)
    assert last.spending.budget_spent == last.spending.budget_total == 0.3
    with pytest.raises(fedsim.InputError, match="for good"):
        fedsim.counts(people(), **PRIVATE, **ledger, total_epsilon=9)


def test_simultaneous_releases_cannot_overspend(tmp_path):
    def spend(_):
        with suppress(fedsim.InputError):
            return budget.spend(tmp_path / "budget", 1, budget.Charge(0.1, 1, "counts", "x"))

    with ThreadPoolExecutor(8) as threads:
        assert len(list(filter(None, threads.map(spend, range(16))))) == 10


def test_another_file_is_never_taken_for_a_budget(people_csv):
    before = people_csv.read_bytes()
    with pytest.raises(fedsim.InputError, match="as a budget"):
        fedsim.counts(people_csv, **PRIVATE, budget=people_csv, total_epsilon=1)
    assert people_csv.read_bytes() == before


def test_the_simulated_flu_wave_shows_through_the_noise():
    result = fedsim.counts("experiments/flu-counts.toml", clients=4, seed=0)
    assert np.argmax([week.counts[0] for week in result.histograms]) == 6
    assert (result.spending.epsilon, "simulated" in result.notes[0]) == (1.2, True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"values": ()}, "would escape the ε"),
        ({"values": "a,A"}, "twice"),
        ({"values": (), "bins": "3,1"}, "should rise"),
        ({"values": (), "bins": "1"}, "needs numbers"),
        ({"epsilon": float("inf")}, "--epsilon cannot be inf"),
        ({"budget": "missing.budget"}, "Start it with --total-epsilon"),
        ({"epsilon": None, "budget": "b"}, "Give --epsilon"),
        ({"budget": "b", "seed": 1}, "share their noise"),
        ({"by": "skill"}, "the limits are"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(fedsim.InputError, match=message):
        fedsim.counts(people(), **PRIVATE | changes)
