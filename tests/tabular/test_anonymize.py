from itertools import pairwise, product

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedsim
from fedsim import table
from fedsim.data.table import Table
from fedsim.jobs.job import silent
from fedsim.tabular import hierarchies, mondrian
from fedsim.tabular.attributes import Attribute
from fedsim.tabular.classes import shares
from fedsim.tabular.commands import anonymize as command
from fedsim.tabular.covering import covers
from fedsim.tabular.criteria import Criteria, LDiversity, TCloseness
from fedsim.tabular.lattice import Lattice
from tests.tabular.examples import census, frame, patients

METHODS = ["optimal", "mondrian", "cluster", "microaggregate"]
QI = ["age", "zip", "job", "born"]


def attribute(values, name="x"):
    return Attribute.of(Table.of_frame(pd.DataFrame({name: values})), name)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "criteria",
    [
        {"k": 7},
        {"k": 3, "l": 3, "t": 0.3},
        {"l": 2.5, "diversity": "entropy"},
        {"l": 2, "diversity": "recursive", "c": 2},
        {"k": 2, "epsilon": 2},
    ],
    ids=str,
)
def test_the_written_file_meets_any_mix_of_criteria(method, criteria, tmp_path):
    data, path = census(), tmp_path / "out.csv"
    data.loc[:5, "age"], data.loc[3:9, "job"] = None, None
    result = table.anonymize(
        data, qi=QI, sensitive="disease", method=method, output=path, **criteria
    )
    written = pd.read_csv(path, dtype=str, keep_default_na=False)
    assert list(written) == list(data)
    assert sorted(written.disease) == sorted(data.disease)
    counts = pd.crosstab([written[name] for name in QI], written.disease)
    sizes = counts.sum(axis=1)
    within, overall = counts.div(sizes, axis=0), counts.sum() / len(data)
    assert (result.k, result.discernibility) == (sizes.min(), (sizes**2).sum())
    assert len(sizes) > 2
    assert sizes.min() >= criteria.get("k", 1)
    assert (within - overall).abs().sum(axis=1).max() / 2 <= criteria.get("t", 1) + 1e-9
    assert (counts > 0).sum(axis=1).min() >= criteria.get("l", 1)
    if "c" in criteria:
        assert within.max(axis=None) < 2 / 3
    if criteria.get("diversity") == "entropy":
        assert (within**-within).prod(axis=1).min() >= 2.5 - 1e-9
    if "epsilon" in criteria:
        assert (
            max((within / overall).max(axis=None), ((1 - overall) / (1 - within)).max(axis=None))
            <= 2 + 1e-9
        )


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS[:3])
def test_each_released_row_covers_its_source_row(method):
    data = census().assign(row=range(300))
    data.loc[:5, "age"], data.loc[3:9, "job"] = None, None
    released = table.anonymize(data, qi=QI, k=4, method=method).released.sort_values("row")
    for name in QI:
        ours, theirs = attribute(released[name].to_numpy(), name), attribute(data[name], name)
        blank = (ours.codes < 0) & (theirs.codes < 0)
        fits = covers(ours.keys, theirs, {}, unknown_fits=False)[ours.codes, theirs.codes]
        assert (fits | blank).all()


def exhaustive(data, trees, passes, allowance):
    """By pandas, one node at a time."""
    costs = []
    for levels in product(*(range(len(tree.levels)) for tree in trees.values())):
        keys = [np.array(trees[c].levels[h])[data[c]] for c, h in zip(trees, levels, strict=True)]
        groups = [own for _, own in data["s"].groupby(keys)]
        kept = [len(own) for own in groups if passes(own)]
        if kept and len(data) - sum(kept) <= allowance:
            costs.append(sum(n * n for n in kept) + len(data) * (len(data) - sum(kept)))
    return min(costs, default=None)


@pytest.mark.slow
@given(st.integers(0, 999), st.integers(1, 8), st.sampled_from([0, 2, 15]), st.integers(0, 2))
def test_the_pruned_search_equals_an_exhaustive_one(seed, k, allowance, kind):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {c: rng.geometric(0.4, 40).clip(1, n) - 1 for c, n in {"a": 8, "b": 4, "s": 3}.items()}
    )
    trees = {
        name: hierarchies.Hierarchy([[str(v >> h) for v in range(2**top)] for h in range(top + 1)])
        for name, top in {"a": 3, "b": 2}.items()
    }
    overall = shares(data["s"].to_numpy(), None, 3)
    others = [(), (LDiversity(2),), (TCloseness(0.21, overall),)][kind]

    def passes(own):
        distance = abs(np.bincount(own, minlength=3) / len(own) - overall).sum() / 2
        return len(own) >= k and [True, own.nunique() >= 2, distance <= 0.21][kind]

    lattice = Lattice.of(
        [data[c].to_numpy() for c in trees], [*trees.values()], data["s"].to_numpy()
    )
    best, _ = lattice.search(Criteria(k, others), allowance, silent)
    assert (best and best.discernibility) == exhaustive(data, trees, passes, allowance)


@pytest.mark.slow
def test_the_search_is_optimal_on_adult(real_data):
    folder, qi = (
        real_data / "adult_hierarchies",
        ["age", "sex", "race", "marital-status", "education"],
    )
    data = pd.read_csv(folder / "adult.csv.gz", sep=";")
    distinct = data.value_counts(qi).reset_index()
    trees = [
        pd.read_csv(folder / f"adult_hierarchy_{c}.csv", sep=";", header=None).set_index(
            0, drop=False
        )
        for c in qi
    ]
    columns = [
        [tree[h].loc[distinct[c]].to_numpy() for h in tree]
        for c, tree in zip(qi, trees, strict=True)
    ]
    nodes = [distinct["count"].groupby(list(keys)).sum().to_numpy() for keys in product(*columns)]
    for k, share in product((2, 5, 10, 100), (0, 0.01)):
        allowed = (sizes for sizes in nodes if sizes[sizes < k].sum() <= share * len(data))
        best = min(np.where(sizes < k, len(data), sizes) @ sizes for sizes in allowed)
        found = table.anonymize(data, qi=qi, k=k, max_suppression=share, hierarchies=folder)
        assert found.discernibility == best


def plain_mondrian(points, rows, k):
    for column in np.argsort(-np.ptp(points[rows], axis=0), kind="stable"):
        values = points[rows, column]
        sides = [values < cut for cut in np.unique(values)[1:]]
        left = min(sides, key=lambda side: abs(2 * side.sum() - len(rows)), default=None)
        if left is not None and min(left.sum(), (~left).sum()) >= k:
            return plain_mondrian(points, rows[left], k) | plain_mondrian(points, rows[~left], k)
    return {frozenset(rows.tolist())}


@pytest.mark.slow
@given(st.integers(0, 999), st.integers(1, 6), st.sampled_from([8, 50_000]))
def test_batched_mondrian_equals_the_recursive_one(seed, k, batch):
    points = np.random.default_rng(seed).geometric(0.3, (70, 3)).clip(1, 9) - 1
    axes = [mondrian.Axis(column, np.arange(9) / 8) for column in points.T]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mondrian, "_BATCH_ROWS", batch)
        ids = mondrian.partition(axes, None, Criteria(k), silent)
    found = {frozenset(np.flatnonzero(ids == each).tolist()) for each in set(ids)}
    assert found == plain_mondrian(points, np.arange(70), k)


def test_mondrian_releases_each_class_own_range():
    data = pd.DataFrame({"age": [20, 21, 60, 61], "hours": [5, 5, 40, 40]})
    released = table.anonymize(data, qi="age,hours", k=2, method="mondrian").released
    assert set(released.itertuples(index=False)) == {("[20, 21]", "5"), ("[60, 61]", "40")}


def test_microaggregation_releases_the_means_of_the_patients_ages():
    released = table.anonymize(patients(), qi="age", k=4, method="microaggregate").released
    assert released.age.value_counts().to_dict() == {"25.25": 4, "52.75": 4, "34": 4}


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.parquet", "a.xlsx"])
def test_leading_zeros_and_suppressed_rows_survive_each_kind_of_file(name, tmp_path):
    data = frame("zip,other\n" + "02139,007\n02472,007\n" * 3 + "99501,007\n")
    result = table.anonymize(data, qi="zip", k=3, max_suppression=0.2, output=tmp_path / name)
    again = table.risk(tmp_path / name, qi="zip", sensitive="other")
    assert (result.k, result.suppressed, again.k, again.suppressed) == (3, 1, 3, 1)
    assert {(each.values["zip"], each.sensitive) for each in again.homogeneous} == {
        ("02139", "007"),
        ("02472", "007"),
    }
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_hierarchies_are_built_for_each_kind_of_column():
    def path(values, name="x"):
        return [level[0] for level in hierarchies.build(attribute(values, name)).levels]

    assert path(range(17, 91)) == [
        "17",
        "[15, 19]",
        "[10, 19]",
        "[0, 19]",
        "[0, 39]",
        "[0, 79]",
        "*",
    ]
    assert path(["02139", "02141", "02472", "13053"]) == ["02139", "021**", "02***", "*"]
    dates = ["1980-03-01", "1980-03-09", "1980-07-01", "1983-01-01", "1999-01-01"]
    assert path(dates) == [dates[0], "1980-03-**", "1980-**-**", "[1980-01-01, 1984-12-31]", "*"]
    assert path(["a"] + ["b"] * 3 + ["c"] * 46) == ["a", "{a|b}", "*"]


@pytest.mark.slow
@given(st.lists(st.floats(-1e6, 1e6, width=32) | st.integers(-99, 99), min_size=1, max_size=30))
def test_built_ranges_nest_and_cover_their_values(values):
    column = attribute([round(float(value), 3) for value in values])
    levels = hierarchies.build(column).levels
    for finer, coarser in pairwise(levels):
        assert len(set(zip(finer, coarser, strict=True))) == len(set(finer))
        assert covers(coarser[:-1], column, {}, unknown_fits=False).diagonal()[:-1].all()


@pytest.mark.slow
def test_the_order_of_the_release_says_nothing_of_the_source_even_with_the_seed():
    data = census()
    first, second = (
        table.anonymize(each, qi="age,job", k=5).released for each in (data, data[::-1])
    )
    assert first.equals(second)
    assert first.index.equals(pd.RangeIndex(300))
    assert not first.equals(table.anonymize(data, qi="age,job", k=5, seed=1).released)


def test_a_class_without_detail_does_not_look_suppressed():
    tree = frame("a,b,c\nx,x,*\ny,*,*\nz,*,*\n")
    result = table.anonymize(frame("v\nx\nx\ny\nz\n"), qi="v", k=2, hierarchy={"v": tree})
    assert (result.suppressed, result.classes, set(result.released.v)) == (0, 2, {"x", "(any)"})


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    data = pd.DataFrame({"age": 1, "=note": ["=1+1", "-5", "+cmd", "@x"]})
    for name in ("a.csv", "a.xlsx"):
        table.anonymize(data, qi="age", k=2, output=tmp_path / name)
    assert set(pd.read_csv(tmp_path / "a.csv")["'=note"]) == {"'=1+1", "-5", "'+cmd", "'@x"}
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["B"]
    assert {cell.value: cell.data_type for cell in cells if cell.data_type != "s"} == {-5: "n"}


def test_identifiers_that_stay_are_named_and_can_be_dropped():
    data = patients().assign(email="a@example.org")
    assert any('"email"' in note for note in table.anonymize(data, qi="zip,age", k=2).notes)
    assert "email" not in table.anonymize(data, qi="zip,age", k=2, drop="email").released


def test_a_release_that_fails_its_check_leaves_the_earlier_file(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("earlier")
    monkeypatch.setattr(command, "_shuffled", lambda frame, seed: patients())
    with pytest.raises(fedsim.InputError, match="Read back"):
        table.anonymize(patients(), qi="age", k=4, output=tmp_path / "a.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


AGES = pd.DataFrame([(age, age // 10, "*") for age in range(100)])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"k": 13}, "k cannot be 13.* has 12 rows"),
        ({"k": None}, "Give what to meet"),
        ({"l": 4}, "No release can meet distinct 4-diversity"),
        ({"l": 4, "method": "mondrian"}, "No release can meet"),
        ({"epsilon": 2, "adversary": "iv"}, "class IV"),
        ({"epsilon": 0.5}, "--epsilon cannot be"),
        ({"sensitive": "AGE"}, "both sensitive"),
        ({"hierarchy": {"age": AGES[:59]}}, 'no row for "59" of column "age"'),
        (
            {"hierarchy": {"age": pd.concat([AGES, AGES[28:29].replace(2, 3)])}},
            '"28" .* two parents',
        ),
        ({"hierarchy": {"agee": AGES}}, 'Did you mean "age"'),
        ({"hierarchy": {"age": AGES[[0, 1]]}, "k": 5}, "Add a coarser level"),
        ({"output": "a.json"}, "should end in"),
    ],
)
def test_an_impossible_request_is_refused_with_its_reason(changes, message):
    with pytest.raises(fedsim.InputError, match=message):
        table.anonymize(patients(), **{"qi": "age", "sensitive": "disease", "k": 2} | changes)


def test_no_input_is_overwritten(tmp_path):
    patients().to_csv(tmp_path / "a.csv", index=False)
    AGES.to_csv(tmp_path / "age.csv", index=False, header=False, sep=";")
    for name in ("a.csv", "age.csv"):
        with pytest.raises(fedsim.InputError, match="is an input"):
            table.anonymize(
                tmp_path / "a.csv", qi="age", k=2, hierarchies=tmp_path, output=tmp_path / name
            )


def test_a_hierarchys_own_spellings_do_not_reach_the_release():
    tree = frame("a,b\n20,Young\n21,young\n40,Old\n41,Old.\n")
    released = table.anonymize(tree[["a"]], qi="a", k=2, hierarchy={"a": tree}).released
    assert released.a.value_counts().to_dict() == {"Young": 2, "Old": 2}


def test_a_hierarchy_may_have_commas_in_its_labels(tmp_path):
    (tmp_path / "v.csv").write_text("".join(f"{v};{{a, b, c, d}};*\n" for v in "abc"))
    released = table.anonymize(frame("v\na\nb\n"), qi="v", k=2, hierarchies=tmp_path).released
    assert set(released.v) == {"{a, b, c, d}"}


def test_parquet_keeps_no_trace_of_the_source_order_or_of_deleted_values(tmp_path):
    data = pd.DataFrame({"age": 1, "note": pd.Categorical([*"cab"], [*"cabz"])})
    data.attrs["source"] = "secret"
    table.anonymize(data, qi="age", k=3, output=tmp_path / "a.parquet")
    written = pd.read_parquet(tmp_path / "a.parquet")
    assert (written.note.dtype, written.attrs) == ("str", {})


def test_row_numbers_under_any_name_are_flagged():
    notes = table.anonymize(census(60).assign(rec=range(900, 960)), qi=QI, k=5).notes
    assert any('"rec"' in note for note in notes)


def test_a_release_means_the_same_without_its_sources_habits(tmp_path):
    rows = ["13/02/1980;21,5;1.250", "01/02/1980;20,1;2.500", "01/02/1980;22,0;900"]
    (tmp_path / "a.csv").write_text("\n".join(["born;bmi;pay", *rows, rows[0]]))
    table.anonymize(tmp_path / "a.csv", qi="born", k=2, output=tmp_path / "b.csv")
    written = pd.read_csv(tmp_path / "b.csv")
    assert (set(written.born), set(written.pay)) == (
        {"1980-02-01", "1980-02-13"},
        {900, 1250, 2500},
    )


@pytest.mark.parametrize(("column", "stray"), [("age", "90+"), ("pay", "unknown")])
def test_a_stray_cell_among_numbers_is_refused(column, stray):
    data = pd.DataFrame({"age": range(20), "pay": range(20)}).astype(str)
    data.loc[3, column] = stray
    with pytest.raises(fedsim.InputError, match=f'column "{column}", row 4'):
        table.anonymize(data, qi="age", sensitive="pay", k=2)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS[:2])
def test_a_written_release_covers_awkward_values(method, tmp_path):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("1984-12-31 10:00") - pd.to_timedelta(rng.integers(9, size=24) * 400, "D")
    data = pd.DataFrame({"x": rng.normal(size=24), "when": times, "r": ["+", "++"] * 12})
    data.loc[0, "x"] = None
    settings = {"sensitive": "r", "order": "+,++", "t": 0.5, "output": tmp_path / "a.csv"}
    table.anonymize(data, qi="x,when", k=3, method=method, **settings)
    assert len(table.link(tmp_path / "a.csv", data, on="x,when").ambiguous) == 24


def test_moments_within_a_second_differ():
    assert (
        table.risk(frame("t\n2024-01-01 10:00:00.1\n2024-01-01 10:00:00.2\n"), qi="t").unique == 2
    )
