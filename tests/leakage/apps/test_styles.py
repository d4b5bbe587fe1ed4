"""However an app trains, its members are found, and are not found under a placebo."""

from itertools import chain, islice, repeat

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord
from flwr.clientapp.mod import fixedclipping_mod
from flwr.serverapp import strategy
from sklearn.linear_model import SGDClassifier
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils import data
from torch.utils.data import DataLoader, TensorDataset

from fedsim.flower import MaskedFedAvg, Masking, rows
from tests.leakage.apps import small_apps as apps
from tests.leakage.apps.small_apps import ROWS, WIDTH, audit, best_auc, fit, loader_of, tensors

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("few_draws")]


def adam_for_three_epochs(model, client, context):
    optimizer, loader = torch.optim.Adam(model.parameters()), loader_of(client)
    for _ in range(3):
        fit(model, loader, optimizer)


def dicts_and_a_collator(model, client, context):
    items = [{"x": x.tolist(), "label": int(y)} for x, y in zip(*tensors(client), strict=True)]

    def collate(batch):
        return [torch.tensor([each[key] for each in batch]) for key in ("x", "label")]

    fit(model, DataLoader(items, 16, shuffle=True, collate_fn=collate, drop_last=True))


def accumulated(model, client, context):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    for at, (features, labels) in enumerate(loader_of(client)):
        cross_entropy(model(features), labels).backward()
        if at % 3 == 2:
            optimizer.step()
            optimizer.zero_grad()


def by_hand(model, client, context):
    for features, labels in loader_of(client):
        loss, parameters = cross_entropy(model(features), labels), list(model.parameters())
        for each, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
            each.data -= 0.05 * gradient


def weighted_sampler(model, client, context):
    sampler = data.WeightedRandomSampler(1 + tensors(client)[1], 4 * ROWS)
    fit(model, loader_of(client, sampler=sampler))


def validating_on_the_same_data_set(model, client, context):
    whole = TensorDataset(*tensors(client, 2 * ROWS))
    halves = (data.SubsetRandomSampler(range(at, 2 * ROWS, 2)) for at in (0, 1))
    validation, training = (DataLoader(whole, 16, sampler=each) for each in halves)
    with torch.no_grad():
        assert sum(len(model(features)) for features, _ in validation) == ROWS
    fit(model, training)


def batch_sampler(model, client, context):
    batches = np.arange(ROWS).reshape(-1, 12).tolist()
    fit(model, DataLoader(TensorDataset(*tensors(client)), batch_sampler=batches))


def loading_again_for_each_epoch(model, client, context):
    for _ in range(3):
        fit(model, DataLoader(TensorDataset(*tensors(client)), ROWS))


def restarting_the_loader_for_each_step(model, client, context):
    loader = loader_of(client)
    fit(model, (next(iter(loader)) for _ in range(12)))


def for_a_number_of_steps(model, client, context):
    loader = loader_of(client)
    fit(model, islice(chain.from_iterable(repeat(loader)), 9))


def augmented(model, client, context):
    apps.fit_without_labels(model, DataLoader(apps.Augmented(client), 16, shuffle=True))


def with_a_kept_loader():
    loaders = {client: loader_of(client) for client in range(2)}
    return apps.app(lambda model, client, _: fit(model, loaders[client]))


def with_a_private_head(model, client, context):
    if "head" in context.state:
        model[2].load_state_dict(context.state["head"].to_torch_state_dict())
    fit(model, loader_of(client))
    context.state["head"] = ArrayRecord(model[2].state_dict())


def body_of(model):
    return {name: each for name, each in model.state_dict().items() if name[0] == "0"}


def normalised():
    layers = nn.Linear(WIDTH, 24), nn.BatchNorm1d(24), nn.Dropout(0.1), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(24, 3))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory, self.head = nn.GRU(WIDTH // 2, 16, batch_first=True), nn.Linear(16, 3)

    def forward(self, features):
        return self.head(self.memory(features.unflatten(1, (2, -1)))[0][:, -1])


def slicing(model, client, context):
    features, labels = rows(*tensors(client))
    fit(model, ((features[at], labels[at]) for at in torch.randperm(len(labels)).split(16)))


def scikit_learn(weights, features, labels):
    features, labels = rows(features, labels)
    model = SGDClassifier("log_loss", fit_intercept=False, learning_rate="constant", eta0=0.002)
    model.coef_, model.intercept_ = weights.astype(features.dtype), np.zeros(3, features.dtype)
    return model.partial_fit(features, labels, [0, 1, 2]).coef_.astype(float)


def sending(what):
    def train(model, client, context):
        before = [each.detach().clone() for each in model.parameters()]
        apps.plain(model, client, context)
        for each, old in zip(model.parameters(), before, strict=True):
            each.data = what(each.data - old)

    return apps.app(train, rounds=1)


def masked():
    masking = Masking(clients=2, max_examples=ROWS)
    return apps.app(mods=[masking.mod], strategy=lambda: MaskedFedAvg(masking))


def clipped():
    wrapper = strategy.DifferentialPrivacyClientSideFixedClipping
    return apps.app(
        mods=[fixedclipping_mod], strategy=lambda: wrapper(strategy.FedAvg(), 0, 0.1, 2)
    )


TRAINING = [
    *[apps.plain, adam_for_three_epochs, dicts_and_a_collator, accumulated, by_hand, slicing],
    *[weighted_sampler, validating_on_the_same_data_set, batch_sampler],
    *[loading_again_for_each_epoch, restarting_the_loader_for_each_step, for_a_number_of_steps],
    augmented,
]
STYLES = {train.__name__: lambda train=train: apps.app(train) for train in TRAINING} | {
    "kept loader": with_a_kept_loader,
    "part of the model": lambda: apps.app(with_a_private_head, sent=body_of, rounds=3),
    "batch norm and dropout": lambda: apps.app(make=normalised),
    "recurrent": lambda: apps.app(make=Recurrent),
    "FedAdam": lambda: apps.app(strategy=strategy.FedAdam),
    "a change": lambda: sending(lambda change: change),
    "a gradient": lambda: sending(lambda change: -change),
    "older API": apps.older_app,
    "scikit-learn": lambda: apps.numpy_app(scikit_learn),
    "NumPy": lambda: apps.numpy_app(lambda w, *data: apps.softmax_step(w, *rows(*data))),
    "masked": masked,
    "clipped by a mod": clipped,
}


@pytest.mark.parametrize("style", STYLES)
def test_the_members_are_found(style):
    result = audit(STYLES[style]())
    assert (result.verdict, best_auc(result) > 0.75) == ("leaks", True)
    assert (result.rows.victim, result.rows.victim_has) == (ROWS // 2, ROWS)
    assert result.by_size[0].auc > 0.85
    assert result.attacks[0].coverage > 0.95


@pytest.mark.parametrize(
    "style", ["plain", "part of the model", "NumPy", "masked", "for_a_number_of_steps"]
)
def test_a_victim_that_ignores_the_coins_gives_chance_and_passes(style):
    result = audit(STYLES[style](), placebo=True)
    assert (result.verdict, result.control.verdict) == ("not detected", "leaks")
    assert all(0.3 < attack.auc < 0.7 for attack in result.attacks)
    assert result.rows_at_risk == []


def test_under_secagg_the_server_reads_only_the_sum():
    result = audit(apps.secagg_app(), clients=3)
    assert (result.verdict, result.adversary.observed_examples) == ("leaks", 3 * ROWS // 2)
    largest = max(result.messages, key=lambda each: each.bytes)
    assert (largest.in_the_clear, largest.bytes > 4 * result.cost.parameters) == (False, True)
    assert any(each.in_the_clear for each in result.messages if each.message_type == "evaluate")
