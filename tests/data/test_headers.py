"""Finding the header, and the flags that settle it."""

import json
import re
import tomllib

import pandas as pd
import pytest

import fedsim
from fedsim import table
from fedsim.analytics.commands.tally import _items
from fedsim.analytics.tally.messages import RoundSpec
from fedsim.core.errors import InputError
from fedsim.data.options import ReadOptions
from fedsim.data.sources import load
from fedsim.leakage.settings import RunSettings
from tests.support import people

ROWS = "30,no,M\n30,no,F\n41,no,M\n41,smoker,F\n52,no,M\n52,no,F\n63,no,M\n63,no,F\n"
HEADER = "age,smoker,sex\n"
NAMES = "age,smoker,sex"


@pytest.fixture
def file(tmp_path):
    def write(text, name="t.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        return tmp_path / name

    return write


def indexed(text):
    return "".join(f"{at - 1 if at else ''},{line}\n" for at, line in enumerate(text.split()))


@pytest.mark.parametrize("title", ["", "Clinic\n\n", "Exported by,Ann,,\nFilter,smoker,,\n"])
def test_a_record_that_holds_a_columns_name_is_not_the_header(file, tmp_path, title):
    path = file(title + indexed(HEADER + ROWS))
    found = table.risk(path, qi="smoker")
    assert (found.rows, found.k, found.reading[0].header_row) == (8, 1, title.count("\n") + 1)
    table.anonymize(path, qi="smoker", k=4, output=tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().startswith(HEADER)


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "Clinic\n" + ROWS,
        "41,smoker,F\n" + ROWS,
        "1.0,1.0,0.5\n0.0,1.0,0.7\n1.0,0.0,0.2\n",
        "196\t242\t3\n186\t302\t4\n22\t377\t1\n",
        "Ann,2020-03-04\nBob,2021-05-06\nCy,2019-01-02\n",
        "red,small\nblue,large\nred,large\nblue,small\nred,small\n",
    ],
)
@pytest.mark.parametrize("required", ["", "smoker", "age"])
def test_a_missing_header_is_named(file, text, required):
    with pytest.raises(InputError, match=r"header of t\.csv seems to be missing.* --columns"):
        load(file(text), required)


@pytest.mark.parametrize("header", ["0,1,2", "age,2020,2021", "x1,x2,x3"])
def test_numbered_columns_are_a_header(file, header):
    assert load(file(f"{header}\n" + "5,7,9\n8,3,1\n" * 3)).columns == header.split(",")


def test_numbered_questions_are_a_header_beside_a_column_that_was_named(file):
    assert len(load(file("sex,1,2,3\n" + "F,1,2,3\nM,3,1,2\n" * 3), "sex")) == 6


def test_a_merged_row_above_the_header_points_to_the_flag(file):
    with pytest.raises(InputError, match="--header-row"):
        load(file("Stay,Person,Person\n" + HEADER + ROWS))


def test_columns_name_a_file_without_a_header_and_leave_one_with_it_alone(file):
    bare, headed = file(ROWS), file(HEADER + ROWS, "h.csv")
    for path, row in ((bare, 0), (headed, 1)):
        found = table.risk(path, qi="smoker", columns=NAMES)
        assert (found.rows, found.k, found.reading[0].header_row) == (8, 1, row)
    with pytest.raises(InputError, match="3 columns, but --columns names 2"):
        table.risk(bare, qi="age", columns="age,sex")
    with pytest.raises(InputError, match="looks like a header, but --columns gives other names"):
        table.risk(headed, qi="a", columns="a,b,c")


def test_columns_still_choose_among_a_headers_names(file):
    assert table.identifiers(file(HEADER + ROWS), columns="sex").sets[0].columns == ["sex"]
    assert table.identifiers(file(ROWS), columns=NAMES).unique_by_all == 8


def test_ties_and_counts_take_the_flags_too(file):
    ties = "Ann:Bob\nBob:Cy\nCy:Di\n"
    assert table.graph(file(ties), separator=":", columns="a,b").ties == 3
    found = table.graph(file("Club\nwho:whom\n" + ties), separator=":", header_row=2)
    assert (found.ties, found.reading[0].header_row) == (3, 2)
    found = table.bounds(file("a,*,2,5\nb,1,1,2\nTotal,4,3,7\n"), columns="town,x,y,Total")
    assert (found.cells[0].low, found.cells[0].high, found.reading[0].used) == (3, 3, 3)


@pytest.mark.parametrize(("mark", "name"), [(" ", "space"), (":", ":"), ("^", "^")])
@pytest.mark.parametrize("required", ["", "age"])
def test_another_separator_is_named_and_can_be_given(file, mark, name, required):
    path = file((HEADER + ROWS).replace(",", mark))
    with pytest.raises(InputError, match=re.escape(f"--separator '{name}'")):
        load(path, required)
    assert table.risk(path, qi="age", separator=name).k == 2


@pytest.mark.parametrize("mark", ",;\t")
def test_a_header_far_down_is_asked_for(file, mark):
    path = file("A note\n" * 250 + (HEADER + ROWS).replace(",", mark))
    with pytest.raises(InputError, match="--header-row"):
        table.risk(path, qi="age")
    found = table.risk(path, qi="age", header_row=251)
    assert (found.rows, found.reading[0].skipped) == (8, {"above the header": 250})


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_and_can_be_given(file, encoding):
    path = file("âge,town\n30,Zürich\n30,Genève\n", encoding=encoding)
    with pytest.raises(InputError, match="--encoding"):
        table.risk(path, qi="âge")
    assert load(path, options=ReadOptions(encoding)).texts("town") == ["Zürich", "Genève"]


def test_an_option_can_be_for_one_file(file):
    data = file("town\nZürich\nGenève\n", encoding="cp1252")
    tree = file("Zürich;*\nGenève;*\n", "tree.csv")
    for encoding in ("t.csv=cp1252", {"*": "cp1252", "tree.csv": "utf-8"}):
        found = table.anonymize(data, qi="town", k=2, hierarchy={"town": tree}, encoding=encoding)
        assert [each.encoding for each in found.reading] == ["cp1252", "utf-8"]


@pytest.mark.parametrize(
    "setting",
    [{"encoding": "klingon"}, {"encoding": "zip"}, {"separator": '"'}, {"header_row": -1}],
)
def test_a_bad_option_is_refused(file, setting):
    with pytest.raises(InputError, match=r"--[-a-z]+ cannot be"):
        table.risk(file(HEADER + ROWS), qi="age", **setting)


def test_an_experiment_file_and_a_folder_take_the_options(file, tmp_path):
    for name in ("a.csv", "b.csv"):
        file(ROWS.replace(",", " ").replace("no", "né") * 20, name, "cp1252")
    options = f'encoding = "cp1252"\nseparator = "space"\ncolumns = "{NAMES}"\n'
    assert table.risk(file(f'data = "a.csv"\nqi = "sex"\n{options}', "e.toml")).k == 80
    settings = RunSettings(label="sex", attack="membership", **tomllib.loads(options))
    assert [each.used for each in settings.read(tmp_path).readings] == [160, 160]


def test_the_terminal_the_json_and_the_page_say_how_a_file_was_read(file, cli, tmp_path, no_svg):
    path = file("Clinic\n" + HEADER + "\n,no,M\n" + ROWS, "<b>.csv")
    said = (
        ".csv: header in row 2, 8 of 9 rows used. Left out: 1 row with a missing value. Skipped: "
        "1 row above the header, 1 row with no cell filled."
    )
    _, shown, _ = cli("counts", path, "--column", "age", "--clients", 3, "--out", tmp_path / "out")
    assert said in shown
    assert f"&lt;b&gt;{said}" in (tmp_path / "out" / "report.html").read_text()
    [stored] = json.loads((tmp_path / "out" / "result.json").read_text())["reading"]
    assert (stored["header_row"], stored["rows"], stored["used"]) == (2, 9, 8)
    assert fedsim.load(tmp_path / "out").reading[0].left_out == {"with a missing value": 1}


def test_too_many_columns_are_refused_before_the_rows_are_read(file):
    wide = ",".join(f"c{at}" for at in range(20_001))
    with pytest.raises(InputError, match="20,000 columns"):
        load(file(f'{wide}\n"a stray quote'), "c0")


def test_a_workbook_with_macros_is_read_and_a_parquet_folder_is_named(tmp_path):
    frame = pd.DataFrame({"age": [30, 41], "sex": ["F", "M"]})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    assert load((tmp_path / "a.xlsx").rename(tmp_path / "a.xlsm")).texts("age") == ["30", "41"]
    frame.to_parquet(tmp_path / "parts", partition_cols=["sex"])
    for read in (load, RunSettings(label="sex", attack="membership").read):
        with pytest.raises(InputError, match="a folder of Parquet files"):
            read(tmp_path / "parts")


def test_export_details_that_fill_every_column_are_skipped_or_asked_about(file):
    path = file("Exported by,Ann\nDate,2024-01-01\n\nage,sex\n" + "30,F\n31,M\n" * 4)
    assert load(path, "age").reading.header_row == 4
    with pytest.raises(InputError, match=r"may be row 1 or row 4\. Say which with --header-row"):
        load(path)


def test_the_name_of_an_index_in_its_own_row_is_no_record(file):
    assert len(load(file(",age,sex\nid,,\n0,30,F\n1,41,M\n"), "age")) == 2


def test_a_list_of_items_takes_an_encoding_and_matches_however_accents_are_stored(file):
    items = _items(None, file("Amélie\nThe Birds\n", "films.txt", "utf-16"), "utf-16")
    picks = _items(None, file("Ame\u0301lie\nthe\xa0birds\n", "picks.txt"), "utf-8")
    assert RoundSpec(items=items, clients=5).numbers(picks).tolist() == [0, 1]


def test_marked_utf_8_is_not_read_as_another_encoding(file):
    with pytest.raises(InputError, match="not CP1252 text"):
        table.risk(file("town,age\nZürich,3\n", encoding="utf-8-sig"), qi="age", encoding="cp1252")


@pytest.mark.slow
def test_a_sweep_takes_the_flags_and_says_how_its_file_was_read(cli, tmp_path, shortcuts):
    people().to_csv(path := tmp_path / "t.txt", sep=" ", header=False, index=False)
    reading = ["--separator", "space", "--columns", ",".join(people().columns)]
    run = ["--set=label=outcome", "--set=property=group=b", "--set=clients=3", "--vary=rounds=20"]
    once = ["--seeds", 1, "--jobs", 1, "--out", tmp_path / "out", "--json"]
    [read] = json.loads(cli("sweep", path, *reading, *run, *once)[1])["reading"]
    assert (read["header_row"], read["rows"]) == (0, 2000)
