import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsim.core.errors import InputError
from fedsim.data.records import read_records
from fedsim.data.table import Table


def column(cells, mark="."):
    return Table(pd.DataFrame({"x": cells}, index=range(2, len(cells) + 2)), "a.csv", mark)


def test_spellings_of_one_category_are_merged_and_missing_ones_marked():
    found = column(["Café", " CAFE\u0301 ", "?", "tea", None, "1", "1.0"]).categories("x")
    assert found.codes.tolist() == [0, 0, -1, 1, -1, 2, 2]
    assert found.names == ["Café", "tea", "1"]


def test_leading_zeros_make_a_different_category():
    assert column(["02139", "2139"]).categories("x").codes.tolist() == [0, 1]


def test_words_are_not_numbers():
    assert column(["red", "green", "3"]).numbers("x") is None


def test_a_stray_word_among_numbers_is_named_with_its_row():
    with pytest.raises(InputError, match=r'"about 5" in column "x", row 4 of a.csv'):
        column(["1", "2", "about 5", "4", "5", "6"]).numbers("x")


def test_a_mark_that_may_be_decimal_or_thousands_is_refused():
    with pytest.raises(InputError, match="decimal mark or a thousands mark"):
        column(["1.234", "12"], mark=None).numbers("x")


@pytest.mark.parametrize(
    "dates",
    [
        ["2024-01-02", "2024-01-31"],
        ["02/01/2024", "31/01/2024"],
        ["1/2/2024", "1/31/2024"],
        ["02.01.2024", "31.01.2024"],
        ["1/2/24", "1/31/24"],
        ["02-Jan-24", "31-Jan-24"],
        ["1/2/2024 12:00 AM", "1/31/2024 12:00 AM"],
        ["2 Jan 2024", "31 Jan 2024"],
        ["Jan 2, 2024", "Jan 31, 2024"],
        pd.to_datetime(["2024-01-02", "2024-01-31"]),
    ],
)
def test_dates_become_days_however_they_are_spelt(dates):
    assert column(dates).numbers("x").tolist() == [19724, 19753]


def test_dates_that_read_both_ways_are_refused():
    with pytest.raises(InputError, match="day or the month first"):
        column(["01/02/2024", "03/04/2024"]).numbers("x")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["-$35.10", "$1,200"], [-35.1, 1200]),
        (["0,5", "1.250"], [0.5, 1250]),
        (np.array([0.1, 0.7], np.float32), [0.1, 0.7]),
        (pd.to_timedelta(["12h", "2D"]), [0.5, 2]),
        (pd.array([1, 2], "Int64"), [1, 2]),
    ],
)
def test_quantities_keep_the_value_that_their_owner_sees(cells, numbers):
    assert column(cells).numbers("x").tolist() == numbers


def test_a_named_index_is_a_column():
    frame = pd.DataFrame({"group": ["a", "b"], "x": [1, 2]}).set_index("group")
    assert Table.of_frame(frame).columns == ["group", "x"]


def test_nested_cells_are_refused():
    with pytest.raises(InputError, match="nested"):
        column([[1], [2]]).categories("x")


@pytest.mark.slow
@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=10))
def test_printed_numbers_are_read_back_exactly(values):
    np.testing.assert_array_equal(column(list(map(repr, values))).numbers("x"), values)


@pytest.mark.slow
@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=10))
def test_both_ways_to_group_digits_give_one_number(cents):
    english = [f"{cent / 100:,.2f}" for cent in cents]
    german = [text.translate(str.maketrans(",.", ".,")) for text in english]
    expected = [cent / 100 for cent in cents]
    assert column(english).numbers("x").tolist() == expected
    assert column(german, mark=",").numbers("x").tolist() == expected


def test_real_rows_that_differ_only_in_a_large_number_are_two_but_a_rounded_copy_is_a_copy():
    frame = pd.DataFrame(
        {"time": [1_700_000_001, 1_700_000_030, 5, 5], "x": [1, 1, 0.1, 0.1 + 1e-9]}
    )
    records = read_records([Table.of_frame(frame)], ["time", "x"])
    assert records.identities().tolist() == [0, 1, 2, 2]
    assert records.identities(generated=True).tolist() == [0, 0, 1, 1]
