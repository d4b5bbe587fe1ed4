"""An app that cannot be audited gets a message that says why, and never a result."""

import shutil

import numpy as np
import pytest
import torch
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, random_split

import fedsim
from fedsim.flower import rows
from fedsim.leakage.apps import run_config
from tests.leakage.apps import small_apps as apps
from tests.leakage.apps.small_apps import audit, fit, tensors
from tests.leakage.apps.test_harmless import EXAMPLE


def without_the_hook(model, client, context):
    fit(model, [tensors(client)])


def dropping_the_hooks_rows(model, client, context):
    rows(*tensors(client))
    fit(model, [tensors(client)])


def from_a_stream(model, client, context):
    class Stream(IterableDataset):
        def __iter__(self):
            return zip(*tensors(client), strict=True)

    fit(model, DataLoader(Stream(), 16))


def splitting_anew(model, client, context):
    fit(model, DataLoader(random_split(TensorDataset(*tensors(client)), [0.8, 0.2])[0], 16))


def splitting_rows_with_a_mask_anew(model, client, context):
    whole = TensorDataset(*tensors(client), torch.ones(apps.ROWS, 4))
    fit(model, (batch[:2] for batch in DataLoader(random_split(whole, [0.8, 0.2])[0], 16)))


def splitting_augmented_rows_anew(model, client, context):
    training, _ = random_split(apps.Augmented(client), [0.8, 0.2])
    apps.fit_without_labels(model, DataLoader(training, 16))


def exiting(model, client, context):
    raise SystemExit(0)


def sending_trees():
    client = ClientApp()

    @client.train()
    def train(message, context):
        if context.run_config.get("as-array"):
            return apps.reply(message, [np.frombuffer(b'{"trees": []}', np.uint8)])
        records = {"model": ConfigRecord({"trees": b"..."}), "m": MetricRecord({"num-examples": 9})}
        return Message(RecordDict(records), reply_to=message)

    return apps.server_of(lambda: [np.zeros(0, np.uint8)]), client


@pytest.mark.parametrize(
    ("app", "settings", "message"),
    [
        (apps.app(without_the_hook), {}, r"add the line `X, y = fedsim.flower.rows\(X, y\)`"),
        (apps.numpy_app(apps.softmax_step), {}, "add the line"),
        (apps.app(from_a_stream), {}, "reads a stream"),
        (apps.app(dropping_the_hooks_rows), {}, "Assign its result"),
        (apps.app(splitting_anew), {}, "fixed seed"),
        (apps.app(splitting_rows_with_a_mask_anew), {}, "fixed seed"),
        (apps.app(splitting_augmented_rows_anew), {}, "fixed seed"),
        (apps.app(lambda *_: rows([1], [1, 2])), {}, "was given 1 and 2 rows"),
        (apps.app(exiting), {}, "ended the program"),
        (sending_trees(), {}, "perhaps trees"),
        (sending_trees(), {"run_config": "as-array=true"}, "perhaps trees"),
        (apps.older_app(min_available_clients=5), {}, "waits for 5 clients"),
        (apps.app(rounds=0), {}, "asked no client to train"),
        (apps.app()[0], {}, "An app is a pair"),
        (apps.app(), {"victim": 2}, "--victim cannot be 2"),
        (apps.app(), {"lr": 0.1}, "--lr does not apply to an app"),
        (apps.app(), {"defence": "dp-sgd:noise=1"}, "Only the defences dp and share"),
        (apps.app(), {"property": "sex=Female"}, "no named columns"),
        (apps.app(), {"property": lambda item: False}, "pairs of rows"),
        (apps.app(), {"property": lambda item: item["sex"]}, "--property raised TypeError"),
        (apps.secagg_app(), {"defence": "dp:noise=1"}, "mode=distributed"),
        ("adult", {"run_config": "lr=1"}, "--run-config is for a Flower app"),
    ],
)
def test_the_cause_is_named(app, settings, message):
    with pytest.raises(fedsim.InputError, match=message):
        audit(app, **settings)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("pyproject.toml", 'clientapp = "', 'client = "', "names no clientapp"),
        ("pyproject.toml", "server_app:app", "server_app:main", "is missing"),
        ("pyproject.toml", "census_app.client_app", "census_app.client", "is missing"),
        ("pyproject.toml", "tool.flwr", "tool.other", "is no Flower app"),
        ("pyproject.toml", "[project]", "[project", "It should be UTF-8 TOML"),
        ("census_app/task.py", "import torch\n", "import torch, absent\n", "Install it"),
        ("census_app/task.py", "optimizer.step()", "1 / 0", "ZeroDivisionError at {}, line "),
        ("census_app/task.py", "optimizer.step()", "(", "SyntaxError"),
    ],
)
def test_a_broken_folder_exits_with_2(file, old, new, message, tmp_path, cli):
    path = shutil.copytree(EXAMPLE, tmp_path / "app") / file
    path.write_text(path.read_text().replace(old, new))
    status, output, errors = cli("run", tmp_path / "app", "--max-auc", 1)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message.format(path) in errors


CONFIG = {"lr": 0.1, "local-epochs": 1, "name": "a", "Fast": False}


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("lr=1e-3 local-epochs=2", {"lr": 0.001, "local-epochs": 2}),
        (["lr = 1, local_epochs=2", "fast=True"], {"lr": 1, "local-epochs": 2, "Fast": True}),
        ('name="b c" lr=0.5', {"name": "b c", "lr": 0.5}),
        ("name=12", {"name": "12"}),
        ({"name": "org/model"}, {"name": "org/model"}),
    ],
)
def test_a_run_config_is_read_as_it_is_typed(typed, expected):
    assert run_config.fitted(run_config.parsed(typed), CONFIG) == expected


@pytest.mark.parametrize(
    ("typed", "message"),
    [("lr", "Cannot read"), ("epochs=2", 'mean "local-epochs"'), ("lr=fast", "like 0.1")],
)
def test_a_wrong_run_config_is_refused(typed, message):
    with pytest.raises(fedsim.InputError, match=message):
        run_config.fitted(run_config.parsed(typed), CONFIG)


@pytest.mark.slow
@pytest.mark.usefixtures("shortcuts")
def test_a_sweep_varies_the_run_config_and_the_defence(tmp_path):
    vary = {"rows-per-client": [64, 128], "defence": ["none", "share:fraction=0.5"]}
    job = apps.SMALL | {"rounds": 1, "seeds": 1, "jobs": 1, "out": tmp_path}
    result = fedsim.sweep(EXAMPLE, vary=vary, **job)
    assert [run.victim_examples for run in result.runs] == [32, 32, 64, 64]
    assert result.runs[0].aucs != result.runs[1].aucs
    assert fedsim.load(tmp_path) == result
