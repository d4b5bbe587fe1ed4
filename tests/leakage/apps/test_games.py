"""The games on an app, what its adversary sees, and when the audit knows that it is blind."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from flwr.app import Array, ConfigRecord
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, FedAdam, FedAvg
from sklearn.linear_model import Ridge
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset, random_split

import fedsim
from fedsim.flower import MaskedFedAvg, Masking, rows
from fedsim.leakage.attacks.app_regression import AppRegression
from fedsim.report.page import render
from tests.leakage.apps import small_apps as apps
from tests.leakage.apps.small_apps import audit, best_auc, fit, loader_of, tensors

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("few_draws")]

PROPERTY = {"rounds": 36, "auxiliary_rows": 96}


def large(model, client, context):
    fit(model, loader_of(client, 1200))


def test_a_large_victim_keeps_its_other_rows_and_smaller_ones_leak_more():
    result = audit(apps.app(large, rounds=1))
    assert (result.rows.victim, result.rows.candidates) == (700, 1000)
    assert [point.rows for point in result.by_size] == [32, 128, 512]
    assert result.by_size[0].auc > result.by_size[1].auc > best_auc(result)


def test_the_victim_trains_on_exactly_the_members_and_the_most_exposed_are_among_them():
    seen = []

    def noting(model, client, context):
        batches = list(loader_of(client))
        fit(model, batches)
        seen.append(torch.cat([features[:, 0] for features, _ in batches]))

    result = audit(apps.app(noting, rounds=1), candidates=40, victim=1)
    held = {
        at
        for at, x in enumerate(tensors(1)[0][:, 0])
        if any(len(s) == 20 and x in s for s in seen[:3])
    }
    assert len(held) == sum(result.trials.truth) == 20
    assert (len(result.rows_at_risk), set(result.rows_at_risk) <= held) == (10, True)
    assert set() < set(picked := result.picked_out_rows) <= held
    assert result.extra_files()["rows-at-risk.csv"].count("picked out") == len(picked)


@cache
def audit_of_two_rounds(rounds):
    return audit(apps.app(), run_config={"rounds": 2}, rounds=rounds, candidates=40)


@pytest.mark.parametrize("rounds", [1, 2, None])
def test_a_note_says_when_the_app_was_cut_short(rounds):
    result = audit_of_two_rounds(rounds)
    assert any("only 1 of the app's 2 rounds" in note for note in result.notes) == (rounds == 1)


@pytest.mark.parametrize(("rounds", "advised"), [(1, None), (None, None), (2, "2"), (3, "3")])
@pytest.mark.parametrize("verdict", ["leaks", "not detected"])
def test_the_next_command_never_cuts_the_app_short(rounds, advised, verdict):
    result = audit_of_two_rounds(rounds).model_copy(update={"verdict": verdict})
    words = result.opening().command.split()
    assert (words[words.index("--rounds") + 1] if "--rounds" in words else None) == advised


def test_a_pass_on_some_of_the_rounds_is_no_reason_to_release():
    cut, whole = (
        audit_of_two_rounds(rounds).model_copy(update={"verdict": "not detected"}).opening()
        for rounds in (1, None)
    )
    assert "left out 1 round" in cut.surely
    assert cut.next_step.startswith("Do not release")
    assert "left out" not in whole.surely
    assert "Do not release" not in whole.next_step


def test_the_rounds_of_an_app_are_known_from_a_relative_path(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[3] / "examples")
    result = audit("census_app", rounds=1, run_config="rows-per-client=96")
    assert any("only 1 of the app's 5 rounds" in note for note in result.notes)


def test_the_victim_is_a_client_that_the_server_samples():
    sampling = apps.app(strategy=lambda: FedAvg(fraction_train=0.01, fraction_evaluate=0), rounds=1)
    assert audit(sampling, clients=40).verdict == "leaks"


def test_the_less_an_adversary_sees_the_less_it_learns():
    views = {}, {"adversary": "participant"}, {"aggregation": "masked"}
    results = [audit(apps.app(), clients=3, **view) for view in views]
    assert [each.adversary.observed_examples for each in results] == [48, 96, 144]
    assert best_auc(results[0]) > best_auc(results[1]) > best_auc(results[2]) > 0.65
    assert [each.messages[0].in_the_clear for each in results] == [True, True, False]


@pytest.mark.parametrize(
    ("view", "mode", "verdict"),
    [
        ({"aggregation": "masked"}, "distributed", "not detected"),
        ({"adversary": "participant"}, "central", "not detected"),
        ({}, "central", "leaks"),
    ],
)
def test_noise_from_outside_hides_the_members_from_those_who_see_it(view, mode, verdict):
    result = audit(apps.app(), defence=f"dp:noise=2,clip=0.02,mode={mode}", **view)
    assert (result.verdict, result.privacy) == (verdict, [])


@pytest.mark.parametrize(("noise", "verdict"), [(0, "leaks"), (2, "not detected")])
def test_a_participant_allows_for_flowers_dp_on_the_server(noise, verdict):
    def private():
        return DifferentialPrivacyServerSideFixedClipping(FedAvg(), noise, 0.02, 2)

    assert audit(apps.app(strategy=private), adversary="participant").verdict == verdict


def with_dp_sgd(model, client, context):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for features, labels in loader_of(client):
        optimizer.zero_grad()
        cross_entropy(model(features), labels).backward()
        for each in model.parameters():
            each.grad += 2 * torch.randn_like(each)
        optimizer.step()


def test_noise_in_the_apps_own_training_is_a_defence_and_not_blindness():
    result = audit(apps.app(with_dp_sgd))
    assert (result.verdict, result.control.auc > 0.9) == ("not detected", True)


def test_dropout_is_not_taken_for_added_noise():
    def with_dropout():
        return torch.nn.Sequential(torch.nn.Dropout(0.8), apps.mlp())

    assert not [note for note in audit(apps.app(make=with_dropout)).notes if "noise" in note]


def reversing(message, context, call_next):
    reply = call_next(message, context)
    if "arrays" in reply.content:
        for name, array in reply.content["arrays"].items():
            before = message.content["arrays"][name].numpy()
            reply.content["arrays"][name] = Array(before + np.flip(array.numpy() - before))
    return reply


def sending_its_rows(model, client, context):
    apps.plain(model, client, context)
    return {"debug": ConfigRecord({"rows": tensors(client)[0].numpy().tobytes()})}


def on_two_data_sets(model, client, context):
    fit(model, loader_of(client))
    fit(model, loader_of(client + 10, 32))


def on_a_loader_and_then_on_arrays(model, client, context):
    fit(model, loader_of(client))
    fit(model, [tensors(client + 10, 32)])


def on_two_loaders_at_once(model, client, context):
    pairs = zip(loader_of(client + 10, 128), loader_of(client), strict=False)
    fit(model, (map(torch.cat, zip(*pair, strict=True)) for pair in pairs))


def sending_many_numbers(model, client, context):
    apps.plain(model, client, context)
    return {"debug": ConfigRecord({str(at): 0.5 for at in range(100)})}


def adding_its_rows(message, context, call_next):
    reply = call_next(message, context)
    reply.content["debug"] = ConfigRecord({"rows": tensors(0)[0].numpy().tobytes()})
    return reply


def noising_one_layer(model, client, context):
    apps.plain(model, client, context)
    model[0].weight.data += torch.randn_like(model[0].weight)


def noising_one_array(message, context, call_next):
    reply = call_next(message, context)
    if arrays := reply.content.get("arrays"):
        weights = torch.tensor(arrays["0.weight"].numpy())
        arrays["0.weight"] = Array(weights + torch.randn_like(weights))
    return reply


def noising_all_but_the_statistics(model, client, context):
    apps.plain(model, client, context)
    for each in model.parameters():
        each.data += torch.randn_like(each)


def normalised():
    return torch.nn.Sequential(torch.nn.BatchNorm1d(apps.WIDTH), apps.mlp())


def for_one_step(model, client, context):
    fit(model, [next(iter(loader_of(client, shuffle=False)))])


def sending_a_large_gradient(model, client, context):
    for features, labels in loader_of(client):
        cross_entropy(model(features), labels, reduction="sum").backward()
    for each in model.parameters():
        each.data = each.grad


def drawing_rows_that_cannot_be_compared(model, client, context):
    def draw(width):
        return torch.tensor(noise.normal(size=width), dtype=torch.float32)

    noise = np.random.default_rng(client)
    training, _ = random_split(apps.Augmented(client, draw), [0.8, 0.2])
    apps.fit_without_labels(model, DataLoader(training, 16))


MASKING = Masking(clients=2, max_examples=apps.ROWS)


def without_moving(model, client, context):
    fit(model, loader_of(client), torch.optim.SGD(model.parameters(), lr=0))


def scrambling(model, client, context):
    apps.plain(model, client, context)
    model.load_state_dict({name: each.flip(0) for name, each in model.state_dict().items()})


@pytest.mark.parametrize(
    ("app", "settings", "cause"),
    [
        ({"mods": [reversing]}, {}, "unrelated to the update"),
        ({"train": sending_its_rows}, {"placebo": True}, 'sends much in "debug"'),
        ({"train": on_two_data_sets}, {"placebo": True}, "second data set"),
        ({"train": on_a_loader_and_then_on_arrays}, {"placebo": True}, "second data set"),
        ({"train": on_two_loaders_at_once}, {"placebo": True}, "second data set"),
        ({"train": sending_many_numbers}, {"placebo": True}, 'sends much in "debug"'),
        (
            {"mods": [adding_its_rows, MASKING.mod], "strategy": lambda: MaskedFedAvg(MASKING)},
            {"placebo": True},
            'sends much in "debug"',
        ),
        ({"train": noising_one_layer}, {"placebo": True}, 'none to "0.bias"'),
        ({"mods": [noising_one_array]}, {"placebo": True}, 'none to "0.bias"'),
        ({"train": drawing_rows_that_cannot_be_compared}, {}, "missed the positive control"),
        (
            {"train": noising_all_but_the_statistics, "make": normalised},
            {"placebo": True},
            'none to "0.running_mean"',
        ),
        ({"train": for_one_step}, {"placebo": True}, "drew only 16 of its 48 rows"),
        ({"train": without_moving}, {}, "back unchanged"),
        ({"train": scrambling}, {}, "missed the positive control"),
        ({"strategy": FedAdam}, {"placebo": True, "adversary": "participant"}, "server's step"),
        ({"train": large}, {"property": lambda item: item[0][0] > 0, "rounds": 6}, "too few"),
    ],
)
def test_a_blind_audit_is_inconclusive_and_says_why(app, settings, cause):
    result = audit(apps.app(**app), run_config={"rounds": 2}, **settings)
    assert (result.verdict, cause in result.finding) == ("inconclusive", True), result.finding


def test_a_sum_that_another_client_fills_with_nan_is_inconclusive():
    def diverging(model, client, context):
        apps.plain(model, client, context)
        if client == 2:
            model[0].weight.data *= torch.nan

    result = audit(apps.app(diverging, rounds=1), clients=3, aggregation="masked", placebo=True)
    assert (result.verdict, "diverged" in result.finding) == ("inconclusive", True)


def test_a_model_that_all_but_interpolates_its_rows_gets_no_all_clear():
    def least_squares(weights, features, labels):
        features, labels = rows(features, labels)
        return np.stack([Ridge().fit(features, labels).coef_.astype(float)] * 3)

    assert audit(apps.numpy_app(least_squares)).verdict != "not detected"


def with_relu():
    model = apps.mlp()
    model[1] = torch.nn.ReLU()
    return model


@cache
def marked(client):
    """A third of the rows have one value in ten features."""
    features, labels = tensors(client, 900)
    features[::3, :10] = 2
    return features, labels, torch.arange(900) % 3 == 0


def with_a_mark(model, client, context):
    batches = DataLoader(TensorDataset(*marked(client)), 16, shuffle=True)
    fit(model, (batch[:2] for batch in batches))


@cache
def groups(client):
    return pd.DataFrame({"group": np.where(marked(client)[2], "b", "a")})


def from_a_frame(model, client, context):
    _, features, labels = rows(groups(client), *marked(client)[:2])
    fit(model, zip(features.split(16), labels.split(16), strict=True))


@pytest.mark.parametrize(
    ("train", "secret"), [(with_a_mark, lambda item: item[2]), (from_a_frame, "group=b")]
)
def test_a_property_is_found_by_a_function_or_by_a_column(train, secret):
    result = audit(apps.app(train, with_relu, rounds=36), property=secret, **PROPERTY)
    assert (result.verdict, best_auc(result) > 0.9, result.trials.rounds[-1]) == ("leaks", True, 36)


def test_a_shuffled_property_is_not_detected():
    job = PROPERTY | {"property": lambda item: item[2], "placebo": True}
    result = audit(apps.app(with_a_mark, with_relu, rounds=36), **job)
    assert (result.verdict, result.control.verdict) == ("not detected", "leaks")


def test_a_property_that_is_the_label_is_played_with_a_caution():
    result = audit(apps.app(large, rounds=36), property=lambda item: item[1] == 0, **PROPERTY)
    assert (result.verdict, "matched by their labels" in " ".join(result.notes)) == ("leaks", True)


def test_an_app_that_cannot_evaluate_goes_on_as_it_does_under_flower():
    server, client = apps.app()
    del client._registered_funcs["evaluate.default"]
    result = audit((server, client))
    assert (result.verdict, "no function for it" in result.notes[-1]) == ("leaks", True)


def test_the_result_lists_what_left_the_clients_and_is_stored_whole(tmp_path):
    def with_more(model, client, context):
        apps.plain(model, client, context)
        return {"<b>note</b>": ConfigRecord({"city": "Ghent"})}

    result = audit(apps.app(with_more), out=tmp_path)
    sent = {(each.message_type, each.name): each for each in result.messages}
    assert list(sent) == [
        *[("train", name) for name in ("arrays", "metrics", "<b>note</b>")],
        ("evaluate", "metrics"),
    ]
    assert 0 < sent["train", "arrays"].bytes - 4 * result.cost.parameters < 1000
    assert all(each.in_the_clear and each.count == 4 for each in result.messages)
    assert result.utility.accuracy == result.metrics["accuracy"][2]
    assert fedsim.load(tmp_path) == result
    assert "&lt;b&gt;note" in render(result)


def test_an_app_and_the_matching_simulated_run_agree():
    features, labels = map(torch.cat, zip(*(tensors(at, 400) for at in range(5)), strict=True))
    frame = pd.DataFrame(features.numpy()).add_prefix("x").assign(label=labels.numpy())
    job = {"candidates": 400, "auxiliary_rows": 200, "adversary": "server", "rounds": 4}
    simulated = fedsim.run(
        frame,
        **job,
        **{"label": "label", "attack": "membership", "clients": 2, "aggregation": "plain"},
        **{"model": lambda *_: apps.mlp(), "local_epochs": 1, "batch_size": 16, "lr": 0.05},
        method="regression",
    ).attacks[0]
    own = audit(
        apps.app(lambda model, client, _: fit(model, loader_of(client, 400)), rounds=4), **job
    )
    assert simulated.auc_interval[0] < own.attacks[0].auc_interval[1]
    assert own.attacks[0].auc_interval[0] < simulated.auc_interval[1]


def test_a_gradient_that_is_larger_than_the_weights_is_read_the_right_way_round():
    assert best_auc(audit(apps.app(sending_a_large_gradient, rounds=1))) > 0.9


def test_scores_far_below_chance_are_no_all_clear(monkeypatch):
    monkeypatch.setattr(AppRegression, "learn_the_sign", lambda _: None)
    result = audit(apps.app(sending_a_large_gradient, rounds=1))
    assert (result.verdict, "far below chance" in result.finding) == ("inconclusive", True)
