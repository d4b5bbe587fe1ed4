"""A written table is read back with the same values, by fedsim and by other code."""

import csv
import gzip
import io
import re
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import fedsim
from fedsim.data import sources, writing
from fedsim.data.options import ReadOptions
from fedsim.data.table import Table

PIECES = [*"\r\n\t\"',;|=+-@#* .e01aé", "::", "\ufeff", "\x85", "\u2028", "😀", "inf", "#REF!"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
DIGITS = st.from_regex(r"-?[01]{1,20}(\.[01]{1,7})?", fullmatch=True)
KINDS = [
    ("str", st.none() | TEXTS),
    ("str", DIGITS),
    ("category", TEXTS),
    ("int64", st.integers(-(2**63), 2**63 - 1)),
    ("UInt64", st.none() | st.integers(0, 2**64 - 1)),
    ("float64", st.floats()),
    ("float32", st.floats(width=32)),
    ("boolean", st.none() | st.booleans()),
    ("object", st.none() | st.decimals(-9, 9, places=20)),
    ("datetime64[s]", st.none() | st.datetimes(pd.Timestamp("1800"), pd.Timestamp("2200"))),
]


@st.composite
def frames(draw):
    rows, columns = draw(st.integers(1, 3)), {}
    for at in range(draw(st.integers(1, 3))):
        kind, cells = draw(st.sampled_from(KINDS))
        drawn = draw(st.lists(cells, min_size=rows, max_size=rows))
        columns[f"{draw(TEXTS)}name{at}".strip("\ufeff \t\r\n\x85\u2028")] = pd.array(drawn, kind)
    return pd.DataFrame(columns)


def values(table, name, kind):
    if kind in "fM":
        return [None if np.isnan(each) else each for each in table.numbers(name)]
    missing = table.categories(name).codes < 0
    return [None if gap else text for text, gap in zip(table.texts(name), missing, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("ending", writing.TABLES)
@given(frame=frames())
@example(frame=pd.DataFrame({"a": ["a\r=1+1", "=1", "'=1"], "=b": ["-inf", "+1 555", "-0"]}))
@example(frame=pd.DataFrame({"id": [2**62, 2**62 + 1], "x": [np.inf, 0.1 + 0.2]}))
@example(frame=pd.DataFrame({"a": ["x", None, " "], "b": [1.5, None, None]}))
@example(frame=pd.DataFrame({"a;b": ["{x|y};1", "0.00001;2"]}))
def test_fedsim_reads_back_what_it_wrote(ending, frame, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / f"written{ending}"
    writing.write_table(frame, path)
    # A drawn row may happen to be the sum of the others.
    read = sources.load(path, frame.columns[0], options=ReadOptions(keep_odd_rows=True))
    source = Table.of_frame(frame)
    assert read.columns == source.columns
    for name, kind in frame.dtypes.items():
        assert values(read, name, kind.kind) == values(source, name, kind.kind)


@pytest.mark.parametrize("ending", [".csv", ".tsv.gz"])
@given(texts=st.lists(TEXTS, min_size=1, max_size=4))
@example(texts=["a\r=1+1", "\t=1", "'=1", "=1"])
def test_other_readers_find_each_cell_whole_and_no_formula(ending, texts, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / f"written{ending}"
    writing.write_table(pd.DataFrame({"text": texts, "n": 1}), path)
    stored = path.read_bytes() if ending == ".csv" else gzip.decompress(path.read_bytes())
    lines = io.StringIO(stored.decode(), newline="")
    cells = [row[0] for row in csv.reader(lines, delimiter="," if ending == ".csv" else "\t")][1:]
    assert len(set(cells)) == len(set(texts))
    for cell, text in zip(cells, texts, strict=True):
        assert cell in (text, f"'{text}")
        assert not re.match(r"\s*([=@]|[-+].*[a#*(\"])", cell)


def test_a_sheet_holds_as_text_what_excel_would_round(tmp_path):
    numbers = {"short": 10**15 - 1, "long": 10**18 + 1, "fine": Decimal("0.1234567890123456789")}
    writing.write_table(pd.DataFrame([numbers | {"far": -np.inf}]), tmp_path / "a.xlsx")
    row = [cell.value for cell in openpyxl.load_workbook(tmp_path / "a.xlsx").active[2]]
    assert row == [10**15 - 1, "1000000000000000001", "0.1234567890123456789", "-inf"]


@pytest.mark.parametrize(
    ("name", "cell", "cause"),
    [
        ("a.xlsx", "x" * 32_768, "over 32,767 characters"),
        ("a.xlsx", "a\x07", "control character"),
        ("a.xlsx", "a\uffff", "control character"),
        ("a.xlsx", "a_x0041_", "control character"),
        ("a.csv", "x" * (csv.field_size_limit() + 1), "characters. Use a .parquet"),
    ],
    ids=["long", "bell", "no character", "escape", "long text"],
)
def test_a_cell_that_the_file_would_change_is_refused_before_the_work(name, cell, cause, tmp_path):
    frame = pd.DataFrame({"age": range(4), "note": cell})
    with pytest.raises(fedsim.InputError, match=cause):
        fedsim.table.anonymize(
            frame,
            qi="age",
            k=2,
            output=tmp_path / name,
            progress=lambda *_: pytest.fail("It began"),
        )
    assert not list(tmp_path.iterdir())


def test_too_many_columns_for_a_sheet_are_refused(tmp_path):
    with pytest.raises(fedsim.InputError, match="16,384 columns"):
        writing.write_table(pd.DataFrame(np.zeros((1, 16_385))), tmp_path / "a.xlsx")


def test_very_small_numbers_are_not_read_back_as_totals(tmp_path):
    chances = np.random.default_rng(0).random(50) * 1e-8
    writing.write_table(pd.DataFrame({"p": chances, "arm": ["a", "b"] * 25}), tmp_path / "a.csv")
    assert sources.load(tmp_path / "a.csv", "p").numbers("p").tolist() == chances.tolist()
