"""What a cell, a label or a condition on cells may say."""

import math
import operator
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fedsim.core.errors import InputError
from fedsim.data import cells
from fedsim.data.properties import evaluate
from fedsim.data.table import Table, category_key
from fedsim.tabular import crosstab, hierarchies, labels
from fedsim.tabular.attributes import Attribute
from fedsim.tabular.covering import covers
from tests.parsers.support import nearly, unless_refused

CELLS = nearly("2024", "31", "01", "Jan", "2024-01-31", "1/2/24", *",./-:$%eT*()", most=4)
LABELS = nearly("20", "2024", "2024-01-31", " to ", ">=", "(other)", *"[]()-,<+*{}|", most=5)
RELATIONS = {">=": operator.ge, "<": operator.lt, "=": operator.eq, "!=": operator.ne}
GRID = crosstab.from_grid([["", "a", "b", "Total"], ["x", "*", "*", "9"], ["y", "1", "2", "3"]])


def column(cells):
    return Table.of_frame(pd.DataFrame({"x": cells}))


NUMBERS, DAYS = (
    Attribute.of(column(cells), "x") for cells in ([0, 20, 2024], ["2024-01-31", "1999-12-01"])
)


@pytest.mark.slow
@given(
    st.lists(st.dates(date(1900, 1, 1), date(2100, 1, 1)), max_size=3),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"]),
)
def test_dates_read_back_once_one_shows_the_order(days, layout):
    days = [*days, date(2024, 1, 31)]
    found = column([day.strftime(layout) for day in days]).numbers("x")
    assert found.tolist() == [(day - date(1970, 1, 1)).days for day in days]


@pytest.mark.slow
@given(st.lists(st.integers(-(10**8), 10**8)), st.sampled_from(["{:,.2f}", "${:,.2f}", "{:.2f}%"]))
def test_amounts_read_back_as_an_accountant_writes_them(cents, layout):
    amounts = [each / 100 for each in [*cents, 150, -30]]
    cells = [(f"({layout})" if each < 0 else layout).format(abs(each)) for each in amounts]
    assert column(cells).numbers("x").tolist() == amounts
    trailing = [f"{abs(each):,.2f}" + "-" * (each < 0) for each in amounts]
    assert column(trailing).numbers("x").tolist() == amounts


def test_a_year_of_two_digits_is_refused_where_it_may_be_a_birth_or_lie_ahead():
    days = column(["1/31/69", "1/31/24", "12/31/39"]).numbers("x")
    assert [date.fromordinal(719_163 + int(day)).year for day in days] == [1969, 2024, 2039]
    with pytest.raises(InputError, match=r'"31-Jan-55" .* this century or in the last'):
        column(["31-Jan-85", "31-Jan-55"]).numbers("x")
    assert column(["31-Jan-2055"]).numbers("x") > 30_000


def test_brackets_that_may_mean_something_else_are_no_minus_sign():
    assert column(["(1)", "(2)"]).numbers("x") is None
    assert column(["64", "65-"]).numbers("x") is None
    assert column(["(30)", "(50)", "7", "-8"]).numbers("x") is None
    assert column(["(20,30)", "(30,40)", "45"]).numbers("x") is None
    assert column(["(20,30)", "4,50"]).numbers("x").tolist() == [-20.3, 4.5]
    with pytest.raises(InputError, match="not a number like the others"):
        column([*"56789", "(1)"]).numbers("x")


@pytest.mark.slow
@given(st.lists(CELLS, min_size=1, max_size=3))
def test_any_cells_are_numbers_or_categories_or_refused(cells):
    numbers = unless_refused(column(cells).numbers, "x")
    assert numbers is None or numbers.shape == (len(cells),)
    attribute = Attribute.of(column(cells), "x")
    assert set(attribute.codes) - {-1} == set(range(len(attribute)))


@given(st.integers(-(10**14), 10**14), st.sampled_from(["{}", "{:.1f}", "{:.18e}", "{:.15E}"]))
def test_a_whole_number_is_one_category_however_it_is_printed(number, layout):
    assert category_key(layout.format(number)) == str(number)


@pytest.mark.slow
@given(st.integers(1, 8), st.sampled_from(sorted(RELATIONS)), st.sampled_from(["", " "]))
def test_a_comparison_selects_what_python_would(bound, relation, space):
    found = evaluate(space.join(["X", relation, str(bound)]), column([*map(str, range(10))]))
    assert found.holds.tolist() == [RELATIONS[relation](each, bound) for each in range(10)]


@given(st.lists(st.text("ab,", min_size=1, max_size=3), min_size=2, max_size=4))
def test_a_set_reads_back(values):
    assert labels.members(labels.of_set(values)) == values


@given(st.sampled_from([NUMBERS, DAYS]), LABELS)
def test_any_label_covers_some_of_the_known_values_or_none(known, label):
    found = covers([category_key(label)], known, {}, unknown_fits=False)
    assert found.shape == (2, len(known) + 1)


@given(st.lists(st.lists(LABELS, max_size=2), min_size=3, max_size=3), st.lists(CELLS, max_size=1))
def test_any_hierarchy_labels_every_value_or_is_refused(upper, others):
    rows = [
        [first, *rest] for first, rest in zip([*others, "0", "20", "2024"], upper, strict=False)
    ]
    found = unless_refused(hierarchies.from_rows, rows, NUMBERS, "h.csv")
    assert found is None or set(map(len, found.levels)) == {len(NUMBERS) + 1}


@given(st.integers(1, 10**6), st.integers(1, 9), st.sampled_from(["x,a", "A, X"]))
def test_a_fact_reads_back(low, more, place):
    def limits(value):
        return GRID.limits((0, math.inf), [f"{place}={value}"])[0][0]

    assert limits(f"{low:,}") == (low, low)
    assert limits(f"{low}-{low + more}") == (low, low + more)
    assert limits(f"<{low}") == (0, low - 1)


@given(st.sampled_from(["", "x,a=", "y,b="]), LABELS)
@example("x,a=", ">1e999")
def test_any_fact_gives_ordered_limits_or_is_refused(start, rest):
    found = unless_refused(GRID.limits, (0, math.inf), [start + rest])
    assert found is None or (np.diff(np.array(found[0], float)) >= 0).all()


@given(st.lists(st.lists(st.sampled_from(["n", "Total", "1", "*", ""]), max_size=3), max_size=4))
def test_any_rows_are_cells_with_places_or_refused(rows):
    for found in (
        unless_refused(crosstab.from_grid, rows),
        unless_refused(crosstab.from_list, rows, "n"),
    ):
        assert found is None or len(found.places) == len(found.cells) > 0


@given(st.lists(st.from_regex(cells._PLAIN, fullmatch=True), min_size=1, unique=True))
def test_plain_numbers_read_as_they_do_beside_a_missing_one(texts):
    """The missing cell makes the reader take its slow way."""
    fast, slow = (
        cells.parse_quantities(pd.Series(each, dtype=str), np.ones(len(each), int), ".").values
        for each in (texts, [*texts, "nan"])
    )
    assert fast.tolist() == slow[:-1].tolist() == list(map(float, texts))
