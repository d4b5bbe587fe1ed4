"""What users type in flags and experiment files."""

import json
import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedsim.core.checked import assignments, commas, validate
from fedsim.defences.specs import Defences, ParticipantDp, with_defence_values
from fedsim.jobs import experiment_files
from fedsim.leakage.commands.sweep import grid
from fedsim.leakage.settings import RunSettings
from fedsim.synthetic.commands.fit.settings import FitSettings
from fedsim.tabular.commands.epsilon import EpsilonSettings
from fedsim.tabular.linkage.scoring import parse_rule
from fedsim.tabular.mechanisms import KINDS, Mechanism
from tests.parsers.support import damaged, nearly, unless_refused

WORDS = st.text("abcé_", min_size=1, max_size=4)
NUMBERS = st.floats(1e-6, 1e6)
LISTS = st.lists(st.integers() | WORDS | st.lists(st.integers(), max_size=2), max_size=3)
ASSIGNMENTS = st.tuples(
    st.sampled_from(["", "seed=", "defence=", "dp.noise=", "clients="]),
    nearly("dp", "a", "9" * 5000, *"=,:[]{}'\"."),
).map("".join)
FIELDS = ["name", "town", "born"]


def run_settings(**values):
    return validate(RunSettings, {"label": "y", "property": "a=b"} | values)


def fit_settings(**values):
    return validate(FitSettings, {"epsilon": 1, "output": "g.safetensors"} | values)


@given(st.dictionaries(WORDS, WORDS), st.sampled_from(["", " "]))
def test_lists_and_assignments_read_back(table, space):
    assert commas(f"{space},{space}".join(table)) == list(table)
    quoted = [f'"{name}, {value}"{space},{name}' for name, value in table.items()]
    assert commas(",".join(quoted)) == [each for k, v in table.items() for each in (f"{k}, {v}", k)]
    assert assignments([f"{name}{space}={space}{value}" for name, value in table.items()]) == table


@given(NUMBERS, NUMBERS, st.sampled_from([str.upper, str.lower]))
def test_a_defence_reads_back_whole_or_value_by_value(noise, clip, case):
    expected = Defences(dp=ParticipantDp(noise=noise, clip=clip))
    assert Defences.parse([case(f"dp: clip={clip}, noise={noise}")]) == expected
    joined = with_defence_values({"defence": f"dp:clip={clip}", "dp.noise": noise})
    assert Defences.parse(joined["defence"]) == expected


@given(st.integers() | st.none() | LISTS | nearly("dp", ":", "clip=", ",", most=4))
def test_a_value_is_added_to_any_defence_or_refused(defence):
    found = unless_refused(with_defence_values, {"defence": defence, "dp.noise": 1})
    assert found is None or "noise=1" in found["defence"][-1]


@given(st.dictionaries(WORDS, LISTS | WORDS))
def test_overrides_read_back(values):
    spelt = [f"{name}={json.dumps(value)}" for name, value in values.items()]
    assert experiment_files.parse_overrides(spelt) == values


@given(ASSIGNMENTS)
def test_any_override_is_one_setting_or_refused(text):
    found = unless_refused(experiment_files.parse_overrides, [text])
    assert found is None or len(found) == 1
    joined = unless_refused(with_defence_values, found or {})
    assert not any("." in name for name in joined or {})


@given(st.lists(st.sampled_from(["none", "dp:noise=1,clip=2", "share:fraction=1"]), min_size=1))
def test_varied_defences_keep_their_own_commas(specs):
    assert grid.parse_vary(["defence=" + ", ".join(specs)]) == {"defence": specs}


@given(st.lists(ASSIGNMENTS, max_size=2))
def test_any_variation_is_a_grid_or_refused(texts):
    found = unless_refused(lambda: grid.checked(grid.parse_vary(texts), 1))
    assert found is None or 1 <= len(grid.combinations(found)) <= grid.MAX_RUNS


@given(damaged(b'format = 1\ndata = "~/a.csv"\nhidden = [8]\n[quick]\nrounds = 4\n'), st.booleans())
def test_any_experiment_file_is_settings_or_refused(tmp_path_factory, content, quick):
    (path := tmp_path_factory.getbasetemp() / "any.toml").write_bytes(content)
    found = unless_refused(experiment_files.read_experiment, path, RunSettings, quick=quick)
    assert found is None or "format" not in found


@given(NUMBERS, WORDS, st.integers(1, 1024), st.integers(1, 1024), st.sampled_from(["x", " X "]))
def test_partitions_and_image_sizes_read_back(alpha, column, height, width, by):
    assert run_settings(partition=f"Dirichlet: {alpha}").partition == f"dirichlet:{alpha}"
    assert run_settings(partition=f"BY:{column}").partition == f"by:{column}"
    assert run_settings(image_size=f"{height}{by}{width}").image_size == (height, width)


@given(st.sampled_from(["", "iid", "by:", "dirichlet:"]), nearly(":", "a", most=2))
def test_any_partition_is_usable_or_refused(start, rest):
    if found := unless_refused(run_settings, partition=start + rest):
        kind, _, argument = found.partition.partition(":")
        assert kind == "iid" or (argument if kind == "by" else 0 < float(argument) < math.inf)


@given(nearly("32", "x", ",", most=4))
def test_any_image_size_is_usable_or_refused(text):
    if found := unless_refused(run_settings, image_size=text):
        assert len(found.image_size) <= 2
        assert all(1 <= side <= 1024 for side in found.image_size)


@given(st.dictionaries(WORDS, NUMBERS, min_size=1))
def test_a_prior_reads_back(counts):
    prior = ",".join(f"{name}={count}" for name, count in counts.items())
    assert validate(EpsilonSettings, {"qi": "a", "sensitive": "b", "prior": prior}).prior == counts


@given(nearly("flu=", "table", ",", "=", most=4))
def test_any_prior_is_positive_or_refused(text):
    if found := unless_refused(
        validate, EpsilonSettings, {"qi": "a", "sensitive": "b", "prior": text}
    ):
        assert found.prior in ("table", "uniform") or all(n > 0 for n in found.prior.values())


@given(st.lists(WORDS, min_size=1), st.integers(), st.integers())
def test_bounds_and_categories_read_back(values, low, high):
    found = fit_settings(bounds=f"age={low}:{high}", categories="sex=" + " | ".join(values))
    assert found.bounds == {"age": (str(low), str(high))}
    assert found.categories == {"sex": tuple(values)}


@given(nearly("age=", ":", "|", "=", most=5))
def test_any_bounds_are_pairs_or_refused(text):
    found = unless_refused(fit_settings, bounds=text, categories=text)
    assert found is None or [len(ends) for ends in found.bounds.values()] == [2]


@given(st.sampled_from(KINDS[1:]), st.integers(1, 999_999))
def test_a_mechanism_reads_back(kind, amount):
    assert Mechanism.parse(str(Mechanism(kind, amount)).upper()) == Mechanism(kind, amount)


@given(st.sampled_from(["", *KINDS]), nearly(":", ":5", most=3))
def test_any_mechanism_is_finite_or_refused(kind, rest):
    found = unless_refused(Mechanism.parse, kind + rest)
    assert found in (None, Mechanism()) or 0 < found.amount < math.inf


@given(st.dictionaries(st.sampled_from(FIELDS), st.integers(0, 100), min_size=1))
def test_a_rule_reads_back(percents):
    rule = " & ".join(f"{name.upper()} >= {each / 100}" for name, each in percents.items())
    assert parse_rule(rule, FIELDS).tolist() == [percents.get(n, -np.inf) / 100 for n in FIELDS]


@given(st.sampled_from(["", *FIELDS]), nearly("born", ">=", ">", "=", "&", " AND ", most=4))
def test_any_rule_asks_for_something_or_is_refused(start, rest):
    least = unless_refused(parse_rule, start + rest, FIELDS)
    assert least is None or 0 <= least.max() < 1.001
