import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fedsim
from fedsim.analytics.location_attack import LocationKnowledge, likelihood
from tests.support import aucs

pytestmark = pytest.mark.usefixtures("few_draws")

GAME = {"user": "who", "place": "where", "time": "hour", "targets": 16}


def visits():
    rng = np.random.default_rng(0)
    cells = {"where": rng.integers(20, size=2400), "hour": rng.integers(24, size=2400)}
    return pd.DataFrame({"who": np.arange(2400) // 30, **cells})


@pytest.mark.slow
def test_raw_counts_leak_and_noise_and_larger_groups_wear_that_down(tmp_path):
    result = fedsim.locations(
        visits(), **GAME, group_size=[10, 35], noise=[0, 1, 100], out=tmp_path
    )
    assert (result.verdict, min(aucs(result).values()) > 0.97) == ("leaks", True)
    small, large = np.reshape([each.best.auc for each in result.conditions], (2, 3))
    assert small[0] > small[1] > large[1] > 0.75
    assert small[2] == pytest.approx(0.5, abs=0.1)
    assert result.conditions[2].epsilon == result.most_cells / 100
    assert fedsim.load(tmp_path) == result


def test_both_attacks_score_chance_when_the_target_is_in_no_group():
    result = fedsim.locations(visits(), **GAME, noise=0, placebo=True)
    assert result.verdict == "not detected"
    assert list(aucs(result).values()) == pytest.approx([0.5, 0.5], abs=0.1)


def test_the_likelihood_equals_a_slow_reference():
    rng = np.random.default_rng(0)
    known = LocationKnowledge(rng.integers(2, size=(9, 4)), 5, 1.5)
    released = np.array([[-3, 0, 2, 9]])
    slow = 0
    for seen, rate in zip(released[0], (known.reference.sum(axis=0) + 0.5) / 10, strict=True):
        noise = stats.dlaplace.pmf(seen - np.arange(6), 1 / 1.5)
        present, absent = (
            stats.binom.pmf(np.arange(6) - 1, 4, rate),
            stats.binom.pmf(np.arange(6), 5, rate),
        )
        slow += np.log(noise @ present / (noise @ absent))
    assert likelihood(known, released, rng) == pytest.approx([slow])


@pytest.mark.slow
def test_the_gate_covers_every_condition(cli, tmp_path):
    visits().to_csv(tmp_path / "v.csv")
    flags = ["--user", "who", "--place", "where,hour", "--targets", 12, "--max-auc", 0.8]
    assert [
        cli("locations", tmp_path / "v.csv", *flags, "--noise", n)[0] for n in ("99", "99,0")
    ] == [0, 3]


@pytest.mark.slow
def test_places_on_the_lines_of_a_grid_stay_apart():
    frame = visits().assign(where=(40 + np.arange(2400) % 100 / 100).round(2), hour=0)
    assert fedsim.locations(frame, **GAME, grid=0.01, noise=0).cells == 100


def test_a_group_larger_than_the_people_allow_is_refused():
    with pytest.raises(fedsim.InputError, match="Lower --group-size"):
        fedsim.locations(visits(), **GAME, group_size=40)
