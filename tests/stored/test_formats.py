"""Files in every released format. They must open whole, so they are never regenerated."""

import json
import tomllib
from pathlib import Path

import pytest

import fedsim
from fedsim.checked import validate
from fedsim.experiment.files import read_experiment
from fedsim.experiment.settings import RunSettings
from fedsim.report.page import render
from fedsim.sketches import CountMin, CountSketch

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", ["run-1", "evidence-1", "check-1", "bench-1"])
def test_a_stored_result_opens_whole_and_renders(name):
    path = HERE / f"{name}.json"
    result = fedsim.load(path)
    assert result.to_dict() == json.loads(path.read_text(encoding="utf-8"))
    assert "</html>" in render(result)


def test_a_stored_experiment_keeps_every_setting():
    path = HERE / "experiment-1.toml"
    stored = tomllib.loads(path.read_text(encoding="utf-8"))
    settings = validate(RunSettings, read_experiment(path)).model_dump(mode="json")
    assert {key: (settings | {"format": 1})[key] for key in stored} == stored


@pytest.mark.parametrize(
    ("kind", "name"), [(CountMin, "count-min-1"), (CountSketch, "count-sketch-1")]
)
def test_a_stored_sketch_gives_its_counts(kind, name):
    sketch = kind.from_bytes((HERE / f"{name}.bin").read_bytes())
    assert sketch.estimate(["tea", 42, "coffee"]).tolist() == [7, 2, 0]
