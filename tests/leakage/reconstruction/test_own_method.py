import numpy as np
import pytest

import fedsim
from tests.leakage.reconstruction.cases import rows


def divide(observed):
    weights, biases = list(observed.gradients.values())[:2]
    unit = np.abs(biases).argmax()
    return weights[[unit]] / biases[unit]


def own_result(method, **changes):
    return rows(method=["division", method], batch_size=1, attacked_rounds=12, **changes)


def test_a_method_of_the_users_is_scored_like_the_others():
    own = own_result(divide).reconstructions[-1]
    assert (own.exact, own.certified) == (1, 0)
    assert own_result(divide, placebo=True).reconstructions[-1].exact == 0


def test_it_is_given_none_of_the_victims_records():
    assert own_result(lambda observed: observed.features[:1]).reconstructions[-1].exact == 0


def test_it_may_say_that_it_does_not_fit():
    def unfit(observed):
        raise NotImplementedError("it needs pictures")

    assert "it needs pictures" in own_result(unfit).unfit.values()


@pytest.mark.parametrize(
    "method",
    [
        lambda observed: np.zeros((1, 2)),
        lambda observed: observed.features,
        lambda observed: observed.features[:1] * np.nan,
    ],
)
def test_records_of_another_shape_or_number_are_refused(method):
    with pytest.raises(fedsim.InputError, match="It should give up to 1 record"):
        own_result(method)
