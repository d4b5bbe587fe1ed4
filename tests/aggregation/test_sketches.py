import hashlib
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fedsim import InputError, protocols
from fedsim.aggregation.cohort import Cohort
from fedsim.aggregation.sketched import Compressor, SketchedTraining
from fedsim.sketches import CountMin, CountSketch

both = pytest.mark.parametrize("kind", [CountMin, CountSketch])
keys = st.lists(st.integers(-(2**63), 2**64 - 1) | st.text("abé", max_size=3), max_size=20)


def slow_place(key, row, width, seed):
    """One key's column and sign, in whole numbers."""
    word = (
        key % 2**64
        if isinstance(key, int)
        else int.from_bytes(hashlib.sha256(key.encode()).digest()[:8], "little")
    )
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        word = (word ^ word >> shift) * factor % 2**64
    stream = hashlib.shake_256(b"fedsim sketch" + seed.to_bytes(8, "little")).digest(48 * (row + 1))
    a, b, c, d, e, f = np.frombuffer(stream[-48:], "<u8").tolist()
    high, low = divmod(word, 2**32)
    column = ((a * low + b * high + c) % 2**64 >> 32) * width >> 32
    return column, 1 if (d * low + e * high + f) % 2**64 >> 63 else -1


@both
@given(keys, st.integers(0, 2**64 - 1))
def test_the_table_equals_adding_keys_one_by_one(kind, stream, seed):
    sketch, expected = kind(3, 7, seed=seed), np.zeros((3, 7))
    sketch.add(stream)
    for key in stream:
        for row in range(3):
            column, sign = slow_place(key, row, 7, seed)
            expected[row, column] += sign if kind is CountSketch else 1
    np.testing.assert_array_equal(sketch.table, expected)


@given(keys)
def test_count_min_never_underestimates(stream):
    sketch, counts = CountMin(2, 4), Counter(stream)
    sketch.add(stream)
    assert (sketch.estimate(counts) >= list(counts.values())).all()


def test_a_count_sketch_keeps_its_stated_bound():
    values = np.random.default_rng(0).standard_cauchy(5_000)
    sketch = CountSketch.sized(0.1, 0.01, keys=5_000)
    sketch.add(np.arange(5_000), values)
    errors = sketch.estimate(np.arange(5_000)) - values
    assert 0 < np.abs(errors).max() <= 0.1 * np.linalg.norm(values)


def test_rows_collide_independently():
    first, second = CountMin(4, 64).locate(np.arange(2_000))[0][:2]
    collide = np.triu(np.equal.outer(first, first), 1)
    assert np.equal.outer(second, second)[collide].mean() == pytest.approx(1 / 64, rel=0.2)


@both
def test_a_merge_equals_one_sketch_fed_everything(kind):
    three, four, seven = (kind(4, 64) for _ in range(3))
    for sketch, times in [(three, 3), (four, 4), (seven, 7)]:
        sketch.add(["x"] * times)
    assert three + four == sum([three, four]) == seven != four
    assert (three + four).estimate("x").tolist() == [7]


@pytest.mark.parametrize(
    "other", [CountMin(4, 65), CountMin(5, 64), CountMin(4, 64, seed=1), CountSketch(4, 64)]
)
def test_sketches_with_other_hashes_do_not_merge(other):
    with pytest.raises(InputError, match="Cannot merge"):
        CountMin(4, 64) + other


@pytest.mark.slow
def test_hashes_agree_across_processes():
    code = """
from fedsim.sketches import CountMin
sketch = CountMin(3, 16)
sketch.add(list("abc"))
print(sketch.to_bytes().hex())
"""
    here = CountMin(3, 16)
    here.add(list("abc"))
    for hash_seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
        assert printed.strip() == here.to_bytes().hex()


@both
def test_bytes_round_trip_and_damaged_ones_are_refused(kind):
    sketch = kind(3, 5, seed=9)
    sketch.add(["a", 7], [2, 3])
    stored = sketch.to_bytes()
    assert kind.from_bytes(stored).estimate(["a", 7]).tolist() == sketch.estimate(["a", 7]).tolist()
    for damaged in (b"", stored[:-1], b"XXXX" + stored[4:]):
        with pytest.raises(InputError, match="not a whole"):
            kind.from_bytes(damaged)


@pytest.mark.parametrize(
    "call",
    [
        lambda: CountMin.sized(float("nan"), 0.1),
        lambda: CountSketch.sized(0.1, 0),
        lambda: CountSketch.sized(1e-6, 0.1),
        lambda: CountMin(0, 5),
        lambda: CountMin(2, 5).add(1.5),
        lambda: CountMin(2, 5).add(b"abc"),
        lambda: CountMin(2, 5).add(["a"], -1),
        lambda: CountSketch(2, 5).add(["a"], [1, 2]),
        lambda: CountSketch(2, 5).add(["a"], np.nan),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(InputError):
        call()


@both
@pytest.mark.parametrize("protocol", ["masked", "homomorphic"])
def test_sketches_add_up_exactly_under_a_protocol(kind, protocol):
    sketches = [kind(2, 8) for _ in range(3)]
    for client, sketch in enumerate(sketches):
        sketch.add(["x", "y", client], [700, client, 3])
    summed = protocols.aggregate(
        [sketch.table for sketch in sketches], protocol=protocol, limit=1000
    )
    merged = sketches[0] + sketches[1] + sketches[2]
    np.testing.assert_array_equal(sketches[0].with_table(summed.total).table, merged.table)


def test_the_compressor_equals_the_general_sketch():
    vector, compressor = np.random.default_rng(0).normal(size=600), Compressor(600, 10, seed=4)
    sketch = CountSketch(3, 20, seed=4)
    sketch.add(np.arange(600), vector)
    np.testing.assert_allclose(compressor.compress(vector), sketch.table.ravel())
    np.testing.assert_allclose(compressor.round_trip(vector), sketch.estimate(np.arange(600)))


@pytest.mark.slow
def test_error_feedback_delivers_in_time_what_top_k_holds_back():
    update = np.zeros(600)
    update[:20] = np.linspace(0.1, 1, 20)
    cohort = Cohort(
        lambda setup: SketchedTraining(setup, compression=4, top_k=10),
        protocols.Setup(size=600, clients=2, seed=0),
        lambda client: protocols.Contribution(update),
    )
    applied = np.array([cohort.aggregate(number).mean for number in range(1, 201)])
    assert (np.count_nonzero(applied, axis=1) == 10).all()
    np.testing.assert_allclose(applied.mean(axis=0), update, atol=0.05)


def test_count_mins_bound_holds_on_real_co_views(real_data):
    path = real_data / "movietweetings" / "ratings.dat.gz"
    ratings = pd.read_csv(path, sep=":", header=None, usecols=[0, 2], names=["user", "item"])
    ratings = ratings[ratings.item.isin(ratings.item.value_counts().index[:300])]
    views = sparse.csr_array(
        (np.ones(len(ratings)), [pd.factorize(ratings[c])[0] for c in ratings])
    )
    counts = (views.T @ views).toarray()[np.triu_indices(300)]
    sketch = CountMin.sized(0.001, 0.01, keys=len(counts))
    sketch.add(np.arange(len(counts)), counts)
    errors = sketch.estimate(np.arange(len(counts))) - counts
    assert 0 <= errors.min() < errors.max() <= 0.001 * counts.sum()
