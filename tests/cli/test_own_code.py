"""Users' modules as they really are: scripts that print, exit, or share a name with another."""

import json
import sys

import pytest

from tests.support import QUICK_FLAGS

MODEL = """from torch import nn
def model(inputs, classes):
    {}
    return nn.Linear(inputs, classes)
"""
RUN = ["run", "people.csv", *QUICK_FLAGS, "--set", "rounds=12", "--method", "norm"]


@pytest.fixture(autouse=True)
def folder(people_csv, monkeypatch):
    monkeypatch.chdir(people_csv.parent)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield people_csv.parent
    sys.modules.pop("script", None)


@pytest.mark.parametrize(
    ("code", "who"),
    [
        ("raise SystemExit(0)", "script:model"),
        (MODEL.format("raise SystemExit(0)"), "your own parts"),
    ],
)
def test_a_part_that_exits_does_not_pass_for_a_finished_run(cli, folder, code, who):
    (folder / "script.py").write_text(code)
    status, _, err = cli(*RUN, "--model", "script:model", "--max-auc", 0.6)
    assert (status, f"{who} ended the program" in err) == (2, True)


def test_what_a_part_prints_stays_out_of_the_json(cli, folder):
    (folder / "script.py").write_text(MODEL.format("print('building')"))
    _, out, err = cli(*RUN, "--model", "script:model", "--json")
    assert (json.loads(out)["command"], "building" in err) == ("run", True)


def test_a_module_that_another_hides_is_named(cli, folder):
    (folder / "json.py").write_text(MODEL.format("pass"))
    status, _, err = cli(*RUN, "--model", "json:model")
    assert (status, "Rename json.py" in err) == (2, True)
