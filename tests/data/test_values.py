"""A cell has the value that its owner sees, in every command."""

from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedsim import table
from fedsim.core.errors import InputError
from fedsim.data.encoding import encode, replay
from fedsim.data.options import ReadOptions
from fedsim.data.records import read_column
from fedsim.data.sources import load
from fedsim.leakage.population import populate
from fedsim.leakage.settings import RunSettings

CODES = pd.DataFrame({"code": ["250", "250.0", "250.00"] * 6, "sex": ["F", "M"] * 9})


def column(cells):
    return load(pd.DataFrame({"x": cells}))


def test_whole_numbers_beside_a_null_keep_their_digits(tmp_path):
    ids = [2**60 + 1, 2**60 + 2, 2**60 + 3, None]
    pq.write_table(pa.table({"id": ids, "zip": [2139, None, 2139, 7]}), tmp_path / "t.parquet")
    found = load(tmp_path / "t.parquet")
    assert found.categories("id").names == list(map(str, ids[:3]))
    assert found.texts("zip") == ["2139", "", "2139", "7"]
    assert table.risk(tmp_path / "t.parquet", qi="id").unique == 4


def test_a_sheet_gives_the_zeros_and_the_dates_that_it_shows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["zip", "long", "pay", "born"])
    book.active.append([2141, 21411234, 7.125, datetime(2020, 3, 4)])
    for cell, layout in {"A2": "00000", "B2": "00000\\-0000", "C2": "0.00"}.items():
        book.active[cell].number_format = layout
    book.save(tmp_path / "t.xlsx")
    shown = ["02141", "02141-1234", "7.125", "2020-03-04"]
    assert load(tmp_path / "t.xlsx").frame.iloc[0].tolist() == shown


def test_a_date_is_the_one_in_its_own_zone(tmp_path):
    days = pd.to_datetime(["2020-03-04", "2020-07-04"])
    pd.DataFrame({"x": days.tz_localize("Europe/Berlin")}).to_parquet(tmp_path / "t.parquet")
    assert load(tmp_path / "t.parquet").numbers("x").tolist() == [18325, 18447]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["04Mar2020", "05MAR2020:12:00:00"], [18325, 18326.5]),
        (["2020-03-04", "13/03/2020", "4 Mar 2020"], [18325, 18334, 18325]),
        (["1\u2019250.50", "7"], [1250.5, 7]),
        (["₹1,250.50", "₹12,34,567"], [1250.5, 1234567]),
        (["CHF 1'250.50", "12 CHF", "3"], [1250.5, 12, 3]),
        (["12 EUR", "€3"], [12, 3]),
        (["1", "#DIV/0!", "#REF!"], [1, np.nan, np.nan]),
    ],
)
def test_more_spellings_are_quantities(cells, numbers):
    np.testing.assert_array_equal(column(cells).numbers("x"), numbers)


@pytest.mark.parametrize(
    "cells",
    [
        ["2020-03-14", "14/03/2020", "2021-05-26", "26 May 2021"],
        ["5", "5.000", "1200", "1,200", "#DIV/0!", "#VALUE!"],
    ],
)
def test_risk_and_anonymize_read_a_column_alike(cells):
    frame = pd.DataFrame({"x": cells})
    assert table.risk(frame, qi="x").k == 2
    assert table.anonymize(frame, qi="x", k=2).classes == len(cells) // 2


@pytest.mark.parametrize("other", ["€10", "10 CHF", "10%"])
def test_equal_numbers_in_two_units_are_two_values(other):
    frame = pd.DataFrame({"x": ["$10", "10 USD", "$10.00", "10", other]})
    found = table.risk(frame, qi="x")
    assert (found.k, found.classes) == (1, 2)
    with pytest.raises(InputError, match=r"row 5 .* has another unit than the others' \$"):
        load(frame).numbers("x")


def test_a_stray_word_does_not_split_the_numbers_around_it():
    found = table.risk(pd.DataFrame({"x": ["1200", "1,200"] * 4 + ["ask"]}), qi="x")
    assert (found.classes, found.unique) == (2, 1)
    assert '"ask" cannot be read' in found.notes[0]


@pytest.mark.parametrize("cells", [["2020-03-04", "04/03/2020"], ["31/01/2020", "01/31/2020"]])
def test_dates_that_may_be_equal_in_two_spellings_are_refused(cells):
    with pytest.raises(InputError, match="Write the column's dates as"):
        table.risk(pd.DataFrame({"x": cells}), qi="x")


def test_declared_codes_keep_their_decimals_in_a_release(tmp_path):
    assert table.risk(CODES, qi="code").classes == 1
    assert table.risk(CODES, qi="code", categorical="code").classes == 3
    for method in ("optimal", "mondrian"):
        settings = {"qi": "code", "categorical": "code", "k": 6, "method": method}
        found = table.anonymize(CODES, **settings, output=tmp_path / "out.csv")
        assert (found.classes, set(found.released.code)) == (3, set(CODES.code))


def test_declared_codes_keep_their_decimals_for_a_model():
    found = load(CODES, options=ReadOptions(categorical=("code",)))
    encoded = encode(found, ["code"], fit_rows=np.arange(18), categorical=["code"])
    np.testing.assert_array_equal(encoded.features, np.tile(np.eye(3), (6, 1)))
    np.testing.assert_array_equal(replay(encoded.inputs, load(CODES)), encoded.features)
    assert read_column([found], "code", categorical=True)[0].values == ["250", "250.0", "250.00"]


def test_a_declared_code_matches_another_tools_spelling_of_it():
    options = ReadOptions(categorical=("x",))
    tables = [load(pd.DataFrame({"x": x}), options=options) for x in (["1", "2"], ["1.0", "2.0"])]
    assert read_column(tables, "x", categorical=True)[1].tolist() == [0, 1, 0, 1]


def test_rows_without_any_flag_are_counted_apart_from_missing_ones():
    rng = np.random.default_rng(0)
    flags = [[1, 0]] * 200 + [[0, 1]] * 200 + [[0, 0]] * 90 + [[1, 1]] * 7 + [[np.nan, 0]] * 3
    found = load(pd.DataFrame(flags, columns=["a", "b"]).assign(x=rng.random(500)))
    notes = populate(found, RunSettings(label="a,b", attack="membership", clients=2)).notes
    assert any("90 of 500" in note and "--task multilabel" in note for note in notes)
    assert any("count as the first: 7" in note for note in notes)
    assert (found.reading.used, sorted(found.reading.left_out.values())) == (407, [3, 90])
