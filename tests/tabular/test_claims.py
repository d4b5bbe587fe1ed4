"""Each printed k, l and t is counted again in the file, by code that shares nothing with fedsim."""

import csv
import json
import math
from collections import Counter, defaultdict
from itertools import accumulate

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest

from fedsim import table

QI = ["age", "zip", "job"]
JOBS = ["baker", "Baker ", "=clerk", "-", "a\r=1+1", 'the "chef", retired', "a;b", "*", ""]
CRITERIA = {
    "k": {"k": 5},
    "l": {"k": 2, "l": 3},
    "entropy": {"l": 2.2, "diversity": "entropy"},
    "recursive": {"l": 2, "diversity": "recursive", "c": 2},
    "t": {"k": 3, "t": 0.2, "distance": "equal"},
    "ordered": {"t": 0.1},
}


def awkward(seed, rows=120):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, rows)
    columns = {
        "age": np.where(rng.random(rows) < 0.05, "", age.astype(str)),
        "zip": rng.choice(["02139", "2139", "02141", "13053"], rows),
        "job": rng.choice(JOBS, rows),
        "stage": (age // 40 + rng.integers(0, 4, rows)).astype(str),
        "note": rng.choice(["one\rtwo", "one\ntwo", "'", '"'], rows),
    }
    return pd.DataFrame(columns)


def rows_of(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.values
        return [dict(zip(header, row, strict=True)) for row in rows]
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="," if path.suffix == ".csv" else "\t"))


def counted(rows, qi=QI):
    classes = defaultdict(Counter)
    for row in rows:
        classes[tuple(row[name] for name in qi)][int(row["stage"])] += 1
    whole = sum(classes.values(), Counter())
    starred = classes.pop(("*",) * len(qi), Counter()) if len(classes) > 1 else Counter()
    sizes = [each.total() for each in classes.values()]
    shares = [[n / each.total() for n in each.values()] for each in classes.values()]
    gaps = [
        [each[value] / each.total() - whole[value] / len(rows) for value in sorted(whole)]
        for each in classes.values()
    ]
    return {
        "rows": len(rows),
        "suppressed": starred.total(),
        "classes": len(sizes),
        "unique": sizes.count(1),
        "k": min(sizes),
        "l": min(map(len, shares)),
        "entropy_l": min(math.exp(-sum(p * math.log(p) for p in own)) for own in shares),
        "t_equal": max(sum(map(abs, own)) / 2 for own in gaps),
        "t_ordered": max(sum(map(abs, accumulate(own))) / (len(whole) - 1) for own in gaps),
        "commonest": max(map(max, shares)),
    }


def assert_same_figures(printed, found):
    names = found.keys() - {"commonest"}
    assert {n: printed[n] for n in names} == pytest.approx({n: found[n] for n in names})


@pytest.mark.slow
@pytest.mark.parametrize("method", ["optimal", "mondrian", "cluster", "microaggregate"])
@pytest.mark.parametrize(("at", "asked"), list(enumerate(CRITERIA.values())), ids=CRITERIA)
def test_a_release_has_the_figures_that_were_printed(method, at, asked, tmp_path):
    path = tmp_path / ["a.csv", "a.xlsx", "a.tsv", "a.parquet"][(at + len(method)) % 4]
    settings = {"qi": QI, "sensitive": "stage", "max_suppression": 0.1, "method": method}
    result = table.anonymize(awkward(at), **settings, **asked, output=path)
    found = counted(rows_of(path))
    assert_same_figures(result.to_dict(), found)
    assert (found["rows"], found["suppressed"] <= 12) == (120, True)
    assert found["k"] >= asked.get("k", 1)
    assert found["entropy_l" if asked.get("diversity") == "entropy" else "l"] >= asked.get("l", 1)
    assert found["t_equal" if "distance" in asked else "t_ordered"] <= asked.get("t", 1) + 1e-9
    if "c" in asked:
        assert found["commonest"] < asked["c"] * (1 - found["commonest"])


@pytest.mark.parametrize("qi", [["zip"], ["zip", "note"], ["age", "zip"]])
def test_risk_prints_the_figures_of_the_file(qi, cli, tmp_path):
    frame = awkward(0, 400).replace("one\rtwo", "three\rfour")
    frame.to_csv(path := tmp_path / "a.csv", index=False, quoting=csv.QUOTE_ALL)
    words = ["table", "risk", path, "--qi", ",".join(qi), "--sensitive", "stage"]
    found = counted(rows_of(path), qi)
    assert_same_figures(json.loads(cli(*words, "--json")[1]), found)
    shown = [line.split()[:2] for line in cli(*words)[1].splitlines()]
    assert (["k", str(found["k"])] in shown, ["l", str(found["l"])] in shown) == (True, True)


def test_a_table_of_counts_has_the_figures_of_the_people_that_it_counts():
    people = awkward(1, 400)[["zip", "stage"]]
    printed = table.risk(
        people.value_counts().reset_index(), qi="zip", sensitive="stage", count="count"
    )
    assert_same_figures(printed.to_dict(), counted(people.to_dict("records"), ["zip"]))


@pytest.mark.slow
def test_the_levels_that_tradeoff_prints_for_l_and_t_give_files_that_meet_them(tmp_path):
    settings = {"qi": ["age", "zip"], "sensitive": "stage", "distance": "equal"}
    printed = table.tradeoff(awkward(2), **settings, stubbornness=10, c=2, l=2, t=0.25)
    found = []
    asked = [CRITERIA["recursive"], {"t": 0.25}]
    for guarantee, criteria in zip(printed.guarantees[-2:], asked, strict=True):
        written = table.anonymize(awkward(2), **settings, **criteria, output=tmp_path / "a.csv")
        found.append(counted(rows_of(tmp_path / "a.csv"), settings["qi"]))
        assert written.levels == guarantee.release.levels
        assert guarantee.release.average_class_size == 120 / found[-1]["classes"]
    assert (found[0]["commonest"] < 2 / 3, found[1]["t_equal"] <= 0.25) == (True, True)


def test_a_graphs_k_is_the_smallest_count_of_a_description(tmp_path):
    ties = [(a, (a + 1) % 12) for a in range(12)] + [(0, 6), (6, 0), (3, 9), (1, 7), (4, 4)]
    (path := tmp_path / "a.csv").write_text("from,to\n" + "".join(f"p{a},p{b}\n" for a, b in ties))
    contacts = defaultdict(set)
    for row in rows_of(path):
        if row["from"] != row["to"]:
            contacts[row["from"]].add(row["to"])
            contacts[row["to"]].add(row["from"])

    def refined(known):
        return {node: tuple(sorted(map(known.get, own))) for node, own in contacts.items()}

    degrees = {node: len(own) for node, own in contacts.items()}
    shared = [tuple(sorted(len(own & contacts[n]) for n in own)) for own in contacts.values()]
    described = [degrees.values(), refined(degrees).values(), shared]
    described.append(refined(refined(degrees)).values())
    printed = [each.k for each in table.graph(path).uniqueness]
    assert printed == [min(Counter(each).values()) for each in described]
    assert len(set(printed)) > 1
