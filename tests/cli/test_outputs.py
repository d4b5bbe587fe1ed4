"""Outputs are checked before the work, and finished work outlives a failure to write it."""

import errno
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import fedsim
from fedsim.data import writing
from fedsim.leakage.commands.sweep.result import SweepResult
from fedsim.models import saved
from tests.support import QUICK, people

pytestmark = pytest.mark.usefixtures("shortcuts")

SHORT = QUICK | {"rounds": 12, "method": "norm", "aggregation": "plain"}
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def spare(tmp_path_factory, monkeypatch):
    """The temporary folder."""
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("spare")))
    return folder


@pytest.fixture
def fill(tmp_path, monkeypatch):
    """Once it is called, the disk of `tmp_path` is full."""
    real = Path.open

    def opened(path, mode="r", *arguments, **options):
        if "w" in mode and tmp_path in path.parents:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(path, mode, *arguments, **options)

    return lambda *_: monkeypatch.setattr(Path, "open", opened)


def never(*_):
    pytest.fail("The work began.")


WORK = {
    "save_model": lambda path: fedsim.run(people(), **SHORT, save_model=path, progress=never),
    "checkpoint": lambda path: fedsim.run(people(), **SHORT, checkpoint=path, progress=never),
    "out": lambda path: fedsim.run(people(), **SHORT, out=path, progress=never),
    "sweep": lambda path: fedsim.sweep(people(), **SHORT, out=path, progress=never),
    "fit": lambda path: fedsim.synth.fit(people(), epsilon=9, output=path, progress=never),
    "anonymize": lambda path: fedsim.table.anonymize(
        people(), qi="skill", k=2, output=path.with_suffix(".csv"), progress=never
    ),
}


@pytest.mark.parametrize("name", WORK)
def test_an_output_under_a_file_or_on_a_full_disk_is_refused_first(name, tmp_path, fill):
    (tmp_path / "file").touch()
    with pytest.raises(fedsim.InputError, match=r"not a folder|Not a directory"):
        WORK[name](tmp_path / "file" / "new" / "a.safetensors")
    fill()
    with pytest.raises(fedsim.InputError, match="No space left"):
        WORK[name](tmp_path / "new" / "a.safetensors")
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


def test_one_output_cannot_be_anothers_folder(tmp_path):
    both = tmp_path / "a.safetensors"
    with pytest.raises(fedsim.InputError, match="another output's folder"):
        fedsim.run(people(), **SHORT, save_model=both, out=both, progress=never)


@pytest.mark.slow
def test_a_disk_that_fills_during_a_run_loses_neither_result_nor_model(tmp_path, fill, spare):
    outputs = {"save_model": tmp_path / "m.safetensors", "out": tmp_path / "out"}
    with pytest.raises(fedsim.InputError, match="No space left") as raised:
        fedsim.run(people(), **SHORT, **outputs, progress=fill)
    (model,), (result,) = spare.glob("*/m.safetensors"), spare.glob("*/result.json")
    assert (str(model) in str(raised.value), str(result) in str(raised.value)) == (True, True)
    assert fedsim.load(result) == raised.value.result
    assert saved.load(str(model)).classes_
    assert model.parent.stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_a_model_that_cannot_be_saved_leaves_the_stored_result_saying_so(tmp_path, spare):
    outputs = {"save_model": tmp_path / "models" / "m.safetensors", "out": tmp_path}
    with pytest.raises(fedsim.InputError, match="Cannot write"):
        fedsim.run(people(), **SHORT, **outputs, progress=lambda *_: (tmp_path / "models").touch())
    assert "m.safetensors instead" in fedsim.load(tmp_path).notes[-1]


def test_a_result_that_cannot_be_stored_is_still_printed(cli, people_csv, fill, spare, monkeypatch):
    monkeypatch.setattr("fedsim.report.store.render", lambda _: fill() or "")
    words = ["--qi", "group", "--out", people_csv.parent, "--json"]
    status, out, err = cli("table", "risk", people_csv, *words)
    assert (status, json.loads(out)["classes"], str(spare) in err) == (2, 2, True)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="It needs a device that is always full.")
@pytest.mark.parametrize("words", [["--version"], ["table", "risk", "adult", "--qi", "sex"]])
def test_a_full_standard_output_is_an_error_without_a_traceback(words, tmp_path):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "fedsim", *words],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"TMPDIR": str(tmp_path)},
        )
    assert (done.returncode, done.stderr.count("\n"), "No space" in done.stderr) == (2, 1, True)
    assert len(list(tmp_path.glob("*/result.json"))) == ("risk" in words)


@pytest.mark.slow
def test_a_killed_writers_draft_is_deleted_by_the_next_but_a_live_ones_is_not(tmp_path):
    code = """
import os, sys
from fedsim.data.writing import drafted
with drafted(sys.argv[1]) as draft:
    draft.write_text("private")
    os._exit(9)
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "a[1].csv"])
    assert len(list(tmp_path.iterdir())) == 1
    (live := tmp_path / f"fedsim-{os.getppid()}-1-a[1].csv.partial").mkdir()
    writing.check_output(str(tmp_path / "a[1].csv"), [])
    assert list(tmp_path.iterdir()) == [live]


def test_a_refused_run_fails_the_gate_as_an_inconclusive_one_does(cli, tmp_path):
    stored = fedsim.load(STORED / "sweep-1.json").to_dict()
    stored["runs"] = [run for run in stored["runs"] if not run["error"]]
    fedsim.save(SweepResult.model_validate(stored), tmp_path)
    assert cli("report", tmp_path, "--max-auc", 1)[0] == 0
    stored["runs"].append({"varied": {}, "seed": 0, "error": "Training diverged."})
    fedsim.save(SweepResult.model_validate(stored), tmp_path)
    status, _, err = cli("report", tmp_path, "--max-auc", 1)
    assert (status, "Gate failed" in err, "refused: 1" in err) == (3, True, True)
    assert cli("report", tmp_path, "--max-auc", 1, "--allow-inconclusive")[0] == 0


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_a_cut_checkpoint_is_called_so(kept, tmp_path):
    whole = (STORED / "checkpoint-property-2.safetensors").read_bytes()
    (cut := tmp_path / "a.safetensors").write_bytes(whole[:kept])
    with pytest.raises(fedsim.InputError, match=r"cut short or damaged\. Delete it to start"):
        fedsim.run(people(), **SHORT, checkpoint=cut, progress=never)
    assert cut.read_bytes() == whole[:kept]
