import numpy as np
import pandas as pd
import pytest

from fedsim.core.errors import InputError
from fedsim.data.encoding import encode
from fedsim.data.table import Table
from tests.support import people


def encoded(frame, fitted, **options):
    return encode(Table.of_frame(frame), list(frame), fit_rows=np.arange(fitted), **options)


def test_numbers_are_standardised_and_missing_ones_flagged():
    found = encoded(pd.DataFrame({"x": [1, 3, None, 1e6]}), fitted=3)
    np.testing.assert_allclose(found.features, [[-1, 0], [1, 0], [0, 1], [10, 0]], atol=1e-6)


def test_missing_is_a_category_and_rare_or_unseen_ones_are_zero():
    found = encoded(pd.DataFrame({"x": ["a"] * 6 + [None] * 5 + ["rare", "unseen"]}), fitted=12)
    assert found.features[[0, 6, 11, 12]].tolist() == [[1, 0], [0, 1], [0, 0], [0, 0]]


def test_rows_outside_the_fit_do_not_change_the_others():
    frame = people(200)
    changed = frame.copy()
    changed.loc[150:, ["skill", "job"]] = [1e9, "astronaut"]
    before, after = encoded(frame, 150).features, encoded(changed, 150).features
    np.testing.assert_array_equal(before[:150], after[:150])


def test_column_order_does_not_matter():
    frame = people(100)
    np.testing.assert_array_equal(
        encoded(frame, 100).features, encoded(frame.iloc[:, ::-1], 100).features
    )


def test_names_constants_and_row_numbers_are_left_out_and_listed():
    frame = pd.DataFrame({"name": [f"p{i}" for i in range(200)], "same": 0.1, "x": range(200)})
    found = encoded(frame.assign(square=frame.x**2), 200)
    assert list(found.unused.values()) == [["name"], ["same"], ["x"]]
    assert list(found.unused)[1:] == ["constant", "row numbers"]
    assert found.features.shape == (200, 1)


def test_codes_can_be_declared_categorical():
    frame = pd.DataFrame({"zip": [10, 20, 30] * 5})
    assert encoded(frame, 15, categorical={"zip"}).features[:3].tolist() == np.eye(3).tolist()
    assert encoded(frame.astype("category"), 15).features[:3].tolist() == np.eye(3).tolist()


@pytest.mark.parametrize(
    ("cells", "message"), [([1, np.inf], "row 2 .* is infinite"), ([1, 1], "nothing to learn from")]
)
def test_useless_inputs_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        encoded(pd.DataFrame({"x": cells}), 2)
