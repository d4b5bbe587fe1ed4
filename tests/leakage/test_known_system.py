"""An adversary who knows the strategy and the mods, and says when that is not enough."""

import threading

import numpy as np
import pytest
from flwr.app import RecordDict
from flwr.clientapp.mod import LocalDpMod
from flwr.serverapp import strategy as stock

import fedsim
from fedsim.defences import updates
from fedsim.defences.specs import Defences
from fedsim.federation import mod_copies, records
from fedsim.federation.grid import InProcessGrid
from fedsim.federation.local_training import LocalResult
from fedsim.federation.server import Round
from fedsim.federation.shadow_client import ShadowClient
from fedsim.leakage.sources.simulation import Simulation
from tests.interruptions import interrupted
from tests.leakage.examples import TEXT, tiring_mod
from tests.support import QUICK, aucs, people, reviews, rules

SIZE = 200
BEFORE, UPDATE = np.random.default_rng(0).normal(0, [[0.3], [0.01]], (2, SIZE)).astype(np.float32)
ROUND = Round(1, records.train_request(BEFORE, 1), BEFORE, BEFORE, None, (), {}, 0)
TINY = QUICK | {"rounds": 10, "warmup": 0, "method": "norm", "aggregation": "plain"}
CALLS = []


def changing(change):
    def mod(message, context, call_next):
        sent, before = records.arrays_in(message), records.model_in(message)
        reply = call_next(message, context)
        update = records.update_in(reply, before).values
        reply.content["arrays"] = records.moved(sent, change(update))
        return reply

    return mod


def rounding(message, context, call_next):
    reply = call_next(message, context)
    reply.content["arrays"] = records.array_record(records.model_in(reply).weights.round(1))
    return reply


def fixed(size):
    return np.random.default_rng(1).normal(size=size)


def noisy(seed):
    rng = np.random.default_rng(seed)
    return changing(lambda update: update + rng.normal(0, 10, len(update)))


def top_k_with_feedback():
    """As it is after many rounds, with much left over."""
    left_over = 0.1 * fixed(SIZE)
    return changing(lambda update: updates.shared(update + left_over, 0.05))


class Locked:
    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self, message, context, call_next):
        return call_next(message, context)


def shadow_client(*mods, defences=()):
    InProcessGrid(None, 2)  # Flower makes no message outside a run.
    game = rules(defences=Defences.parse(list(defences)))
    return ShadowClient(0, 2, game, np.zeros(SIZE, bool), [("mine", mod) for mod in mods])


def shadow_updates(client, states=None, count=1):
    def train(asked):
        return LocalResult(asked.before + UPDATE, 4, [0.5])

    snapshot, rng = client.snapshot(states or {0: RecordDict()}), np.random.default_rng(0)
    return [client.update(ROUND, snapshot, rng, train) for _ in range(count)]


def test_a_shadow_goes_through_the_mods_then_share_then_dp():
    defences = ["share:fraction=0.1", "dp:noise=0,clip=0.01"]
    [found] = shadow_updates(shadow_client(changing(lambda u: u + 0.01), defences=defences))
    expected = updates.clipped(updates.shared(UPDATE + 0.01, 0.1), 0.01)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_each_shadow_gets_noise_of_its_own():
    client = shadow_client(defences=["dp:noise=2,clip=1,mode=distributed"])
    for first, second in (
        shadow_updates(each, count=2) for each in (client, shadow_client(noisy(0)))
    ):
        assert abs(np.corrcoef(first, second)[0, 1]) < 0.3
        assert first.std() > 1.5


def test_a_copy_of_a_function_leaves_its_closure_and_its_globals_alone():
    seen = []

    def counting():
        seen.append(1)
        CALLS.append(1)
        return len(seen), len(CALLS)

    [copy] = mod_copies.copied([counting])
    assert (copy(), copy(), seen, CALLS) == ((1, 1), (2, 2), [], [])


@pytest.mark.parametrize(
    ("mod", "cause"),
    [
        (rounding, None),
        (changing(lambda u: updates.clipped(u, 1e-3)), None),
        (changing(lambda u: updates.shared(u, 0.01)), None),
        (top_k_with_feedback(), None),
        (changing(np.sign), None),
        (changing(np.zeros_like), None),
        (noisy(0), None),
        (changing(lambda u: u + np.random.default_rng().normal(0, 10, SIZE)), None),
        (LocalDpMod(1, 1, 0.1, 1e-5), None),
        (tiring_mod, None),
        (changing(np.negative), "unrelated"),
        (changing(lambda u: u[fixed(SIZE).argsort()]), "unrelated"),
        (changing(lambda u: u * np.sign(fixed(SIZE))), "unrelated"),
        (changing(lambda u: fixed((SIZE, SIZE)) @ u), "unrelated"),
        (changing(lambda u: u + fixed(SIZE)), "unrelated"),
        (changing(lambda u: u + 2e-4 * fixed(SIZE)), "unrelated"),
        (changing(lambda u: UPDATE), "unrelated"),
        (changing(lambda u: u[::-1] + np.random.default_rng().normal(0, 0.01, SIZE)), "unrelated"),
        (changing(lambda u: 1 / 0), "ZeroDivisionError"),
        (Locked(), "Copying it"),
    ],
)
def test_only_a_mod_that_disguises_the_update_or_fails_is_a_blind_spot(mod, cause):
    client = shadow_client(mod)
    client.probe(ROUND, client.snapshot({}))
    assert [cause in spot for spot in client.blind_spots()] == ([True] if cause else [])


def test_a_shadow_on_which_a_mod_fails_is_left_bare():
    client = shadow_client(changing(lambda u: 1 / 0))
    np.testing.assert_allclose(shadow_updates(client)[0], UPDATE, atol=1e-6)
    assert "failed on a shadow" in next(client.blind_spots())


def test_shadows_see_the_rounds_own_state_and_change_nothing_in_the_run():
    ratios = []

    def asking(observed):
        shadow = observed.update_from(range(8))["0.bias"]
        bare = -0.1 * observed.gradients_of(range(8))["0.bias"].mean(axis=0)
        ratios.append(np.linalg.norm(bare) / np.linalg.norm(shadow))
        return 0

    def with_noise():
        rng = np.random.default_rng(0)
        return [tiring_mod, changing(lambda u: u * rng.uniform(0.999, 1.001))]

    job = TINY | {"lr": 0.1}
    alone = fedsim.run(people(), **job, mod=with_noise())
    asked = fedsim.run(people(), **job | {"method": ["norm", asking]}, mod=with_noise())
    assert asked.trials.scores["norm"] == alone.trials.scores["norm"]
    assert ratios[:10] == pytest.approx(np.arange(1, 11), rel=0.01)


def test_tokens_works_under_momentum_as_well_as_for_the_server():
    job = TEXT | {"model": "bag", "method": "tokens", "rounds": 20, "candidates": 100}
    strategy = stock.FedAvgM(server_momentum=0.9)
    participant, server = (
        fedsim.run(reviews(), **job, strategy=strategy, aggregation="plain", adversary=role)
        for role in ("participant", "server")
    )
    assert aucs(participant)["tokens"] > 0.95
    assert aucs(participant) == pytest.approx(aucs(server), abs=0.01)


@pytest.mark.parametrize(("adversary", "count"), [("participant", 2), ("server", 1)])
def test_blind_spots_outlast_a_checkpoint_of_the_last_round(
    adversary, count, tmp_path, monkeypatch
):
    found, views = [], Simulation.views

    def remembering(source, *arguments):
        yield from views(source, *arguments)
        found.append(source.blind_spots())

    job = TINY | {"strategy": "FedMedian", "mod": changing(np.flip), "adversary": adversary}
    interrupted(fedsim.run, people(), job, tmp_path / "run.safetensors", 10)
    monkeypatch.setattr(Simulation, "views", remembering)
    fedsim.run(people(), **job, checkpoint=tmp_path / "run.safetensors")
    assert len(found[0]) == count
