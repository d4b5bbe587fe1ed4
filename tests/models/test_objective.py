from collections import namedtuple
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from fedsim.core.errors import InputError
from fedsim.defences.dp_sgd import private_gradients
from fedsim.federation.batching import Batcher
from fedsim.federation.local_training import Trainer, Workload
from fedsim.federation.view import LocalTraining
from fedsim.leakage.attacks.signals import dense_signals
from fedsim.models.flat import FlatModel, needless
from fedsim.models.objective import Objective
from fedsim.models.own_loss import with_own_loss
from fedsim.models.task import Task
from tests.support import small_mlp

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(24, 5)).astype("f4")
CLASSES, NUMBERS = np.arange(24) % 2, RNG.normal(size=(24, 3)).astype("f4")
FLAGS = (NUMBERS > 0).astype("f4")
BCE = functional.binary_cross_entropy_with_logits
KINDS = {
    "one logit": (Objective(positive=0), 1, CLASSES, lambda z, y: BCE(z[:, 0], 1.0 - y)),
    "multilabel": (Objective("multilabel"), 3, FLAGS, BCE),
    "regression": (Objective("regression"), 3, NUMBERS, functional.mse_loss),
}


class Giving(nn.Module):
    def __init__(self, wrap, outputs=2, autocast=False):
        super().__init__()
        self.net, self.wrap, self.autocast = small_mlp(5, [6], outputs), wrap, autocast

    def forward(self, rows):
        with torch.autocast("cpu", torch.bfloat16, enabled=self.autocast):
            return self.wrap(self.net(rows))


def with_loss(loss, module=None, targets=CLASSES, **objective):
    task = Task(module or small_mlp(5, [6], 2), objective=Objective(**objective))
    return with_own_loss(task, "mine:loss", loss, FEATURES, targets)


def workload(task, targets):
    return Workload(task, FEATURES, targets, lambda client, _: [np.arange(4) + 4 * client], lr=0.2)


@pytest.mark.parametrize("kind", KINDS)
def test_every_way_of_training_follows_the_loss_of_the_task(kind):
    objective, outputs, targets, reference = KINDS[kind]
    task = Task(module := small_mlp(5, [6], outputs), objective=objective)
    loss = reference(module(torch.tensor(FEATURES[:4])), torch.tensor(targets[:4]))
    gradient = nn.utils.parameters_to_vector(torch.autograd.grad(loss, [*module.parameters()]))
    work, start, how = workload(task, targets), FlatModel(task).read(), LocalTraining()
    batched = Batcher.if_suitable(work, lambda _: range(6), 1).take(0, 1, start, how)
    for trained in (Trainer(work).train(0, 1, start, how), batched):
        assert np.allclose(trained.weights, start - 0.2 * gradient.numpy(), atol=1e-6)
    sums = private_gradients(task, FEATURES[:4], targets[:4], clip=1e6, noise=0)[1]
    assert torch.allclose(nn.utils.parameters_to_vector(sums), 4 * gradient, atol=1e-5)
    [dense] = dense_signals(task, ["0"], FEATURES[:4], targets[:4])
    assert np.allclose(dense.errors.T @ dense.inputs[:, :-1], sums[0], atol=1e-5)


def test_utility_is_r_squared_or_the_share_of_right_answers():
    truth = torch.tensor([[-1.0], [1.0]])
    assert Objective("regression").utility(truth / 2, truth) == 0.75
    assert Objective("multilabel").utility(torch.ones(2, 2), torch.ones(2, 2).triu()) == 0.75
    assert Objective(positive=0).utility(truth, torch.tensor([1, 0])) == 1


@pytest.mark.parametrize(
    "wrap",
    [
        lambda z: {"hidden": z * 2, "logits": z},
        lambda z: {"scores": z, "name": "mine"},
        lambda z: SimpleNamespace(logits=z),
        lambda z: namedtuple("Output", "first second")(z, None),
        lambda z: [z, z.sum()],
    ],
)
def test_logits_are_found_in_any_usual_output(wrap):
    expected = Task(small_mlp(5, [6], 2)).evaluate(FEATURES, CLASSES)
    assert Task(Giving(wrap)).evaluate(FEATURES, CLASSES) == expected
    assert with_loss(nn.CrossEntropyLoss, Giving(wrap)).evaluate(FEATURES, CLASSES) == expected


def test_a_dict_of_several_unnamed_tensors_is_refused():
    with pytest.raises(InputError, match='the key "logits"'):
        Task(Giving(lambda z: {"a": z, "b": z})).logits(FEATURES)


def test_layers_are_read_in_single_precision_under_autocast():
    half, full = (
        dense_signals(Task(Giving(lambda z: z, autocast=on)), ["net.2"], FEATURES, CLASSES)[0]
        for on in (True, False)
    )
    assert half.inputs.dtype == half.errors.dtype == np.float32
    assert 0 < np.abs(half.errors - full.errors).max() < 0.01


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_an_own_loss_gets_the_whole_output_and_may_give_a_mean_or_rows(reduction):
    def loss(output, targets):
        return BCE(output["logits"] + output["shift"], targets, reduction=reduction)

    module = Giving(lambda z: {"logits": z[:, 0], "shift": z[:, 0] ** 2}, outputs=1)
    task, logits = with_loss(loss, module, positive=1), module.net(torch.tensor(FEATURES))[:, 0]
    expected = BCE(logits + logits**2, torch.tensor(CLASSES).float(), reduction="none")
    outputs = task.outputs(FEATURES)
    assert torch.allclose(task.log_odds(outputs, CLASSES), -expected)
    assert torch.allclose(task.loss(outputs, CLASSES, "sum"), expected.sum())
    assert torch.allclose(task.row_gradients(FEATURES, CLASSES)[1], expected)


def test_clients_are_not_batched_under_an_own_loss():
    task = with_loss(nn.CrossEntropyLoss(torch.tensor([1.0, 9.0])))
    assert Batcher.if_suitable(workload(task, CLASSES), lambda _: range(6), 10**6) is None


def test_a_probability_is_cut_at_a_half():
    logit = with_loss(nn.BCEWithLogitsLoss, Giving(lambda z: z, 1), positive=1)
    chance = with_loss(nn.BCELoss, Giving(torch.sigmoid, 1), positive=1)
    truth = (logit.logits(FEATURES)[:, 0] > 0).long().numpy()
    assert truth.mean() < 1
    assert logit.evaluate(FEATURES, truth)[0] == chance.evaluate(FEATURES, truth)[0] == 1


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (nn.BCEWithLogitsLoss, r"torch.int64 targets of shape \(24,\)"),
        (nn.CrossEntropyLoss(reduction="sum"), "adds up its rows"),
        (lambda output, _: output.mean().item(), "gives float"),
        (lambda output, _: output.mean(dim=0), r"gives shape \(2,\)"),
        (lambda output, _: output.detach().mean(), "has no gradient"),
        (lambda output, _: output.mean() * torch.nan, "is nan"),
        (nn.Bilinear(2, 1, 1), "has parameters"),
        (3, "Give a function"),
    ],
)
def test_an_unfit_loss_is_refused(loss, message):
    with pytest.raises(InputError, match=message):
        with_loss(loss)


class WithBuffers(nn.Module):
    """Its first BatchNorm stays in evaluation mode. `late` moves in its tenth pass."""

    def __init__(self):
        super().__init__()
        self.fixed, self.live, self.head = nn.BatchNorm1d(5), nn.BatchNorm1d(5), nn.Linear(5, 2)
        self.register_buffer("positions", torch.arange(5.0))
        self.register_buffer("late", torch.zeros(()))
        self.passes = 0

    def forward(self, rows):
        self.passes += 1
        if self.passes == 10:
            self.late.data.add_(1)
        return self.head(self.live(self.fixed.eval()(rows + self.positions)))


def test_constant_buffers_are_left_out_and_statistics_are_not():
    fixed = {f"fixed.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")}
    assert needless(Task(WithBuffers()), FEATURES) == {"positions", "late", *fixed}


def test_a_buffer_that_changes_after_all_is_never_dropped_in_silence():
    def train_ten_rounds(module):
        task = replace(task := Task(module), left_out=needless(task, FEATURES))
        trainer, model = Trainer(workload(task, CLASSES)), FlatModel(task)
        for number in range(1, 11):
            model.load(trainer.train(0, number, model.read(), LocalTraining()).weights)
        return model.module

    with pytest.raises(InputError, match=r'changed "late".*--whole-state'):
        train_ten_rounds(WithBuffers())
