"""The attacks that read every trained value."""

import copy

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn.utils import parametrizations

import fedsim
from fedsim.federation.view import View
from fedsim.leakage.attacks import dense_gradients, regression, ridge
from fedsim.leakage.attacks.membership.fedmia import calibrated
from fedsim.leakage.attacks.observer import Observer
from fedsim.leakage.attacks.property.shadow_norms import log_norms
from fedsim.models.flat import FlatModel
from fedsim.models.task import Task
from tests.interruptions import interrupted
from tests.leakage.examples import auxiliary, noise
from tests.support import QUICK, aucs, people, repeatable, reviews, rules, small_mlp

pytestmark = pytest.mark.usefixtures("shortcuts")

MEMBERSHIP = {"label": "outcome", "attack": "membership", "candidates": 120, "auxiliary_rows": 64}
MEMBERSHIP |= {"clients": 2, "rounds": 4, "local_epochs": 1, "aggregation": "plain"}


class Bare(nn.Module):
    """It has no layer that a hook could read."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.first = nn.Parameter(torch.randn(16, inputs) / inputs**0.5)
        self.second = nn.Parameter(torch.randn(classes, 16) / 4)

    def forward(self, rows):
        return (rows @ self.first.T).tanh() @ self.second.T


def convolutions(inputs, classes):
    layers = [nn.Unflatten(1, (1, inputs)), nn.Conv1d(1, 8, 5, 2), nn.BatchNorm1d(8), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv1d(8, classes, (inputs - 3) // 2), nn.Flatten())


class Tied(nn.Module):
    def __init__(self, tokens, classes):
        super().__init__()
        self.embedding, self.back = nn.Embedding(tokens, 8), nn.Linear(8, tokens, bias=False)
        self.back.weight, self.head = self.embedding.weight, nn.Linear(tokens, classes)

    def forward(self, tokens):
        return self.head(self.back(self.embedding(tokens).mean(dim=1)).softmax(dim=1))


@pytest.mark.parametrize(
    ("model", "optimizer"),
    [(Bare, "sgd"), (Bare, "adamw:weight_decay=1"), (convolutions, "sgd:momentum=0.5")],
)
@pytest.mark.slow
def test_members_are_found_whatever_the_layer_and_the_optimiser(model, optimizer):
    result = fedsim.run(noise(), **MEMBERSHIP, model=model, optimizer=optimizer, lr=0.01)
    [found] = [attack for attack in result.attacks if attack.method == "regression"]
    assert (found.auc > 0.8, found.coverage, "cosine" in result.unfit) == (True, 1, True)


@pytest.mark.slow
def test_a_server_calibrates_against_the_other_clients_and_a_placebo_scores_chance():
    job = MEMBERSHIP | {"model": Bare, "clients": 5, "adversary": "server", "batch_size": 16}
    real, placebo = (aucs(fedsim.run(noise(), **job, placebo=each)) for each in (False, True))
    for method in ("regression", "fedmia"):
        assert real[method] > 0.8
        assert placebo[method] == pytest.approx(0.5, abs=0.16)


def test_fedmia_needs_single_updates():
    with pytest.raises(fedsim.InputError, match="sees the single updates"):
        fedsim.run(noise(), **MEMBERSHIP, method="fedmia")


def test_fedmia_leaves_out_a_client_that_stands_far_above_the_rest():
    others = np.r_[np.linspace(-1, 1, 15), 100.0][:, None]
    expected = stats.norm.cdf(0.7, 0, others[:15].std())
    assert calibrated(np.array([0.7]), others) == pytest.approx(expected)


@pytest.mark.parametrize(("signal", "least", "most"), [(True, 0.85, 1), (False, 0.2, 0.8)])
@pytest.mark.slow
def test_a_property_is_found_in_bare_parameters_only_if_it_shows(signal, least, most):
    job = QUICK | {"clients": 2, "rounds": 40, "warmup": 0, "aggregation": "plain"}
    found = aucs(fedsim.run(people(signal=signal), **job, model=Bare))
    assert list(found) == ["shadow", "regression"]
    assert all(least <= auc <= most for auc in found.values()), found


@pytest.mark.slow
def test_coverage_is_the_share_of_the_trained_values_that_an_attack_reads():
    def model(inputs, classes):
        frozen = nn.Linear(inputs, 4).requires_grad_(False)
        return nn.Sequential(frozen, nn.Linear(4, 3), nn.LayerNorm(3), nn.Linear(3, classes))

    result = fedsim.run(noise(), **MEMBERSHIP, model=model, method=["cosine", "regression"])
    assert [attack.coverage for attack in result.attacks] == [(15 + 16) / (15 + 6 + 16), 1]


@pytest.mark.slow
def test_a_tied_embedding_is_named_as_the_reason_and_read_by_the_regression():
    result = fedsim.run(reviews(), **MEMBERSHIP, text="text", model=Tied, vocabulary=200)
    assert "tied to an output layer" in result.unfit["tokens"]
    assert aucs(result)["regression"] > 0.7


def test_the_coefficients_are_those_of_a_ridge_regression(monkeypatch):
    monkeypatch.setattr(regression, "_VALUES_AT_ONCE", 200)
    monkeypatch.setattr(regression.GradientRegression, "_scales", lambda _: np.ones(34, "f4"))
    task, known = Task(small_mlp(5, [4], 2)), auxiliary(12)
    before, change = FlatModel(task).read(), np.random.default_rng(0).normal(size=34)
    observer = Observer(task, known, rules())
    observed = observer.observe(View(before=before, after=before - change, examples=1))
    observer.regression.move_to(observed)
    columns = []
    for row, label in zip(
        observer.regression.rows.features, observer.regression.rows.labels, strict=True
    ):
        loss = nn.functional.cross_entropy(task.module(torch.tensor(row)), torch.tensor(label))
        columns.append(
            torch.cat([g.ravel() for g in torch.autograd.grad(loss, [*task.module.parameters()])])
        )
    design = np.array(
        [each / np.linalg.norm(each) for each in [*torch.stack(columns).numpy(), before]]
    ).T
    augmented = np.vstack([design, 0.03**0.5 * np.eye(13)])
    slow = np.linalg.lstsq(augmented, np.r_[change / np.linalg.norm(change), np.zeros(13)])[0]
    errors = np.linalg.norm(np.linalg.pinv(augmented), axis=1)
    found = observer.regression.coefficients(observed.update)
    np.testing.assert_allclose(found, (slow / errors)[:12], atol=1e-4)


@pytest.mark.slow
def test_a_sketch_narrower_than_the_model_still_finds_the_members(monkeypatch):
    monkeypatch.setattr(ridge, "NARROW", 509)
    result = fedsim.run(noise(), **MEMBERSHIP, hidden=64, method="regression")
    assert (result.cost.parameters > 4 * 509, result.attacks[0].auc > 0.8) == (True, True)


@pytest.mark.parametrize("rounds", [1, 4, 30, 450])
@pytest.mark.parametrize("affordable", [0, 7.5, 10**6])
def test_gradients_are_refreshed_at_first_and_then_as_often_as_can_be_afforded(rounds, affordable):
    schedule = regression._schedule(rounds, affordable)
    assert len(schedule) == min(rounds, max(4, int(affordable)))
    assert (min(schedule), max(schedule) < rounds) == (0, True)


def test_log_norms_are_those_of_each_row_and_column_of_a_tensor():
    tensor = np.random.default_rng(0).normal(size=(2, 3, 4))
    norms = [np.linalg.norm(part) for side in (tensor, tensor.swapaxes(0, 1)) for part in side]
    np.testing.assert_allclose(log_norms([tensor]), np.log(norms), atol=1e-4)


@pytest.mark.parametrize(
    ("data", "job"),
    [
        (people, QUICK | {"auxiliary_rows": 64}),
        (noise, MEMBERSHIP | {"clients": 4, "adversary": "server"}),
    ],
)
@pytest.mark.slow
def test_they_resume_between_two_refreshes_to_the_same_result(data, job, tmp_path, monkeypatch):
    monkeypatch.setattr(regression, "_WORK_PER_RUN", 0)
    job, file = job | {"model": Bare, "rounds": 14, "warmup": 0}, tmp_path / "run.safetensors"
    interrupted(fedsim.run, data(), job, file, 10)
    assert repeatable(fedsim.run(data(), **job, checkpoint=file)) == repeatable(
        fedsim.run(data(), **job)
    )


@pytest.mark.slow
def test_a_model_reads_the_numbers_of_the_users_tokenizer():
    def bytes_of(texts):
        return [list(text.encode()) for text in texts]

    seen, job = [], MEMBERSHIP | {"text": "text", "max_tokens": 5, "model": "bag"}
    watch = ["tokens", lambda each: seen.append(each) or np.zeros(120)]
    fedsim.run(reviews(), **job, tokenizer=bytes_of, method=watch)
    starts = {text[:5] for text in reviews().text}
    assert {bytes(row.tolist()).decode() for row in seen[0].features} <= starts
    with pytest.raises(fedsim.InputError, match="a list of token numbers for each"):
        fedsim.run(reviews(), **job, tokenizer=lambda texts: {"input_ids": bytes_of(texts)})


@pytest.mark.slow
def test_attacks_that_read_little_of_the_model_give_no_all_clear():
    def model(inputs, classes):
        return nn.Sequential(Bare(inputs, 3), nn.Linear(3, classes))

    result = fedsim.run(noise(), **MEMBERSHIP, model=model, method="cosine", placebo=True)
    assert (result.verdict, "more than 1.0% of the trained" in result.finding) == (
        "inconclusive",
        True,
    )


@pytest.mark.parametrize("bias", [True, False])
def test_a_weight_normalised_layer_is_read_as_the_plain_layer_that_it_equals(bias):
    plain = nn.Linear(5, 3, bias=bias)
    wrapped = parametrizations.weight_norm(copy.deepcopy(plain))
    wrapped.parametrizations.weight.original1.data *= torch.tensor([[0.5], [1], [3]])
    rows, read = torch.randn(4, 5), []
    for layer in (plain, wrapped):
        layer(rows).square().sum().backward()
        model = FlatModel(Task(layer))
        flat = np.concatenate([layer.get_parameter(n).grad.ravel() for n in model.layout.shapes])
        read.append(dense_gradients.by_layer(model, [""], flat))
        np.testing.assert_allclose(
            dense_gradients.flattened(model, [""], read[-1]), flat, atol=1e-3
        )
    np.testing.assert_allclose(*read, atol=1e-3)


class Centred(nn.Module):
    """A lone row is its own mean, and so has no gradient in the first layer."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.first = nn.Parameter(torch.randn(16, inputs) / inputs**0.5)
        self.head = nn.Linear(16, classes).requires_grad_(False)

    def forward(self, rows):
        hidden = rows @ self.first.T
        return self.head((hidden - hidden.mean(dim=0)).tanh())


@pytest.mark.slow
def test_members_are_found_in_a_model_whose_rows_depend_on_their_batch():
    job = MEMBERSHIP | {"model": Centred, "method": "regression"}
    assert aucs(fedsim.run(noise(), **job))["regression"] > 0.8


class Watchful(nn.Module):
    """Its gradients tell nothing, but it keeps a running mean of its rows."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.head = nn.Linear(1, classes)
        self.register_buffer("usual", torch.zeros(inputs))

    def forward(self, rows):
        if self.training:
            self.usual.lerp_(rows.mean(dim=0), 0.1)
        return self.head(torch.ones(len(rows), 1))


@pytest.mark.parametrize(("signal", "least", "most"), [(True, 0.9, 1), (False, 0.2, 0.8)])
@pytest.mark.slow
def test_a_property_is_found_in_a_models_own_statistics_only_if_it_shows(signal, least, most):
    job = QUICK | {"clients": 2, "rounds": 40, "warmup": 0, "aggregation": "plain"}
    assert least <= aucs(fedsim.run(people(signal=signal), **job, model=Watchful))["shadow"] <= most


@pytest.mark.slow
def test_statistics_that_no_attack_read_allow_no_all_clear():
    result = fedsim.run(noise(), **MEMBERSHIP, model=Watchful, placebo=True)
    assert (result.verdict, 'keeps "usual" from' in result.finding) == ("inconclusive", True)


@pytest.mark.parametrize(
    "layer", [nn.BatchNorm1d(5), parametrizations.spectral_norm(nn.Linear(5, 5))]
)
def test_batch_norm_and_buffers_that_ignore_the_rows_are_not_statistics_of_the_models_own(layer):
    assert Observer(Task(layer), auxiliary(12), rules()).own_statistics == []
