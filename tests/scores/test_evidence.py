import numpy as np
import pandas as pd
import pytest

import fedsim


def test_losses_count_the_other_way_and_members_stay_positive():
    losses = {"score": [0.1, 0.2, 0.8, 0.9], "truth": [1, 1, 0, 0]}
    result = fedsim.judge(**losses, lower_is_positive=True, threshold=0.1)
    assert (result.attacks[0].auc, result.tpr, result.fpr) == (1, 0.5, 0)


def test_scores_that_point_the_wrong_way_get_a_hint():
    result = fedsim.judge(score=np.arange(40), truth=np.arange(40) < 20)
    assert result.verdict == "not detected"
    assert "--lower-is-positive" in result.notes[0]
    assert "worse than guessing" in result.finding


def test_a_yes_or_no_attack_can_be_judged():
    assert fedsim.judge(score=[True, False], truth=[True, False], positive=True).attacks[0].auc == 1


@pytest.mark.parametrize(
    ("yes", "no", "positive"),
    [
        (True, False, None),
        (1.0, 0.0, None),
        (1, -1, None),
        ("Member", "non-member", None),
        ("train", "test", "TRAIN"),
        (2, 1, 2),
    ],
)
def test_the_positive_value_is_recognised_or_given(yes, no, positive):
    frame = pd.DataFrame({"s": [1, np.inf, -np.inf, 5], "t": [no, yes, no, yes]})
    assert fedsim.judge(frame, score="S", truth="t", positive=positive).attacks[0].auc == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"score": [1, np.nan]}, "row 2 .* is missing"),
        ({"score": ["a", "b"]}, "not numeric"),
        ({"score": [1, 2, 3]}, "one length"),
        ({"score": pd.Series([1, 2], [1, 0]), "truth": pd.Series([0, 1])}, "different indexes"),
        ({"truth": [1, 1]}, "exactly two values"),
        ({"truth": [1, None]}, "row 2 .* is missing"),
        ({"truth": [1, 2]}, "Say which is positive"),
        ({"truth": ["x", "y"]}, "Say which is positive"),
        ({"threshold": np.nan}, "--threshold cannot be nan"),
    ],
)
def test_bad_scores_are_refused(arguments, message):
    with pytest.raises(fedsim.InputError, match=message):
        fedsim.judge(**{"score": [1, 2], "truth": [0, 1]} | arguments)
