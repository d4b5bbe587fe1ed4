"""Identifiers that their column's name does not give away."""

import numpy as np
import pandas as pd

from fedsim import table


def register(rows=60):
    rng = np.random.default_rng(0)
    first, last = (rng.choice([f"{stem}{c}" for c in "abcdefghijkl"], rows) for stem in ("a", "b"))
    files = [f"{n:05}-CF" if n % 7 else "" for n in range(rows - 1)] + ["00001-CF"]
    columns = {"first": first, "last": last, "file": files, "age": rng.integers(20, 24, rows)}
    return pd.DataFrame(columns)


def kinds(frame):
    return {each.column: each.kind for each in table.identifiers(frame, max_size=1).identifiers}


def test_parts_of_names_and_keys_with_gaps_and_repeats_are_flagged():
    assert kinds(register()) == {"first": "name", "last": "name", "file": "other unique number"}


def test_a_first_and_a_last_measurement_are_no_names():
    assert kinds(pd.DataFrame({"first": register().age, "last": register().age / 3})) == {}


def test_a_part_of_a_name_is_flagged_under_any_heading_and_even_if_the_name_is_dropped():
    people = register()
    frame = pd.DataFrame({"name": people["last"] + ", " + people["first"], "x": people["last"]})
    assert kinds(frame) == {"name": "name", "x": "name"}
    notes = table.anonymize(frame.assign(age=people.age), qi="age", k=2, drop="name").notes
    assert 'like identifiers: "x".' in notes[0]


def test_a_release_warns_of_every_nearly_unique_column():
    rng = np.random.default_rng(0)
    frame = register()[["age"]].assign(
        who=[f"person {n}" for n in range(60)],
        pay=rng.integers(9_000, 9_500, 60),
        weight=np.where(np.arange(60) % 2, rng.normal(70, 9, 60), np.nan),
        ward=rng.choice(["a", "b", "c"], 60),
    )
    notes = table.anonymize(frame, qi="age", k=2, sensitive="pay").notes
    assert 'like identifiers: "who".' in notes[0]
    assert 'nearly unique: "pay", "weight".' in notes[1]


def test_an_index_that_was_not_checked_is_pointed_out(tmp_path):
    register().set_index("file").rename_axis(None).to_csv(tmp_path / "register.csv")
    assert "was not checked" in table.identifiers(tmp_path / "register.csv").notes[1]
