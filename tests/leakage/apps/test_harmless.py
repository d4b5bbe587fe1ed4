"""An audit leaves the app, its files and the process as they were."""

import builtins
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.app import ConfigRecord
from safetensors.torch import save_file
from torch import nn, save
from torch.optim import optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR
from torch.utils.data import DataLoader

import fedsim
from fedsim.federation.apps import hook
from fedsim.federation.apps.restoring import restoring_files
from fedsim.federation.grid import InProcessGrid
from fedsim.flower import rows
from fedsim.leakage.apps.games import Membership
from tests.leakage.apps import small_apps as apps
from tests.leakage.apps.small_apps import ROWS, audit, fit, loader_of
from tests.support import repeatable

pytestmark = pytest.mark.usefixtures("few_draws")

EXAMPLE = Path(__file__).parents[3] / "examples/census_app"


def stateful_app(models):
    """Each client keeps a model, an optimiser, its schedule and a loader, and counts its calls."""
    kept = {}

    def train(model, client, context):
        if client not in kept:
            own, generator = apps.mlp(), torch.Generator().manual_seed(client)
            loader = loader_of(client, shuffle=True, generator=generator)
            adam = torch.optim.Adam(own.parameters())
            kept[client] = own, adam, CosineAnnealingLR(adam, 12), loader
        own, adam, scheduler, loader = kept[client]
        calls = context.state.setdefault("calls", ConfigRecord({"count": 0}))
        calls["count"] += 1
        own.load_state_dict(model.state_dict())
        for _ in range(calls["count"]):
            fit(own, loader, adam)
            scheduler.step()
        model.load_state_dict(own.state_dict())

    return apps.app(train, rounds=3, models=models)


@pytest.mark.slow
def test_with_every_row_left_in_the_app_trains_the_model_that_it_trains_alone(monkeypatch):
    models = []
    server, client = stateful_app(models)
    InProcessGrid(client, 2).serve(server)
    audit(stateful_app(models))
    real_rows = Membership.rows_in

    def all_rows(game, turn):
        return np.arange(ROWS) if len(game.held) == ROWS // 2 else real_rows(game, turn)

    monkeypatch.setattr(Membership, "rows_in", all_rows)
    audit(stateful_app(models))
    alone, in_the_game, left_in = (np.concatenate(model, axis=None) for model in models)
    np.testing.assert_array_equal(left_in, alone)
    assert not np.allclose(in_the_game, alone, atol=1e-3)


def process():
    functions = (
        DataLoader.__init__,
        DataLoader.__iter__,
        DataLoader.__len__,
        torch.autograd.backward,
    )
    hooks = nn.modules.module._global_forward_pre_hooks, optimizer._global_optimizer_pre_hooks
    places = Path.cwd(), list(sys.path), "census_app" in sys.modules
    generator = torch.get_rng_state().tolist()
    return (
        functions,
        list(map(len, hooks)),
        places,
        generator,
        builtins.open,
        os.replace,
        hook.choose,
    )


@pytest.mark.slow
def test_the_apps_folder_and_the_process_are_left_as_they_were(tmp_path, monkeypatch):
    folder = shutil.copytree(
        EXAMPLE, tmp_path / "app", ignore=shutil.ignore_patterns("__pycache__")
    )
    (folder / "final_model.pt").write_text("the real one")
    monkeypatch.chdir(folder)

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = files(), process()
    result = audit(".", rounds=2, run_config="rows-per-client=128")
    assert (result.verdict, result.rows.victim, result.settings["rounds"]) == ("leaks", 64, 2)
    assert (files(), process()) == before
    assert repeatable(fedsim.run(**result.settings)) == repeatable(result)


@pytest.mark.slow
def test_files_that_an_app_saves_elsewhere_are_put_back_even_if_it_then_fails(tmp_path):
    old, new, log = (tmp_path / name for name in ("old.pt", "new.pt", "log.txt"))
    old.write_text("old")
    log.write_text("log")

    def saving(model, client, context):
        apps.plain(model, client, context)
        for path in (old, new):
            torch.save(model.state_dict(), path)
        log.write_text("altered")
        assert client == 0

    before = process()
    with pytest.raises(fedsim.InputError, match="AssertionError"):
        audit(apps.app(saving))
    assert (old.read_text(), log.read_text(), sorted(path.name for path in tmp_path.iterdir())) == (
        *("old", "log"),
        ["log.txt", "old.pt"],
    )
    assert process() == before


@pytest.mark.slow
def test_each_call_runs_in_its_own_clients_lifespan():
    loaded = {}
    server, client = apps.app(lambda model, client, _: fit(model, DataLoader(loaded[client], 16)))

    @client.lifespan()
    def lifespan(context):
        assert not loaded
        client = context.node_config["partition-id"]
        loaded[client] = loader_of(client).dataset
        yield
        loaded.clear()

    assert audit((server, client)).verdict == "leaks"


@pytest.mark.slow
def test_what_the_apps_mods_print_is_not_shown(capsys):
    def printing(message, context, call_next):
        print("A message")
        return call_next(message, context)

    audit(apps.app(mods=[printing], rounds=1), placebo=True)
    assert capsys.readouterr().out == ""


STATE = {"weight": torch.ones(2)}


def through_a_temporary_file(path):
    descriptor, name = tempfile.mkstemp(dir=path.parent)
    with os.fdopen(descriptor, "wb") as file:
        file.write(b"altered")
    Path(name).replace(path)


def saving_and_renaming(path):
    for target in (path, path.with_name("new.pt")):
        save(STATE, path.with_suffix(".tmp"))
        path.with_suffix(".tmp").rename(target)


def in_a_new_folder(path):
    (path.parent / "a/b").mkdir(parents=True)
    save_file(STATE, path.parent / "a/b/model.safetensors")


@pytest.mark.parametrize(
    "write",
    [
        *[through_a_temporary_file, saving_and_renaming, in_a_new_folder, Path.unlink],
        lambda path: save(STATE, path),
        lambda path: save_file(STATE, path),
        lambda path: np.save(path, np.ones(2)),
        lambda path: np.memmap(path, np.uint8, "r+").fill(0),
        lambda path: shutil.rmtree(path.parent),
    ],
)
def test_a_saved_model_survives_however_the_app_replaces_it(write, tmp_path):
    model = tmp_path / "models/model.npy"
    model.parent.mkdir()
    model.write_text("the real one")
    with restoring_files():
        write(model)
    assert (list(model.parent.iterdir()), model.read_text()) == ([model], "the real one")


def test_a_module_that_kept_the_audits_open_can_write_afterwards(tmp_path):
    (path := tmp_path / "notes.txt").write_text("old")
    with restoring_files():
        kept = builtins.open
    with kept(path, "w") as file:
        file.write("new")
    assert path.read_text() == "new"


@pytest.mark.slow
def test_the_audits_own_calls_leave_no_trace_in_a_file_that_a_client_keeps(tmp_path):
    counts = []

    def counting(model, client, context):
        apps.plain(model, client, context)
        path = tmp_path / str(client)
        counts.append(int(path.read_text()) + 1)
        path.write_text(str(counts[-1]))

    for client in "01":
        (tmp_path / client).write_text("0")
    audit(apps.app(counting))
    assert max(counts) == 3  # Two rounds, and then a replay of the second.


@pytest.mark.slow
def test_an_app_under_src_finds_data_two_folders_up(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "apps/mine")
    (folder / "src").mkdir()
    task = (folder / "census_app").rename(folder / "src/census_app") / "task.py"
    task.write_text(f"{task.read_text()}\nopen('../../data.csv').close()\n")
    (tmp_path / "data.csv").touch()
    assert audit(folder, rounds=1, run_config="rows-per-client=96").rows.victim == 48


def test_outside_an_audit_the_hook_gives_back_what_it_was_given():
    features, labels = np.zeros((3, 2)), [1, 2, 3]
    assert rows(features) is features
    assert list(map(id, rows(features, labels))) == [id(features), id(labels)]
