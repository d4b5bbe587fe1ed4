import csv
import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsim.core.errors import InputError
from fedsim.data import delimited, table
from fedsim.data.options import ReadOptions
from fedsim.data.sources import load

CLEAN = "age,rate,sex\n34,0.25,Female\n51,1500.5,Male\n28,,Female\n"


def read(folder, text, name="people.csv", required_column="sex"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(folder / name, required_column)


@pytest.mark.parametrize(
    "text",
    [
        "0,1\n" + "0.5,0.5\n" * 9 + "0,1\n",
        "title,year\n" + "Emma,1815\n" * 9 + "Notes from Underground,\n",
        "title,year\nNotes: a life,\n" + "Emma,1815\n" * 9,
    ],
)
def test_a_record_that_only_resembles_a_header_or_a_footnote_is_kept(tmp_path, text):
    assert len(read(tmp_path, text, required_column=text.partition(",")[0])) == 10


def assert_clean(found):
    assert [name.lower() for name in found.columns] == ["age", "rate", "sex"]
    np.testing.assert_array_equal(found.numbers(found.find("age")), [34, 51, 28])
    np.testing.assert_array_equal(found.numbers(found.find("rate")), [0.25, 1500.5, np.nan])
    assert found.categories(found.find("sex")).codes.tolist() == [0, 1, 0]


SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1500", "1.500"),
    "thousands commas": CLEAN.replace("1500.5", '"1,500.5"'),
    "currency": CLEAN.replace("1500.5", '"$1,500.50"'),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "title": "Staff, 2024\n\n" + CLEAN,
    "padded title": "sex,,\n,,\n" + CLEAN,
    "note that names the column": "Target,sex\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("Male\n", "Male\n\n  \n,,\n") + ",,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.replace("age,rate,sex", "AGE,Rate,Sex").replace(",Female", ",FEMALE.", 1),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "missing marker": CLEAN.replace("28,,", "28,N/A,"),
    "row index": ",age,rate,sex\n0,34,0.25,Female\n1,51,1500.5,Male\n2,28,,Female\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_table(tmp_path, form):
    assert_clean(read(tmp_path, SAVED_AS[form]))


def test_every_format_gives_the_clean_table(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    frame.to_parquet(tmp_path / "people.parquet")
    with pd.ExcelWriter(tmp_path / "people.XLSX", engine="openpyxl") as workbook:
        pd.DataFrame({"column": ["sex"], "meaning": ["As stated"]}).to_excel(
            workbook, sheet_name="About", index=False
        )
        frame.to_excel(workbook, sheet_name="Data", index=False, startrow=2, startcol=2)
    assert_clean(load(tmp_path / "people.parquet", "sex"))
    assert_clean(load(tmp_path / "people.XLSX", "sex"))
    assert_clean(read(tmp_path, gzip.compress(CLEAN.replace(",", "\t").encode()), "people.tsv.gz"))
    assert_clean(load(frame.set_axis([9, 9, 2]), "sex"))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "is empty"),
        ("age,sex\n", "a.csv", "has no rows"),
        ("age,Age,sex\n1,2,F\n", "a.csv", "two columns named"),
        ("age,,sex\n1,2,F\n", "a.csv", "Column 2 of a.csv has no name"),
        (CLEAN + "1,2\n", "a.csv", "Row 5 of a.csv has 2 fields"),
        (CLEAN + "1,2,F,extra\n", "a.csv", "Row 5 of a.csv has 4 fields"),
        (CLEAN + '1,2,"F\n3,4,M\n', "a.csv", "row 5 .* stray quote"),
        (CLEAN + "Total,1500.75,\n", "a.csv", "Row 5 of a.csv holds totals"),
        (CLEAN + ",Total,1500.75\n", "a.csv", "Row 5 of a.csv holds totals"),
        (CLEAN + "Source: the 2024 census,,\n1,,\n", "a.csv", "Row 5 of a.csv holds a footnote"),
        (CLEAN + CLEAN, "a.csv", "Row 5 of a.csv repeats the header"),
        (CLEAN.encode("utf-16"), "a.csv", "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "a.csv.gz", "Cannot read"),
        (CLEAN, "a.csv.gz", "Cannot read"),
        (CLEAN, "a.parquet", "Cannot read"),
        (CLEAN, "a.xlsx", "Cannot read"),
        (CLEAN, "a.pkl", "Use CSV, TSV, Parquet or xlsx"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, content, name, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, name)


def test_one_columns_commas_do_not_change_anothers_numbers(tmp_path):
    found = read(tmp_path, 'picks,pay,sex\n"1,2","45,000",F\n"2,3",900,M\n')
    assert found.numbers("pay").tolist() == [45_000, 900]


def test_a_sheet_with_decimal_commas_has_thousands_points(tmp_path):
    frame = pd.DataFrame({"rate": ["0,5", "2,25"], "pay": ["52.000", "900"], "sex": ["F", "M"]})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    assert load(tmp_path / "a.xlsx", "sex").numbers("pay").tolist() == [52_000, 900]


def test_two_sheets_that_both_fit_are_refused(tmp_path):
    workbook = openpyxl.Workbook()
    for sheet in (workbook.active, workbook.create_sheet("Other")):
        sheet.append(["age", "sex"])
        sheet.append([30, "F"])
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match='"Sheet" and "Other"'):
        load(tmp_path / "a.xlsx", "sex")
    assert load(tmp_path / "a.xlsx", options=ReadOptions(sheet="other")).reading.sheet == "Other"


def test_a_misspelt_column_gets_a_suggestion_even_under_a_title(tmp_path):
    found = read(tmp_path, "Staff\n" + CLEAN, required_column="sexx")
    with pytest.raises(InputError, match=r'No column "sexx" in people.csv. Did you mean "sex"\?'):
        found.find("sexx")


def test_sizes_past_the_limits_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_CELLS", 8)
    with pytest.raises(InputError, match="too large"):
        read(tmp_path, CLEAN)
    monkeypatch.setattr(delimited, "_MAX_LINE", 10)
    with pytest.raises(InputError, match="a line of over 10"):
        read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("name", "shape"), [("adult", (48842, 15)), ("mnist", (5000, 786)), ("digits", (1797, 66))]
)
def test_bundled_tables_load(name, shape):
    assert load(name, "").frame.shape == shape


@pytest.mark.slow
@given(
    st.lists(st.tuples(*[st.text('ab ,;"\n\t|é', max_size=6)] * 2), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
)
def test_quoted_cells_survive_any_separator(tmp_path_factory, rows, separator):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL)
    writer.writerows([("id", "sex", "note"), *(("x", *row) for row in rows)])
    found = read(tmp_path_factory.mktemp("cells"), text.getvalue())
    assert found.frame[["sex", "note"]].to_numpy().tolist() == [list(row) for row in rows]


@pytest.mark.parametrize("text", ["pay\n1\n2\n", ",Pay\n0,1\n1,2\n", "Salaries\n\npay\n1\n2\n"])
def test_a_lone_column_is_found_beside_an_index_or_under_a_title(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    table = load(tmp_path / "t.csv", "pay")
    assert table.numbers(table.find("pay")).tolist() == [1, 2]
