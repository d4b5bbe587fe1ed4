import zipfile

import openpyxl
import pandas as pd
import pytest

from fedsim.core.errors import InputError
from fedsim.data.reading import read_rows
from fedsim.data.sources import load


def workbook(path, *sheets, merged=()):
    book = openpyxl.Workbook()
    for at, rows in enumerate(sheets):
        sheet = book.create_sheet() if at else book.active
        for row in rows:
            sheet.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    frame = pd.DataFrame({"sex": list("FFFMM"), "town": list("aabbb"), "age": [1, 2, 3, 4, 5]})
    frame.set_index(["sex", "town", "age"]).assign(x=1).to_excel(tmp_path / "a.xlsx")
    found = load(tmp_path / "a.xlsx", "sex")
    assert {name: found.texts(name) for name in frame} == frame.astype(str).to_dict("list")
    assert read_rows(tmp_path / "a.xlsx").rows[2] == ["F", "a", "2", "1"]


def test_a_merged_title_and_a_tall_header_add_no_rows(tmp_path):
    rows = [["Staff"], ["age", "sex"], [], [30, "F"], [None, "M"], [40]]
    path = workbook(tmp_path / "a.xlsx", rows, merged=["A1:B1", "A2:A3", "B2:B3", "B5:B6"])
    found = load(path, "sex")
    assert (found.texts("age"), found.texts("sex")) == (["30", "", "40"], ["F", "M", "M"])


def test_a_row_of_units_beside_merged_names_is_no_record(tmp_path):
    rows = [["town", "sex", "income"], [None, None, "(USD)"], *[["a", "F", 10]] * 6]
    with pytest.raises(InputError, match=r"Row 2 of a\.xlsx holds units"):
        load(workbook(tmp_path / "a.xlsx", rows, merged=["A1:A2", "B1:B2"]), "sex")


def test_a_formula_without_a_value_is_refused_only_in_the_table_that_is_read(tmp_path):
    plain, formulas = (
        [["=TODAY()"], ["age", "sex"], [30, "F"]],
        [["born", "days"], [1990, "=A2*365"]],
    )
    path = workbook(tmp_path / "a.xlsx", plain, formulas)
    assert load(path, "sex").texts("age") == ["30"]
    with pytest.raises(InputError, match=r"cell B2 of a\.xlsx has never been calculated"):
        load(path, "born")


@pytest.mark.parametrize(("kind", "value"), [("n", "2"), ("str", "")])
def test_a_calculated_formula_gives_its_value(tmp_path, kind, value):
    path = workbook(tmp_path / "a.xlsx", [["a", "b"], [1, 777]])
    cell = f'<c r="B2" t="{kind}"><f>A2+1</f><v>{value}</v></c>'.encode()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'<c r="B2" t="n"><v>777</v></c>', cell))
    assert load(tmp_path / "b.xlsx", "a").texts("b") == [value]
