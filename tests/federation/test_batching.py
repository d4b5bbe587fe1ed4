"""Many clients' steps in one pass, against one client after another."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import fedsim
from fedsim.federation import batching, records, simulation
from fedsim.federation.batching import Batcher
from fedsim.federation.local_training import Task, Trainer
from fedsim.federation.records import LocalTraining
from fedsim.models.flat import FlatModel
from fedsim.models.seeding import seeded
from tests.federation.test_training import FEATURES, LABELS
from tests.support import QUICK, people, small_mlp

CLIENTS = range(12)


def task_of(module, steps=1, sizes=(4,)):
    def batches(client, number):
        rng = np.random.default_rng([client, number])
        return list(rng.integers(200, size=(steps, sizes[client % len(sizes)])))

    return Task(module, FEATURES, LABELS, batches, lr=0.2)


def batcher_of(task):
    return Batcher.if_it_suits(task, lambda number: CLIENTS)


@settings(max_examples=15)
@given(
    st.lists(st.integers(1, 9), max_size=2),
    st.integers(1, 3),
    st.sampled_from([(1,), (4,), (3, 5)]),
    st.sampled_from([0, 0.5]),
)
def test_each_client_gets_what_it_would_have_got_alone(hidden, steps, sizes, mu):
    task, how = task_of(small_mlp(6, hidden, 2), steps, sizes), LocalTraining(proximal_mu=mu)
    batcher, trainer, weights = batcher_of(task), Trainer(task), FlatModel(task.module).read()
    for number in (1, 2):
        for client in CLIENTS:
            batched = batcher.take(client, number, weights, how)
            alone = trainer.train(client, number, weights, how)
            np.testing.assert_allclose(batched.weights, alone.weights, atol=1e-6)
            np.testing.assert_allclose(batched.losses, alone.losses, atol=1e-6)
            assert batched.examples == alone.examples
        weights = alone.weights


def test_a_large_cohort_takes_several_passes_and_survives_absences(monkeypatch):
    task = task_of(small_mlp(6, [4], 2))
    weights = FlatModel(task.module).read()
    monkeypatch.setattr(batching, "_CPU_VALUES", 7 * (len(weights) + 4 * 6))
    batcher = batcher_of(task)
    for client in (0, 2, 5, 7, 11):
        alone = Trainer(task).train(client, 1, weights, LocalTraining())
        batched = batcher.take(client, 1, weights, LocalTraining())
        np.testing.assert_allclose(batched.weights, alone.weights, atol=1e-6)


def test_a_client_that_is_asked_something_else_trains_alone():
    task = replace(task_of(small_mlp(6, [4], 2)), steering={4: lambda _, gradients: gradients})
    batcher, weights, usual = batcher_of(task), FlatModel(task.module).read(), LocalTraining()
    assert batcher.take(0, 1, weights, usual)
    assert batcher.take(1, 1, weights + 1, usual) is None
    assert batcher.take(2, 1, weights, LocalTraining(proximal_mu=1)) is None
    assert batcher.take(3, 1, weights, LocalTraining(dropout_rate=0.5)) is None
    assert batcher.take(4, 1, weights, usual) is None
    assert batcher.take(5, 1, weights.copy(), usual)
    assert batcher.take(5, 1, weights, usual) is None


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, rows):
        return self.function(rows)


class Remembers(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.kept = start

    def forward(self, rows):
        self.kept += 1
        return rows


@pytest.mark.parametrize(
    ("layer", "suits"),
    [
        (nn.LayerNorm(8), True),
        (Applies(torch.tanh), True),
        (nn.Dropout(0.5), False),
        (nn.BatchNorm1d(8), False),
        (nn.Linear(8, 8).requires_grad_(False), False),
        (Applies(lambda rows: rows if rows.sum() > 0 else -rows), False),
        (Applies(lambda rows: rows * (1 + 1e-5 * random.random())), False),
        (Applies(lambda rows: rows * 2 if np.random.rand() < 1e-3 else rows), False),  # noqa: NPY002
        (Remembers(0), False),
        (Remembers(torch.zeros(1)), False),
    ],
)
def test_only_a_model_that_gives_the_same_result_is_batched(layer, suits):
    with seeded(0):
        module = nn.Sequential(nn.Linear(6, 8), layer, nn.Linear(8, 2))
    assert (batcher_of(task_of(module)) is not None) == suits


def shifting_mod(message, context, call_next):
    if records.client_in(context) == 3:
        message.content["arrays"] = records.array_record(records.weights_in(message) * 0.9)
    return call_next(message, context)


@pytest.mark.parametrize(
    "changes",
    [{}, {"mod": shifting_mod, "dropout": 0.1, "local_steps": 2, "strategy": "FedProx"}],
    ids=["usual", "unusual"],
)
def test_a_whole_run_gives_the_same_scores_either_way(monkeypatch, changes):
    job = QUICK | {"clients": 8, "rounds": 24, "method": "likelihood"} | changes
    alone, passes, together = fedsim.run(people(), **job), [], Batcher._together
    monkeypatch.setattr(simulation, "_STEPS_WORTH_BATCHING", 0)
    monkeypatch.setattr(Batcher, "_together", lambda *given: passes.append(1) or together(*given))
    batched = fedsim.run(people(), **job)
    assert len(passes) >= 24
    assert batched.utility.loss == pytest.approx(alone.utility.loss, abs=1e-5)
    np.testing.assert_allclose(
        *(each.trials.scores["likelihood"] for each in (batched, alone)), atol=0.01
    )
