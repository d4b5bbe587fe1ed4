import json
import math

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import fedsim
from fedsim.defences import accounting, dp_sgd, updates
from fedsim.defences.specs import Defences
from fedsim.federation.grid import InProcessGrid, node_of
from fedsim.flower import defence_mod
from fedsim.models.task import Task
from tests.support import small_mlp

vectors = arrays(np.float32, st.integers(1, 40), elements=st.floats(-1024, 1024, width=32))


@given(vectors, st.floats(0.01, 1))
def test_sharing_keeps_the_largest_values_and_no_more(update, fraction):
    kept, count = updates.shared(update, fraction), math.ceil(fraction * len(update))
    assert np.count_nonzero(kept) <= count
    assert ((kept == update) | (kept == 0)).all()
    np.testing.assert_array_equal(np.sort(np.abs(kept))[-count:], np.sort(np.abs(update))[-count:])


@given(vectors, st.floats(0.01, 100))
def test_clipping_bounds_the_length_and_leaves_a_short_update_alone(update, bound):
    length = np.linalg.norm(update.astype(float))
    assert np.linalg.norm(updates.clipped(update, bound).astype(float)) == pytest.approx(
        min(length, bound), rel=1e-5
    )


def test_noise_on_integers_is_not_rounded_away():
    noisy = updates.noised(np.full(2000, 5, np.int64), 0.1, np.random.default_rng(0))
    assert (noisy.mean(), noisy.std()) == pytest.approx((5, 0.1), abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("values", [2**25, 50])
def test_dp_sgd_equals_clipping_one_row_at_a_time(monkeypatch, values):
    monkeypatch.setattr(dp_sgd, "_MAX_VALUES", values)
    module, generator = small_mlp(4, [3], 2), torch.Generator().manual_seed(0)
    features, labels = 3 * torch.randn(7, 4, generator=generator), torch.arange(7) % 2
    slow, lengths = 0, []
    for row, label in zip(features, labels, strict=True):
        loss = torch.nn.functional.cross_entropy(module(row[None]), label[None])
        flat = torch.cat([g.ravel() for g in torch.autograd.grad(loss, list(module.parameters()))])
        slow += flat * min(1, 1 / flat.norm())
        lengths.append(flat.norm())
    assert min(lengths) < 1 < max(lengths)
    sums = dp_sgd.private_gradients(Task(module), features, labels, clip=1, noise=0)[1]
    torch.testing.assert_close(torch.cat([part.ravel() for part in sums]), slow)


def test_an_empty_sample_still_gets_its_noise():
    torch.manual_seed(0)
    empty = torch.zeros(0, 50), torch.zeros(0, dtype=int)
    sums = dp_sgd.private_gradients(Task(small_mlp(50, [80], 2)), *empty, clip=2, noise=3)[1]
    assert float(sums[0].std()) == pytest.approx(6, rel=0.05)


def test_a_row_whose_gradient_is_not_finite_is_left_out():
    task, features = Task(small_mlp(2, [], 2)), torch.tensor([[1, 2], [torch.inf, 0]])
    alone, both = (
        dp_sgd.private_gradients(
            task, features[:rows], torch.zeros(rows, dtype=int), clip=1, noise=0
        )
        for rows in (1, 2)
    )
    torch.testing.assert_close(both[1], alone[1])


def through(mod, sent, replied):
    """What a client behind `mod` sends back."""
    app = ClientApp(mods=[mod])

    @app.train()
    def train(message, context):
        metrics = MetricRecord({"num-examples": 37, "loss": 0.25})
        return Message(
            RecordDict({"arrays": record(replied), "metrics": metrics}), reply_to=message
        )

    def record(values):
        return ArrayRecord({name: Array(np.array(value)) for name, value in values.items()})

    grid = InProcessGrid(app, 1)
    request = RecordDict({"arrays": record(sent), "config": ConfigRecord()})
    [reply] = grid.send_and_receive([Message(request, node_of(0), "train")])
    return {k: v.numpy() for k, v in reply.content["arrays"].items()}, reply.content["metrics"]


def test_the_dp_mod_clips_across_arrays_and_releases_no_counter_or_metric():
    mod = defence_mod("dp:noise=0,clip=1,mode=distributed")
    sent = {"w": [[1.0]], "b": [1.0], "count": [5, 5]}
    reply, metrics = through(mod, sent, {"w": [[4.0]], "b": [5.0], "count": [9, 9]})
    assert (reply["w"].item(), reply["b"].item()) == pytest.approx((1.6, 1.8))
    assert (reply["count"].tolist(), reply["count"].dtype) == ([5, 5], np.int64)
    assert dict(metrics) == {"num-examples": 1}


def test_the_dp_mod_adds_its_share_of_fresh_noise():
    mod, zeros = defence_mod("dp:noise=3,clip=2,mode=distributed", clients=9), {"w": np.zeros(9000)}
    first, second = (through(mod, zeros, zeros)[0]["w"] for _ in range(2))
    assert first.std() == pytest.approx(2, rel=0.06)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.08


def test_the_sharing_mod_keeps_the_metrics():
    mod = defence_mod("share:fraction=0.5")
    reply, metrics = through(mod, {"w": [1.0, 1.0]}, {"w": [2.0, -3.0]})
    assert (reply["w"].tolist(), metrics["num-examples"]) == ([1, -3], 37)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("dp:noise=nan", "noise cannot be nan"),
        ("dp:noise=1,clip=inf", "clip cannot be inf"),
        ("dp:noise=1,clip=0", "clip cannot be 0"),
        ("dp-sgd:noise=1,delta=nan", "delta cannot be nan"),
        ("dp-sgd:noise=-1", "noise cannot be -1"),
        ("dp", "needs a value for noise"),
        ("dp:nosie=1", 'Did you mean "noise"'),
        ("dp:noise=1,noise=2", "each value once"),
        ("shaer:fraction=1", 'Did you mean "share"'),
        ("share:0.1", "Cannot read"),
        ("dropout:rate=1", "rate cannot be 1"),
    ],
)
def test_a_bad_defence_is_refused(spec, message):
    with pytest.raises(fedsim.InputError, match=message):
        Defences.parse([spec])


PIECES = ["dp", "dp-sgd", "share", "noise", "fraction", *":=, ", "1", "0.5", "nan"]


@given(st.lists(st.sampled_from(PIECES)))
def test_any_spec_is_read_or_refused(pieces):
    try:
        parsed = Defences.parse(["".join(pieces)])
    except fedsim.InputError:
        return
    assert parsed != Defences()


def exact_delta(epsilon, sigma):
    """Balle and Wang (2018), theorem 8."""
    a, b = 1 / (2 * sigma), epsilon * sigma
    return stats.norm.cdf(a - b) - math.exp(epsilon + stats.norm.logcdf(-a - b))


@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 1e-6), (1, 1e-5), (10, 1e-5), (50, 1e-5)])
def test_calibration_gives_the_least_noise_that_meets_the_budget(epsilon, delta):
    result = fedsim.calibrate(epsilon=epsilon, delta=delta, sensitivity=3, steps=4)
    sigma = result.sigma / 3 / 2
    assert exact_delta(epsilon, sigma) <= delta < exact_delta(epsilon, sigma * 0.999)
    assert result.epsilon == pytest.approx(epsilon)


@pytest.mark.slow
@pytest.mark.parametrize("epsilon", [1, 50])
def test_sampling_lowers_the_noise_and_the_budget_is_still_met(epsilon):
    job = {"epsilon": epsilon, "delta": 1e-5, "steps": 100}
    sampled, whole = (fedsim.calibrate(**job, sample_rate=rate) for rate in (0.1, 1))
    assert sampled.sigma < whole.sigma / 2
    assert 0.99 * epsilon < sampled.epsilon <= epsilon


@pytest.mark.parametrize("rate", [1, 0.5])
def test_the_accountant_survives_its_extremes(rate):
    assert accounting.epsilon(50, 0.5, sample_rate=rate) == 0
    assert 1 < accounting.epsilon(1, 1e-5, sample_rate=rate) < 4.38
    assert 1e4 < accounting.epsilon(0.01, 1e-5, steps=100, sample_rate=rate) < math.inf
    assert accounting.epsilon(0, 1e-5, sample_rate=rate) == math.inf


@pytest.mark.slow
def test_the_accountant_is_a_little_tighter_than_the_usual_figure_for_mnist():
    # Rényi accounting gives about 2.6 for 60 epochs of 256 in 60,000 at a multiplier of 1.1.
    assert 2.3 < accounting.epsilon(1.1, 1e-5, steps=14_063, sample_rate=256 / 60_000) < 2.6


def test_the_command_gives_sigma(cli, tmp_path):
    arguments = ["--epsilon", 1, "--delta", 1e-5, "--json", "--out", tmp_path]
    status, out, _ = cli("dp", "calibrate", *arguments)
    assert (status, json.loads(out)["sigma"]) == (0, pytest.approx(3.7306, abs=1e-4))
    assert fedsim.load(tmp_path).to_dict() == json.loads(out)


@pytest.mark.parametrize("flag", ["--epsilon", "--delta", "--sensitivity", "--sample-rate"])
@pytest.mark.parametrize("value", ["nan", "inf", "0", "-1"])
def test_the_command_refuses_what_is_no_budget(cli, flag, value):
    status, _, err = cli("dp", "calibrate", "--epsilon", 1, "--delta", 1e-5, flag, value)
    assert status == 2
    assert f"{flag} cannot be" in err
