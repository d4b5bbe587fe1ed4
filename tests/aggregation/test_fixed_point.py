import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsim.aggregation.fixed_point import FixedPoint
from fedsim.aggregation.protocol import AggregationError, Contribution, Setup
from fedsim.aggregation.wire import Traffic
from fedsim.core.errors import InputError


def summed(encoding, values, weight, copies=1):
    words = encoding.encode(Contribution(np.array(values, float), weight)) * np.uint32(copies)
    return encoding.decode(words, range(copies), Traffic(1, exchange=None))


def test_a_sum_that_might_wrap_is_refused_before_the_round():
    six = FixedPoint(Setup(size=2, clients=6, max_weight=10_000), bits=16)
    assert summed(six, [8, -8], 10_000, copies=6).mean.tolist() == [8, -8]
    with pytest.raises(InputError, match="could overflow"):
        FixedPoint(Setup(size=2, clients=7, max_weight=10_000), bits=16)


@pytest.mark.slow
@given(st.integers(2, 10_000), st.integers(1, 10_000), st.sampled_from([0.5, 8, 1024]))
def test_the_finest_encoding_holds_the_largest_sum_and_no_finer_one_would(clients, weight, limit):
    setup = Setup(size=2, clients=clients, max_weight=weight, limit=limit)
    encoding = FixedPoint.finest(setup)
    assert summed(encoding, [limit, -limit], weight, clients).mean.tolist() == [limit, -limit]
    with pytest.raises(InputError):
        FixedPoint(setup, encoding.bits + 1)


def test_long_vectors_are_rounded_like_single_values():
    values = np.random.default_rng(0).uniform(-8, 8, 70_000)
    encoding = FixedPoint.finest(Setup(size=len(values), clients=2, max_weight=3))
    expected = [round(value * 3 / encoding.step) * encoding.step for value in values.tolist()]
    assert summed(encoding, values, 3).total.tolist() == expected


def test_clipped_values_are_counted():
    result = summed(FixedPoint.finest(Setup(size=2, clients=2)), [3, 50], 1)
    assert (result.mean.tolist(), result.clipped) == ([3, 8], 1)


@pytest.mark.parametrize(
    ("values", "weight", "message"),
    [
        ([1, np.nan], 1, "NaN"),
        ([-np.inf, 1], 1, "NaN"),
        ([1, 1], 6, "from 0 to 5"),
        ([1], 1, "does not hold 2 values"),
    ],
)
def test_what_cannot_be_encoded_is_refused(values, weight, message):
    with pytest.raises(AggregationError, match=message):
        summed(FixedPoint.finest(Setup(size=2, clients=2, max_weight=5)), values, weight)
