import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression, RidgeClassifier

import fedsim
from fedsim import model
from fedsim.data.encoding import encode, replay
from fedsim.data.table import Table
from tests.support import people
from tests.trained.examples import mixed, noise

pytestmark = pytest.mark.usefixtures("few_draws", "short_curve")

ROWS, LABELS = noise(60, 4).iloc[:, :4].to_numpy(), noise(60, 4).y


def test_an_estimator_a_module_and_a_function_give_the_same_answers():
    estimator, module = LogisticRegression().fit(ROWS, LABELS), torch.nn.Linear(4, 3)
    module.weight.data, module.bias.data = map(
        torch.tensor, (estimator.coef_, estimator.intercept_)
    )
    for each in (estimator, module, estimator.predict_proba, estimator.decision_function):
        assert model.oracle(each).query(ROWS) == pytest.approx(estimator.predict_proba(ROWS))
    assert module.training
    backwards = model.oracle(estimator, classes=["eel", "dog", "cat"]).query(ROWS)
    assert backwards == pytest.approx(estimator.predict_proba(ROWS)[:, ::-1])


def test_labels_alone_hide_the_probabilities():
    ridge = RidgeClassifier().fit(ROWS, LABELS)
    expected = pd.get_dummies(ridge.predict(ROWS)).to_numpy()
    assert (model.oracle(ridge).query(ROWS) == expected).all()
    assert (model.oracle(ridge.decision_function, labels_only=True).query(ROWS) == expected).all()


def test_a_spent_budget_refuses_the_whole_batch():
    oracle = model.oracle(lambda rows: rows, budget=100)
    oracle.query(ROWS)
    with pytest.raises(fedsim.InputError, match=r"query budget: 60 were made, and 40 remain"):
        oracle.query(ROWS)
    assert (len(oracle.query(ROWS[:40])), oracle.queries) == (40, 100)


def test_a_rate_makes_the_adversary_wait_on_a_simulated_clock():
    oracle = model.oracle(lambda rows: rows, rate=30, hours=3)
    assert [(len(oracle.query(ROWS[:n])), oracle.hours) for n in (30, 1, 59)] == [
        (30, 0),
        (1, 1),
        (59, 2),
    ]
    with pytest.raises(fedsim.InputError, match="time allowed"):
        oracle.query(ROWS[:1])


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda rows: rows, r"shape \(60, 4\) for 60 rows. It should give \(60, 3\)"),
        (lambda rows: rows[:5, :3], r"shape \(5, 3\)"),
        (lambda rows: rows[:, 0], "not one of the classes"),
        (lambda rows: rows[:, :3] * np.nan, "not finite"),
        (lambda rows: rows.nothing, "raised AttributeError"),
    ],
)
def test_a_wrong_answer_is_refused(answer, message):
    with pytest.raises(fedsim.InputError, match=message):
        model.oracle(answer, classes=["a", "b", "c"]).query(ROWS)


def test_a_stored_encoding_gives_the_same_inputs():
    frame = mixed(200).drop(columns="y")
    frame.loc[::7, "pay"], frame.loc[::9, "job"] = None, None
    encoded = encode(
        Table.of_frame(frame), list(frame), fit_rows=np.arange(150), categorical=["town"]
    )
    again = replay(encoded.inputs, Table.of_frame(frame[::-1].rename(columns=str.upper)))
    assert again[::-1] == pytest.approx(encoded.features, abs=1e-6)


RUN = {"label": "y", "attack": "membership", "clients": 2, "aggregation": "plain", "method": "loss"}


@pytest.mark.slow
def test_a_runs_saved_model_reads_a_table_as_the_run_did(tmp_path):
    path, fresh = tmp_path / "final.safetensors", mixed(seed=1)
    run = fedsim.run(mixed(), rounds=60, categorical="town", save_model=path, **RUN)
    answers = model.oracle(path, classes=["poor", "rich"]).query(fresh)
    assert (answers.argmax(axis=1) == (fresh.y == "rich")).mean() == pytest.approx(
        run.utility.accuracy, abs=0.06
    )
    audit = model.membership(
        members=mixed(100, 2), others=fresh[:100], label="y", model=path, references=2, epochs=1
    )
    assert (audit.verdict, audit.other_accuracy > 0.85, audit.unfit) == ("not detected", True, {})


def own_network(inputs, classes):
    return torch.nn.Linear(inputs, classes)


@pytest.mark.slow
def test_a_file_never_chooses_the_code_that_builds_its_network(tmp_path):
    path, settings = tmp_path / "own.safetensors", {"label": "outcome", "method": "equations"}
    fedsim.run(people(), rounds=4, model=own_network, save_model=path, **RUN | {"label": "outcome"})
    assert b"own_network" not in path.read_bytes()
    with pytest.raises(fedsim.InputError, match="--learner module:callable"):
        model.extract(people(), model=path, **settings)
    assert model.extract(people(), model=path, learner=own_network, **settings).fidelity > 0.5


def test_a_foreign_or_pickled_file_is_refused(tmp_path):
    save_file({"w": torch.zeros(1)}, tmp_path / "a.safetensors")
    torch.save({"w": torch.zeros(1)}, tmp_path / "b.safetensors")
    for name, message in {
        "a.safetensors": "not that kind",
        "b.safetensors": "Cannot read",
        "c.pkl": "pickle is never",
    }.items():
        with pytest.raises(fedsim.InputError, match=message):
            model.extract(noise(), label="y", model=tmp_path / name)
    np.savez(tmp_path / "d.npz", y=np.array([{}, {}]))
    with pytest.raises(fedsim.InputError, match="Save plain arrays"):
        model.extract(tmp_path / "d.npz", label="y")


@pytest.mark.slow
@pytest.mark.parametrize("placebo", [False, True])
def test_one_report_compares_the_gradients_with_the_final_model(placebo):
    settings = {"final_model": True, "references": 4, "rounds": 150, "lr": 0.5, "placebo": placebo}
    found = fedsim.run(noise(600), **RUN | settings)
    modes = {(each.method, each.mode): each.verdict for each in found.attacks}
    assert list(modes) == [("loss", "passive")] + [
        (m, "final model") for m in ("lira", "rmia", "loss")
    ]
    assert set(modes.values()) == {"not detected" if placebo else "leaks"}
