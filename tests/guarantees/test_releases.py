"""Counts, medians, budgets, visits and noisy queries, each run on neighbouring tables."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import fedsim
from fedsim.analytics import bisection
from fedsim.analytics.commands import counts, locations
from fedsim.analytics.masked_sum import MaskedSum
from fedsim.defences import discrete_laplace
from fedsim.tabular.mechanisms import Mechanism
from tests.guarantees.audits import laplace_scale, proven_epsilon


@pytest.fixture(params=[True, False], ids=["as it is", "with half the noise"])
def honest(request, monkeypatch):
    """The control: each attack must refute the ε of a mechanism that adds too little noise."""
    if not request.param:
        share = discrete_laplace.share
        monkeypatch.setattr(discrete_laplace, "share", lambda scale, *a: share(scale / 2, *a))
    return request.param


@pytest.fixture
def unmasked(monkeypatch):
    """The same sum without the keys, which take nearly all of a release's time."""

    def plain_sum(setup, vector_of, gone, fix):
        return MaskedSum(sum(vector_of(at) for at in range(setup.clients) if at not in gone), 0)

    monkeypatch.setattr(counts, "masked_sum", plain_sum)


def releases(cells, times, **settings):
    """Independent releases of one column: their counts, and the ε that is claimed for each."""
    frame = pd.DataFrame({"x": cells * times, "turn": np.repeat(range(times), len(cells))})
    result = fedsim.counts(frame, column="x", by="turn", **settings)
    return np.array([each.counts for each in result.histograms]), result.spending.epsilon / times


@pytest.mark.slow
def test_one_more_row_shows_in_a_count_no_more_than_its_epsilon_allows(honest, unmasked):
    settings = {"values": "a", "epsilon": 1, "clients": 10}
    with_row, claimed = releases(["a", "a"], 1_000, **settings)
    without, _ = releases(["a"], 1_000, **settings)
    assert (proven_epsilon(with_row[:, 0] >= 2, without[:, 0] >= 2) <= claimed) == honest


@pytest.mark.slow
def test_each_row_is_lost_with_a_dropout_independently_of_the_others(unmasked):
    # Dealt evenly, the 7 clients who stay would always hold exactly 14 of the 20 rows.
    found, _ = releases(["a"] * 20, 500, values="a", epsilon=1e4, clients=10, dropout=0.3)
    assert (found[:, 0].mean(), found[:, 0].var()) == pytest.approx((14, 20 * 0.21), rel=0.25)


def test_one_more_row_moves_no_other_row_to_a_client_that_leaves():
    settings = {"column": "x", "bins": list(range(1, 22)), "clients": 5, "dropout": 0.4}
    for seed in range(5):
        fewer, more = (
            fedsim.counts(pd.DataFrame({"x": range(rows)}), **settings, epsilon=3, seed=seed)
            for rows in (20, 21)
        )
        moved = np.subtract(more.histograms[0].counts, fewer.histograms[0].counts)
        assert np.abs(moved).sum() <= 1


def test_a_budget_pays_for_no_more_than_the_noise_of_its_releases_allows(honest, tmp_path):
    ledger = {"budget": tmp_path / "budget", "total_epsilon": 1, "clients": 4}
    frame, spent = pd.DataFrame({"x": [0.5]}), 0
    for epsilon in (0.4, 0.4, 0.4, 0.2, 0.2):
        with suppress(fedsim.InputError):
            result = fedsim.counts(frame, column="x", bins=range(3_000), epsilon=epsilon, **ledger)
            [only] = result.histograms
            spent += 1 / laplace_scale(np.subtract(only.counts, only.exact))
    assert result.spending.budget_spent == 1
    assert spent > 0.75
    assert (spent <= 1) == honest


@pytest.mark.slow
@pytest.mark.parametrize("width", [8, 3], ids=["a cell for each value", "shared cells"])
def test_replacing_a_value_moves_a_medians_sums_within_its_epsilon(honest, monkeypatch, width):
    settings = {"low": 0, "high": 7, "resolution": 1, "depth": 12, "width": width}
    settings |= {"column": "x", "epsilon": 2, "unencrypted": True, "authorities": 2}
    runs, bisect = [], bisection.bisect
    monkeypatch.setattr(bisection, "bisect", lambda *a: runs.append(a) or bisect(*a))
    losses = []
    for seed in range(60):
        result = fedsim.median(pd.DataFrame({"x": [1, 4, 6]}), **settings, seed=seed)
        hashes = runs[-1][1]
        for opened in result.revealed:
            inside = hashes.sketch(np.arange(int(opened.low), int(opened.high) + 1))
            effects = np.array([(hashes.sketch([x]) * inside).sum(axis=1) for x in range(8)])
            worst = np.abs(effects[:, None] - effects).sum(axis=2).max()
            losses.extend((opened.row_sums - effects[[1, 4, 6]].sum(axis=0)) / worst)
    # Laplace noise of scale b has a variance of 2b². One of the two authorities knows its half.
    spent = len(result.revealed) / np.sqrt(np.var(losses) / 2 / 2)
    assert (spent == pytest.approx(result.spending.epsilon, rel=0.12)) == honest
    assert spent > 0.88 * result.spending.epsilon


@pytest.mark.slow
def test_the_epsilon_of_visits_is_that_of_the_person_with_the_most(honest, monkeypatch, few_draws):
    seen = []

    def reading(known, released, rng):
        seen.append(released)
        return released.sum(axis=1)

    monkeypatch.setattr(locations, "METHODS", {"sum": reading})
    # Each has 30 places of their own and visits them twice, so a placebo's counts are pure noise.
    frame = pd.DataFrame({"user": np.arange(900) // 30, "place": range(900)})
    settings = {"user": "user", "place": "place", "group_size": 2, "targets": 12, "noise": 10}
    result = fedsim.locations(pd.concat([frame, frame]), **settings, placebo=True)
    spent = 30 / laplace_scale(seen)
    assert (spent == pytest.approx(result.conditions[0].epsilon, rel=0.08)) == honest
    assert spent > 0.92 * result.conditions[0].epsilon


def test_noisy_queries_hide_a_bit_as_well_as_the_epsilon_that_they_spent(honest, monkeypatch):
    asked, answer = [], Mechanism.counts
    monkeypatch.setattr(Mechanism, "counts", lambda *a: asked.append(a) or answer(*a))
    frame = pd.DataFrame({"id": range(12), "secret": [0, 1] * 6})
    result = fedsim.table.reconstruct(
        frame,
        secret="secret=1",
        known="id",
        repeats=0,
        defence="dp:1",
        query_epsilon=0.5,
        queries=20,
    )
    [outcome], (mechanism, queries, cell, bits, rng) = result.conditions, asked[0]
    assert (outcome.answered, len(queries)) == (2, 2)
    # The worst questions both count the person whose bit is flipped.
    everyone, flipped = np.ones((40_000, queries.shape[1])), bits.copy()
    flipped[bits.argmin()] = True
    high, low = (
        (answer(mechanism, everyone, cell, each, rng).reshape(-1, 2) > bits.sum()).all(axis=1)
        for each in (flipped, bits)
    )
    proven = proven_epsilon(high, low)
    assert proven > 0.8 * outcome.epsilon_spent
    assert (proven <= outcome.epsilon_spent) == honest
