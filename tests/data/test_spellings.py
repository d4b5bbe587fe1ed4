"""Files that hold the same values in other spellings, and files past the limits."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import fedsim
from fedsim import table
from fedsim.core.errors import InputError
from fedsim.data import reading
from fedsim.data.edges import read_edges
from fedsim.data.records import read_column
from fedsim.data.sources import load
from fedsim.data.table import Table
from fedsim.jobs.experiment_files import read_experiment
from fedsim.leakage.settings import RunSettings
from fedsim.tabular import hierarchies
from fedsim.tabular.attributes import Attribute
from fedsim.trained.predictions import answer_columns, read_answers

BODY = "34,70.5,F\n51,80,M\n28,,F\n40,61,M\n"


@pytest.fixture
def file(tmp_path):
    def write(text, name="t.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def of(**columns):
    return Table.of_frame(pd.DataFrame(columns))


@pytest.mark.parametrize(
    "row", ["years,kg,", "(years),[kg/m2],-", "-,-,", ",%,", "---,---,---", "int,float,text"]
)
def test_a_row_of_units_is_refused(file, row):
    with pytest.raises(InputError, match=r"Row 2 of t\.csv holds units"):
        load(file(f"age,weight,sex\n{row}\n{BODY}"), "sex")


@pytest.mark.parametrize("row", ["-,-,F", "unknown,?,X", "*,*,*", "90+,,", "?,NA,", '"[20, 29]",,'])
def test_an_odd_first_record_stays_a_record(file, row):
    assert len(load(file(f"age,weight,sex\n{row}\n{BODY}"), "sex")) == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["1980-01-02", "1980-01-31"], ["02/01/1980", "31/01/1980"]),
        (["1980-01-02", "1980-01-31"], ["Jan 2, 1980", "Jan 31, 1980"]),
        (["49.7", "1129.35"], ["49,70", "1.129,35"]),
        (["49.7", "1129.35"], ["4.97E+01", "$1,129.35"]),
    ],
)
def test_a_hierarchy_may_spell_values_its_own_way(ours, theirs):
    rows = [["value", "band"], [theirs[1], "late"], [theirs[0], "early"]]
    found = hierarchies.from_rows(rows, Attribute.of(of(x=ours), "x"), "h.csv")
    assert found.levels[1][:2] == ["early", "late"]
    released, known = pd.DataFrame({"x": ["late", "early"]}), pd.DataFrame({"x": ours})
    linked = table.link(released, known, on="x", hierarchy={"x": pd.DataFrame(rows[1:])})
    assert {(each.left, each.right) for each in linked.matches} == {(1, 2), (2, 1)}


def test_a_hierarchy_whose_dates_read_both_ways_is_refused():
    with pytest.raises(InputError, match="day or the month first"):
        hierarchies.from_rows([["02/01/1980", "*"]], Attribute.of(of(x=["1980-01-02"]), "x"), "h")


def test_an_empty_column_with_a_hierarchy_is_anonymized():
    people = pd.DataFrame({"town": ["", ""], "sex": ["F", "F"]})
    tree = pd.DataFrame([["Bern", "*"]])
    assert table.anonymize(people, qi="town,sex", k=2, hierarchy={"town": tree}).k == 2


@pytest.mark.slow
def test_dates_in_one_file_and_day_numbers_in_another_are_refused():
    dates, serials = of(born=["1980-01-02", "1981-01-31"]), of(born=[29222, 29617])
    with pytest.raises(InputError, match="day numbers"):
        read_column([dates, serials], "born")
    with pytest.raises(InputError, match="day numbers"):
        table.link(serials.frame, dates.frame, on="born")
    assert (
        len(table.link(pd.DataFrame({"born": [1980, 1981]}), dates.frame, on="born").matches) == 2
    )


def test_bits_and_truths_that_numpy_saved_are_read(file):
    rows = np.column_stack([np.arange(20), np.arange(20) >= 10])
    np.savetxt(text := io.StringIO(), rows, delimiter=",", header="score,bit", comments="")
    path = file(text.getvalue())
    assert load(path, "bit").bits("bit").tolist() == [False] * 10 + [True] * 10
    assert fedsim.judge(path, score="score", truth="bit").attacks[0].auc == 1


def test_a_column_that_is_not_numbers_is_refused_with_a_cell():
    with pytest.raises(InputError, match=r'row 2 has "\[0.3\]"'):
        of(x=["0,5", "[0.3]"]).complete_numbers("x")


def test_predictions_of_0_and_1_answer_labels_of_false_and_true():
    classes = ["False", "True"]
    assert answer_columns(of(p_1=[0.2], p_0=[0.8]), classes) == ["p_0", "p_1"]
    assert read_answers(of(pred=[1, 0]), ["pred"], classes, 2).tolist() == [[0, 1], [1, 0]]


def test_export_details_above_a_header_are_not_ties(file):
    rows = reading.read_rows(file("Exported by,Ann\nsource,target\nBob,Cy\n"))
    assert read_edges(rows).names == ["Bob", "Cy"]


@pytest.mark.parametrize("name", ["~$people.xlsx", "x" * 300, "x" * 300 + ".csv", "~a\0.csv"])
def test_a_name_that_is_no_file_is_refused(name):
    with pytest.raises(InputError, match=r"No file|Cannot use"):
        load(name, "")


@pytest.mark.parametrize(
    "text", ["a" + ".a" * 400_000 + " = 1", "a = " + "[" * 40 + "]" * 40], ids=len
)
def test_a_deeply_nested_experiment_is_refused(file, text):
    with pytest.raises(InputError, match="nested over 32 deep"):
        read_experiment(file(text, "e.toml"), RunSettings)


def test_big_endian_arrays_are_read(tmp_path):
    np.savez(tmp_path / "t.npz", x=np.array([3, 4, 3], ">i4"))
    assert load(tmp_path / "t.npz", "x").texts("x") == ["3", "4", "3"]


def test_a_deeply_nested_result_is_refused(file):
    text = json.dumps({"format": 1, "settings": json.loads("[" * 40 + "]" * 40)})
    with pytest.raises(InputError, match="nested over 32 deep"):
        fedsim.load(file(text, "result.json"))


def test_archives_and_runs_of_empty_rows_past_the_limits_are_refused(file, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_UNPACKED_BYTES", 100)
    monkeypatch.setattr(reading, "_MAX_EMPTY_ROWS", 3)
    pd.DataFrame({"x": [1]}).to_excel(tmp_path / "t.xlsx")
    np.savez(tmp_path / "t.npz", x=np.zeros(50))
    for name in ("t.xlsx", "t.npz"):
        with pytest.raises(InputError, match="unpacks to over 100 bytes"):
            load(tmp_path / name, "x")
    assert len(load(file("x\n" + "1\n\n\n" * 4), "x")) == 4
    with pytest.raises(InputError, match="over 3 empty rows"):
        load(file("x\n1\n" + "\n" * 4), "x")
