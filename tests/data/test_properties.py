import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsim.core.errors import InputError
from fedsim.data.properties import evaluate
from fedsim.data.table import Table

TABLE = Table.of_frame(
    pd.DataFrame(
        {
            "sex": ["Female", "Male", "Other", None],
            "age": [30.0, 50.0, 70.0, None],
            "pay": [">50K", "<=50K", "<=50K", ">50K"],
            "bmi>30": [True, False, False, True],
            "seen": ["2024-01-01", "2024-06-01", "2025-01-01", "2023-01-01"],
        }
    )
)


@pytest.mark.parametrize(
    ("expression", "rows"),
    [
        ("sex=Female", [0]),
        (" SEX == 'female' ", [0]),
        ("sex=Female|Other", [0, 2]),
        ("sex!=Male", [0, 2]),
        ("age>=50", [1, 2]),
        ("age>50", [2]),
        ("age<=50", [0, 1]),
        ("age<50", [0]),
        ("age=50", [1]),
        ("pay=>50K", [0, 3]),
        ("pay=<=50K", [1, 2]),
        ("bmi>30=true", [0, 3]),
        ("seen>=2024-06-01", [1, 2]),
    ],
)
def test_expressions_select_their_rows(expression, rows):
    assert evaluate(expression, TABLE).holds.nonzero()[0].tolist() == rows


def test_a_number_matches_however_it_is_written_but_a_code_only_exactly():
    table = Table.of_frame(pd.DataFrame({"x": ["1.5", "1.50", "2"], "zip": ["02139", "2139", "1"]}))
    assert evaluate("x=1.5", table).holds.tolist() == [True, True, False]
    assert evaluate("zip=2139", table).holds.tolist() == [False, True, False]


@pytest.mark.parametrize("expression", ["sex!=Male", "age<50"])
def test_a_missing_value_leaves_the_property_unknown(expression):
    assert evaluate(expression, TABLE).known.tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("sex", "Cannot read the property"),
        ("sex=", "Cannot read the property"),
        ("sx=Female", 'Did you mean "sex"'),
        ("sex=Femal", 'Did you mean "Female"'),
        ("sex=Male|Robot", 'has "Robot"'),
        ("age>100", "matches no row"),
        ("age>0", "matches every row"),
        ("age>nan", "needs numbers"),
        ("seen>=2024", "or whole dates"),
        ("sex>3", "needs numbers"),
    ],
)
def test_bad_expressions_are_refused_with_their_cause(expression, message):
    with pytest.raises(InputError, match=message):
        evaluate(expression, TABLE)


@given(st.lists(st.sampled_from(["sex", "age", "=", "<", "!", "|", " ", "50", "Male", "'"])))
def test_any_expression_is_refused_or_splits_the_rows(parts):
    try:
        found = evaluate("".join(parts), TABLE)
    except InputError:
        return
    assert 0 < found.holds.sum() < found.known.sum()


@pytest.mark.parametrize("bound", ["1.5e-05", "0.000015"])
def test_an_exponent_does_not_make_a_number_a_date(bound):
    table = Table.of_frame(pd.DataFrame({"dose": ["1.5e-05", "2.5e-05", "0.00001"]}))
    assert evaluate(f"dose>={bound}", table).holds.tolist() == [True, True, False]
