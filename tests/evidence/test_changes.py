import numpy as np
import pytest

import fedsim
from fedsim.evidence import changes
from tests.support import QUICK, people

pytestmark = pytest.mark.usefixtures("short_curve", "few_trees", "no_svg")

TIMING = QUICK | {"rounds": 150, "aggregation": "plain"}


def steps_in(*series, neutral=-np.inf):
    return changes.find_steps(series, [neutral] * len(series), np.random.default_rng(0))[0]


def test_contrasts_equal_a_slow_reference():
    values = np.random.default_rng(0).normal(size=110) + 2 * (np.arange(110) > 50)
    for contrast, w in zip(changes._contrasts(values), changes._WINDOWS, strict=True):
        slow = [values[t : t + w].sum() - values[t - w : t].sum() for t in range(w, 111 - w)]
        slow = [step if abs(step) >= w else 0 for step in slow]
        np.testing.assert_allclose(contrast[w : 111 - w], slow / np.sqrt(2 * w))


def test_a_spell_is_located_in_the_series_that_shows_it():
    quiet, loud = np.random.default_rng(1).normal(size=(2, 400))
    loud[130:250] += 2.5
    found = steps_in(quiet, loud)
    assert [(step.rises, step.series) for step in found] == [(True, 1), (False, 1)]
    assert [step.at for step in found] == pytest.approx([130, 250], abs=3)


@pytest.mark.slow
@pytest.mark.parametrize("drift", [0, 3])
def test_noise_and_slow_drift_rarely_pass_for_a_step(drift):
    noise = np.random.default_rng(2).normal(size=(30, 350))
    assert sum(bool(steps_in(row + np.linspace(0, drift, 350))) for row in noise) <= 1


def test_a_step_between_two_levels_that_both_say_absent_is_no_change():
    scores = np.random.default_rng(0).normal(size=200) + np.repeat([-9, -5], 100)
    assert [len(steps_in(scores, neutral=level)) for level in (0, -7)] == [0, 1]


def test_constant_scores_have_no_step():
    assert steps_in(np.zeros(100)) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "truth", [{"joins": 90}, {"appears": 70, "disappears": 115}, {"disappears": 80}], ids=str
)
def test_a_run_locates_each_change(truth, tmp_path):
    result = fedsim.timing(people(), **TIMING, **truth, out=tmp_path)
    assert result.verdict == "leaks"
    assert [change.round for change in result.changes] == pytest.approx([*truth.values()], abs=3)
    assert all(abs(change.error) <= 3 for change in result.true_changes)
    assert fedsim.load(tmp_path) == result


@pytest.mark.slow
@pytest.mark.parametrize("nothing", [{}, {"joins": 90, "placebo": True}], ids=["none", "placebo"])
def test_a_run_with_no_change_reports_none(nothing, tmp_path):
    result = fedsim.timing(people(), **TIMING, **nothing, out=tmp_path)
    assert (result.changes, result.verdict) == ([], "not detected")
    assert "no change found" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"joins": 5}, "rounds 38 to 150 are scored"),
        ({"appears": 90, "disappears": 60}, "should come after"),
        ({"appears": 90, "joins": 90}, "not both"),
        ({"rounds": 40}, "takes 48 scored rounds"),
    ],
)
def test_an_impossible_timeline_is_refused(changes, message):
    with pytest.raises(fedsim.InputError, match=message):
        fedsim.timing(people(), **TIMING | changes)
