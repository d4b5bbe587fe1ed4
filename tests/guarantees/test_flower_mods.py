"""`defence_mod` in an app of one's own, judged by what reaches the server."""

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fedsim.federation.grid import InProcessGrid, node_of
from fedsim.flower import MaskedFedAvg, Masking, defence_mod

SIZE = 40_000


def client_app(mods, update_of):
    """A client whose update is None fails."""
    app = ClientApp(mods=mods)

    @app.train()
    def train(message, context):
        if (update := update_of(context.node_config["partition-id"])) is None:
            return Message(Error(0, "Out of battery."), reply_to=message)
        [sent] = message.content["arrays"].to_numpy_ndarrays()
        content = {
            "arrays": ArrayRecord([sent + update]),
            "metrics": MetricRecord({"num-examples": 7, "loss": 0.5}),
            "extra": ConfigRecord({"first-row": "secret"}),
        }
        return Message(RecordDict(content), reply_to=message)

    return app


def unmasked_sum(masking, mods, survivors):
    app = client_app([masking.mod, *mods], lambda client: 0 if client < survivors else None)
    strategy = MaskedFedAvg(masking, fraction_evaluate=0)
    result = strategy.start(InProcessGrid(app, 10), ArrayRecord([np.zeros(SIZE)]), 1)
    return np.array(result.arrays.to_numpy_ndarrays()) * survivors


@pytest.mark.parametrize(
    ("threshold", "clients", "survivors", "shares"),
    [(None, 9, 6, 5), (8, 10, 8, 7), (10, 9, 10, 9), (None, 3, 6, 3)],
)
def test_the_noise_is_whole_among_the_fewest_survivors_without_any_one(
    threshold, clients, survivors, shares
):
    masking = Masking(clients=10, max_examples=10, threshold=threshold)
    mod = defence_mod("dp:noise=2,clip=0.5,mode=distributed", clients=clients)
    variance_of_one = unmasked_sum(masking, [mod], survivors).var() / survivors
    assert variance_of_one == pytest.approx(1 / shares, rel=0.04)
    assert variance_of_one * (survivors - 1) > 0.96


def test_that_audit_sees_noise_that_is_sized_for_the_whole_cohort(monkeypatch):
    monkeypatch.setattr("fedsim.federation.defence_mods.masking_terms", lambda context: None)
    mod = defence_mod("dp:noise=2,clip=0.5,mode=distributed", clients=9)
    summed = unmasked_sum(Masking(clients=10, max_examples=10), [mod], 6)
    assert summed.std() == pytest.approx(0.82, abs=0.02)


def test_a_limit_that_would_cut_the_noise_off_is_refused(caplog):
    mod = defence_mod("dp:noise=10,clip=2,mode=distributed", clients=9)
    assert unmasked_sum(Masking(clients=10, max_examples=10), [mod], 10).size == 0
    assert "a limit of 47 or more" in caplog.text
    summed = unmasked_sum(Masking(clients=10, max_examples=10, limit=47), [mod], 10)
    assert summed.std() == pytest.approx(20 * (10 / 5) ** 0.5, rel=0.03)


def reply_to(sent, update, spec):
    grid = InProcessGrid(client_app([defence_mod(spec)], lambda _: update), 1)
    request = RecordDict({"arrays": ArrayRecord([sent]), "config": ConfigRecord()})
    return grid.send_and_receive([Message(request, node_of(0), "train")])[0].content


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300, 1e30])
def test_no_update_passes_unclipped(value):
    update = np.array([value, 100, 0])
    reply = reply_to(np.zeros(3), update, "dp:noise=0,clip=1,mode=distributed")
    assert np.linalg.norm(reply["arrays"].to_numpy_ndarrays()) <= 1 + 1e-9


def test_an_update_with_nan_still_gets_its_noise_and_no_other_record_goes_along():
    reply = reply_to(np.zeros(SIZE), np.nan, "dp:noise=3,clip=1,mode=distributed")
    assert np.std(reply["arrays"].to_numpy_ndarrays()) == pytest.approx(3, rel=0.03)
    assert (set(reply), dict(reply["metrics"])) == ({"arrays", "metrics"}, {"num-examples": 1})
