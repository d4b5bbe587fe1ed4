import copy
from functools import partial

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, Message
from flwr.serverapp.strategy import FedAvg
from scipy import stats
from torch import nn

from fedsim.aggregation.names import PROTOCOLS
from fedsim.aggregation.protocol import Setup
from fedsim.federation import records
from fedsim.federation.adversaries import CuriousServer, Participant
from fedsim.federation.client import client_app
from fedsim.federation.grid import InProcessGrid
from fedsim.federation.local_training import Workload
from fedsim.federation.simulation import Attendance, simulate
from fedsim.federation.transport import aggregation_mod
from fedsim.models.flat import FlatModel
from fedsim.models.task import Task
from tests.federation.examples import FEATURES, LABELS
from tests.support import small_mlp

CLIENTS = 3


def workload_with(steps=1, hidden=8):
    def batches(client, number):
        rng = np.random.default_rng([client, number])
        return list(rng.integers(200, size=(steps, 4 * (client + 1))))

    return Workload(Task(small_mlp(6, [hidden], 2)), FEATURES, LABELS, batches, lr=0.2)


def protocol_for(workload, aggregation, clients=CLIENTS):
    size = FlatModel(workload.task).size
    return PROTOCOLS[aggregation](Setup(size=size, clients=clients, max_weight=36))


def train(workload, aggregation, rounds=5, clients=CLIENTS, role=None, leaves=lambda *_: False):
    """Every round as the server saw it, or as a View from `role(protocol)`."""
    protocol = protocol_for(workload, aggregation, clients)
    watcher = role(protocol) if role else None
    finished = simulate(
        workload,
        protocol,
        Attendance(clients, lambda number: range(clients), leaves),
        rounds=rounds,
        watched=range(clients),
        mods=watcher.mods if watcher else (),
    )
    return [watcher.view(done, done.aggregate) if watcher else done for done in finished]


def reference_update(workload, weights, client, number):
    """One client's round in plain torch: (update, examples)."""
    module = copy.deepcopy(workload.task.module)
    nn.utils.vector_to_parameters(torch.tensor(weights), module.parameters())
    optimiser = torch.optim.SGD(module.parameters(), lr=workload.lr)
    batches = workload.batches(client, number)
    for rows in batches:
        optimiser.zero_grad()
        logits = module(torch.tensor(FEATURES[rows]))
        nn.functional.cross_entropy(logits, torch.tensor(LABELS[rows])).backward()
        optimiser.step()
    after = nn.utils.parameters_to_vector(module.parameters()).detach().numpy()
    return after - weights, sum(map(len, batches))


def reference_sum(workload, weights, clients, number):
    updates = [reference_update(workload, weights, client, number) for client in clients]
    return sum(update.astype(float) * n for update, n in updates), sum(n for _, n in updates)


@pytest.mark.parametrize("aggregation", ["plain", "masked"])
@pytest.mark.parametrize("steps", [1, 3], ids=["FedSGD", "FedAvg"])
def test_every_round_equals_plain_torch_within_one_quantisation_step(aggregation, steps):
    workload = workload_with(steps)
    step = protocol_for(workload_with(), "masked").step
    for finished in train(workload, aggregation, rounds=8):
        total, examples = reference_sum(workload, finished.before, range(CLIENTS), finished.number)
        assert np.abs(total / examples).max() > 1000 * step
        assert np.abs(finished.after - finished.before - total / examples).max() <= step


@pytest.mark.slow
def test_masked_and_plain_runs_stay_within_one_step_of_each_other():
    step = protocol_for(workload_with(), "masked").step
    runs = [train(workload_with(), aggregation, rounds=20) for aggregation in ("plain", "masked")]
    for plain, masked in zip(*runs, strict=True):
        assert np.abs(plain.after - masked.after).max() <= step


def test_a_masked_upload_looks_uniform_and_a_plain_one_does_not():
    def uniformity(aggregation):
        upload = next(iter(train(workload_with(hidden=1000), aggregation, 1)[0].uploads.values()))
        return stats.chisquare(np.bincount(np.frombuffer(upload, np.uint8), minlength=256)).pvalue

    # Keys come from the operating system, so this fails by chance once in a billion runs.
    assert uniformity("masked") > 1e-9
    assert uniformity("plain") < 1e-100


def test_keys_are_fresh_yet_the_model_repeats():
    first, second = (train(workload_with(), "masked")[-1] for _ in range(2))
    assert set(first.uploads.values()).isdisjoint(second.uploads.values())
    np.testing.assert_array_equal(first.after, second.after)


def test_nothing_but_protocol_bytes_reaches_the_server(monkeypatch):
    shapes, pull = set(), InProcessGrid.pull_messages

    def tapped(grid, ids):
        pulled = pull(grid, ids)
        shapes.update(tuple((name, *each) for name, each in r.content.items()) for r in pulled)
        return pulled

    monkeypatch.setattr(InProcessGrid, "pull_messages", tapped)
    train(workload_with(), "masked", rounds=2)
    assert shapes == {(("fedsim.aggregation", "payload"),)}


def test_a_masking_client_refuses_to_train_outside_the_protocol():
    workload = workload_with()
    model = FlatModel(workload.task)
    protocol = protocol_for(workload, "masked")
    grid = InProcessGrid(client_app(workload, [aggregation_mod(lambda size: protocol)]), 2)
    bare = Message(records.train_request(model.read(), 1), grid.get_node_ids()[0], "train")
    [reply] = grid.send_and_receive([bare])
    assert "outside the protocol" in reply.error.reason


@pytest.mark.parametrize("aggregation", ["plain", "masked"])
def test_the_order_of_replies_does_not_matter(monkeypatch, aggregation):
    in_order, pull = train(workload_with(), aggregation)[-1], InProcessGrid.pull_messages
    monkeypatch.setattr(
        InProcessGrid, "pull_messages", lambda g, ids: pull(g, [ids[-1], *ids[:-1]])
    )
    rotated = train(workload_with(), aggregation)[-1]
    np.testing.assert_array_equal(in_order.aggregate.mean, rotated.aggregate.mean)
    np.testing.assert_array_equal(in_order.after, rotated.after)


@pytest.mark.parametrize("aggregation", ["plain", "masked"])
def test_batch_norm_statistics_are_averaged_by_weight(aggregation):
    features = np.array([[1], [3], [5], [7]], np.float32)
    module = nn.Sequential(nn.BatchNorm1d(1, momentum=1), nn.Linear(1, 2))
    rows = [np.array([0, 1]), np.array([2, 3] * 3)]  # Means 2 and 6, counts 1 to 3.
    workload = Workload(
        Task(module), features, np.array([0, 1, 0, 1]), lambda client, _: [rows[client]], lr=0.1
    )
    model = FlatModel(Task(module))
    model.load(train(workload, aggregation, rounds=2, clients=2)[-1].after)
    assert model.module[0].running_mean.item() == pytest.approx(5, abs=1e-5)
    assert model.module[0].num_batches_tracked.item() == 2
    assert np.isfinite(model.task.evaluate(features, workload.labels)).all()


def test_flowers_stock_fedavg_runs_on_the_grid_and_agrees():
    workload = workload_with(steps=2)
    start = records.train_request(FlatModel(workload.task).read(), 1)["arrays"]
    grid = InProcessGrid(client_app(workload), CLIENTS)
    stock = FedAvg(fraction_evaluate=0).start(grid, start, num_rounds=3).arrays["weights"].numpy()
    np.testing.assert_allclose(stock, train(workload, "masked", rounds=3)[-1].after, atol=1e-5)


def test_each_client_gets_its_own_copy_of_a_message():
    def vandal(message, context, call_next):
        reply = call_next(message, context)
        message.content["arrays"]["weights"].data = b""
        message.content["config"]["server-round"] = -1
        message.content["extra"] = ArrayRecord()
        return reply

    workload = workload_with()
    grid = InProcessGrid(client_app(workload, [vandal]), CLIENTS)
    shared = records.train_request(FlatModel(workload.task).read(), 1)
    replies = grid.send_and_receive(Message(shared, node, "train") for node in grid.get_node_ids())
    assert [reply.metadata.src_node_id for reply in replies] == grid.get_node_ids()
    assert (list(shared), shared["config"]["server-round"]) == (["arrays", "config"], 1)


@pytest.mark.parametrize(
    ("role", "aggregation", "inside"),
    [
        (partial(Participant, 1), "masked", [0, 2]),
        (partial(Participant, 1), "plain", [0, 2]),
        (partial(CuriousServer, 0), "masked", [0, 1, 2]),
        (partial(CuriousServer, 0), "plain", [0]),
    ],
)
def test_each_adversary_gets_the_sum_it_could_compute(role, aggregation, inside):
    workload = workload_with()
    view = train(workload, aggregation, rounds=2, role=role)[-1]
    total, examples = reference_sum(workload, view.before, inside, 2)
    np.testing.assert_allclose(view.observed_sum(), total, atol=1e-5)
    assert view.observed_examples == examples
    assert (view.own is None) == (inside != [0, 2])


@pytest.mark.parametrize("aggregation", ["masked", "pairwise"])
def test_a_dropout_is_left_out_and_an_aborted_round_leaves_the_model_alone(aggregation):
    workload, gone = workload_with(), {(2, 1), (1, 2), (2, 2)}
    first, second, third = train(
        workload, aggregation, 3, leaves=lambda *who_when: who_when in gone
    )
    total, examples = reference_sum(workload, first.before, [0, 1], 1)
    np.testing.assert_allclose(first.aggregate.mean, total / examples, atol=1e-6)
    assert second.aggregate is None
    np.testing.assert_array_equal(third.before, first.after)
    assert len(third.aggregate.survivors) == 3


def test_a_participant_that_dropped_out_subtracts_nothing():
    views = train(
        workload_with(), "masked", 2, role=partial(Participant, 1), leaves=lambda *at: at == (1, 2)
    )
    assert [view.own is None for view in views] == [False, True]
    assert [view.observed_examples for view in views] == [16, 16]
