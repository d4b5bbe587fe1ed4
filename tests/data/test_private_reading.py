"""Under an ε, one more row is read by itself or refused. It never changes the others."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedsim
from fedsim import synth
from fedsim.core.errors import InputError
from fedsim.data.options import ReadOptions
from fedsim.data.sources import load

SPELLINGS = ["1,100", "1.100", "1,5", "2.5", "7", "(12)", "-3", "1.000,5", "1,000.5", "40-", "x"]


def saved(path, cells, separator=","):
    pd.DataFrame({"pay": cells, "sex": "F"}).to_csv(path, sep=separator, index=False)
    return path


def releases(path, **more):
    shared = {"epsilon": 1000, "seed": 0, **more}
    generator = {"bounds": {"pay": "0:2000"}, "output": path.with_suffix(".safetensors")}
    return {
        "counts": lambda: fedsim.counts(path, column="pay", bins=100, clients=3, **shared),
        "median": lambda: fedsim.median(
            path, column="pay", low=0, high=2000, resolution=1, unencrypted=True, **shared
        ),
        "fit": lambda: synth.fit(path, epochs=1, clusters=1, **generator, **shared),
    }


@pytest.mark.slow
@pytest.mark.parametrize("command", ["counts", "median", "fit"])
def test_a_row_with_the_other_decimal_mark_is_refused(tmp_path, command):
    path = saved(tmp_path / "t.csv", ["1,100"] * 50 + ["1,5"])
    with pytest.raises(InputError, match=r'"1,5" in .* row 52 .* --decimal-mark comma'):
        releases(path)[command]()


def test_the_flag_or_the_separator_gives_the_mark(tmp_path):
    plain = saved(tmp_path / "a.csv", ["1,100"] * 50)
    mixed = saved(tmp_path / "b.csv", ["1,100"] * 50 + ["1,5"])
    assert releases(plain)["counts"]().histograms[0].exact == [0, 50]
    assert releases(mixed, decimal_mark="comma")["counts"]().histograms[0].exact == [51, 0]
    assert releases(plain)["median"]().exact_median == 1100


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(SPELLINGS), min_size=1, max_size=2),
    st.lists(st.sampled_from(SPELLINGS), min_size=2, max_size=2, unique=True),
    st.sampled_from(",;\t"),
)
def test_shared_rows_have_one_value_in_all_neighbours(tmp_path_factory, shared, extras, separator):
    path, readings = tmp_path_factory.mktemp("neighbours") / "t.csv", set()
    for extra in ([], extras[:1], extras[1:]):
        try:
            file = saved(path, shared * 5 + extra, separator)
            numbers = load(file, "pay", options=ReadOptions(private=True)).numbers("pay")
        except InputError:
            continue
        if numbers is not None:
            readings.add(tuple(numbers[: len(shared)]))
    assert len(readings) <= 1


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "cause"), [("30.5", "a fraction"), ("030", "leading zeros")])
def test_one_row_cannot_decide_what_a_generators_column_holds(tmp_path, cell, cause):
    path = saved(tmp_path / "t.csv", [*map(str, np.arange(200) % 3 + 30), cell])
    with pytest.raises(InputError, match=rf"Only the value in .* row 202 .* has {cause}"):
        synth.fit(path, epsilon=100, output=tmp_path / "g.safetensors")
