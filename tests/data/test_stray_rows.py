"""Rows of totals and notes are refused, and records that resemble them are kept."""

import numpy as np
import pandas as pd
import pytest

from fedsim import table
from fedsim.core.errors import InputError
from fedsim.data.sources import load


def patients(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "name": [f"P{chr(97 + at % 26)}{chr(97 + at // 26)}" for at in range(rows)],
            "ward": np.sort(rng.choice(["north", "south"], rows)),
            "sex": rng.choice(["F", "M"], rows),
            "age": rng.integers(18, 90, rows),
            "cost": rng.lognormal(6, 1, rows).round(2),
        }
    )


PEOPLE = patients()
NORTH = PEOPLE[PEOPLE.ward == "north"]
SUMS, MEANS = dict(PEOPLE[["age", "cost"]].sum().round(2)), PEOPLE[["age", "cost"]].mean().round(1)
STRAYS = {
    "a total in another language": (60, {"name": "Yhteensä", **SUMS}),
    "a total with a count": (60, {"name": "TOTAL (60 patients)", "cost": SUMS["cost"]}),
    "a total on top": (0, {"name": "Alle", **SUMS}),
    "a total among the records": (20, {"name": "Total", **SUMS}),
    "sums without a label": (60, SUMS),
    "averages": (60, {"name": "Average", **MEANS}),
    "a subtotal": (len(NORTH), {"ward": "north", "cost": round(NORTH.cost.sum(), 2)}),
    "a subtotal above its group": (0, {"ward": "north", "cost": round(NORTH.cost.sum(), 2)}),
    "medians": (60, {"ward": "Median", "age": 51}),
    "medians beside dashes": (60, {"name": "Median", "ward": "-", "sex": "-", "age": 51}),
    "a count among the names": (30, {"name": "n = 30"}),
    "a date of printing": (60, {"name": "2024-05-01"}),
    "a footer": (60, {"name": "Confidential"}),
    "a page number": (60, {"cost": "Page 1 of 1"}),
    "another header": (60, dict(zip(PEOPLE, ["drug", "form", "unit", "mg", "eur"], strict=True))),
    "a heading": (30, {"ward": "Second wave"}),
}


def saved(path, at, row, frame=PEOPLE):
    parts = [frame[:at].astype(str), pd.DataFrame([row]).astype(str), frame[at:].astype(str)]
    whole = pd.concat(parts)[frame.columns]
    (whole.to_excel if path.suffix == ".xlsx" else whole.to_csv)(path, index=False)
    return path


@pytest.mark.parametrize("kind", STRAYS)
def test_a_row_that_is_no_record_is_refused_with_its_number(tmp_path, kind):
    at, row = STRAYS[kind]
    with pytest.raises(InputError, match=rf"Row {at + 2} of t\.csv holds .* --keep-odd-rows"):
        load(saved(tmp_path / "t.csv", at, row), "sex")


def test_a_total_is_found_beside_names_alone_and_in_a_sheet(tmp_path):
    path = saved(tmp_path / "t.xlsx", 60, {"name": "Summe", **SUMS}, PEOPLE[["name", "cost"]])
    with pytest.raises(InputError, match=r"Row 62 of t\.xlsx holds totals"):
        load(path, "name")


def test_the_user_can_keep_such_a_row(tmp_path):
    path = saved(tmp_path / "t.csv", *STRAYS["a footer"])
    assert table.risk(path, qi="sex", keep_odd_rows=True).rows == 61


def test_a_record_called_total_is_kept(tmp_path):
    row = {"name": "Total", "ward": "north", "sex": "F", "age": 40, "cost": 12.5}
    assert len(load(saved(tmp_path / "t.csv", 9, row), "sex")) == 61


@pytest.mark.parametrize(
    "row",
    [
        {"name": "South wing"},
        {"name": "Count", "age": 30},
        {**dict.fromkeys(PEOPLE, 30), "name": "Count"},
    ],
)
def test_a_row_that_may_be_a_heading_among_names_is_pointed_out(cli, tmp_path, row):
    status, shown, _ = cli("table", "risk", saved(tmp_path / "t.csv", 30, row), "--qi", "sex")
    assert status == 0
    assert "may be headings or figures: row 32." in " ".join(shown.split())


def test_a_last_record_with_gaps_is_kept(tmp_path):
    assert len(load(saved(tmp_path / "t.csv", 60, {"name": "Zed", "sex": "M"}), "sex")) == 61
    numbers = PEOPLE[["ward", "age", "cost"]]
    assert len(load(saved(tmp_path / "t.csv", 60, {"ward": "east", "age": 44}, numbers))) == 61


def test_a_record_that_equals_two_others_in_proportional_columns_is_kept(tmp_path):
    pay = np.array([30, 40, 70, *np.random.default_rng(0).integers(30, 90, 57)]) * 1000
    PEOPLE[["name"]].assign(pay=pay, tax=pay // 5).to_csv(tmp_path / "t.csv", index=False)
    assert len(load(tmp_path / "t.csv")) == 60


@pytest.mark.slow
def test_records_with_gaps_and_small_numbers_are_kept(tmp_path):
    rng = np.random.default_rng(0)
    for seed in range(40):
        frame = patients(rows := int(rng.choice([6, 30, 200])), seed)
        frame = frame.assign(visits=rng.poisson(2, rows), key=np.arange(rows) // 5)
        frame = frame[rng.permutation(frame.columns)[: rng.integers(3, 8)]].astype(str)
        frame.mask(rng.random(frame.shape) < 0.03).to_csv(tmp_path / "t.csv", index=False)
        assert len(load(tmp_path / "t.csv", frame.columns[0])) == rows
