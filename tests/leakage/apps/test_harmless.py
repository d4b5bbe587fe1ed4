"""An audit leaves the app, its files and the process as they were."""

import builtins
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.app import ConfigRecord
from torch import nn
from torch.optim import optimizer
from torch.utils.data import DataLoader

import fedsim
from fedsim.federation.apps import hook
from fedsim.federation.grid import InProcessGrid
from fedsim.flower import rows
from fedsim.leakage.apps.games import Membership
from tests.leakage.apps import small_apps as apps
from tests.leakage.apps.small_apps import ROWS, audit, fit, loader_of
from tests.support import repeatable

pytestmark = pytest.mark.usefixtures("few_draws")

EXAMPLE = Path(__file__).parents[3] / "examples/census_app"


def stateful_app(models):
    """Each client keeps a model, an optimiser and a shuffling loader, and counts its calls."""
    kept = {}

    def train(model, client, context):
        if client not in kept:
            own, generator = apps.mlp(), torch.Generator().manual_seed(client)
            loader = loader_of(client, shuffle=True, generator=generator)
            kept[client] = own, torch.optim.Adam(own.parameters()), loader
        own, adam, loader = kept[client]
        calls = context.state.setdefault("calls", ConfigRecord({"count": 0}))
        calls["count"] += 1
        own.load_state_dict(model.state_dict())
        for _ in range(calls["count"]):
            fit(own, loader, adam)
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
        torch.save,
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


def test_outside_an_audit_the_hook_gives_back_what_it_was_given():
    features, labels = np.zeros((3, 2)), [1, 2, 3]
    assert rows(features) is features
    assert list(map(id, rows(features, labels))) == [id(features), id(labels)]
