import math

import dp_accounting as dp
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from sklearn.metrics import homogeneity_score

import fedsim
from fedsim import synth
from fedsim.jobs.job import silent
from fedsim.synthetic import clustering, training
from fedsim.synthetic.discovery import NoisyCounter
from fedsim.synthetic.domain import NumericColumn
from fedsim.synthetic.generator import Generator
from fedsim.synthetic.networks import OutputDistribution, Rbm, Vae
from fedsim.synthetic.plan import PrivacyStep
from tests.trained.examples import mixed, pictures

QUICK = {"epsilon": 4, "epochs": 4, "sample_rate": 1, "clusters": 3, "seed": 0}
# The accountant takes seconds to plan for sampling.
SAMPLED = QUICK | {"sample_rate": 0.2}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    data = mixed(4_000).assign(
        born=lambda x: pd.Timestamp("2024-01-01") - pd.to_timedelta(300 * x.age, "D")
    )
    data.loc[::4, "pay"], data.loc[0, "job"], data.loc[1, "age"] = None, "astronaut", 900
    path = tmp_path_factory.mktemp("fitted") / "g.safetensors"
    return data, path, synth.fit(data, output=path, **SAMPLED)


@pytest.mark.slow
def test_samples_keep_each_columns_kind_and_no_single_rows_value(fitted):
    data, path, result = fitted
    drawn = synth.sample(path).table
    assert (list(drawn), len(drawn)) == (list(data), pytest.approx(4_000, abs=100))
    assert (set(drawn.town), set(drawn.job)) == (set(data.town), {"baker", "clerk", "retired"})
    assert (drawn.age.dtype, drawn.born.dtype.kind, drawn.age.max() < 100) == ("Int64", "M", True)
    assert drawn.pay.isna().mean() == pytest.approx(0.25, abs=0.05)
    assert b"astronaut" not in path.read_bytes()
    assert (result.paid, len(result.free)) == (list(data), 1)


@pytest.mark.slow
def test_a_saved_generator_is_safetensors_without_its_seed(fitted):
    with safe_open(fitted[1], "np") as file:
        assert "seed" not in file.metadata()["fedsim"]
    first, same, other = (synth.sample(fitted[1], rows=20, seed=seed).table for seed in (1, 1, 2))
    assert (first.equals(same), first.equals(other)) == (True, False)


@pytest.mark.slow
def test_one_accountant_covers_every_step(fitted):
    result, accountant = fitted[2], dp.pld.PLDAccountant()
    for step in result.steps:
        accountant.compose(
            dp.PoissonSampledDpEvent(step.sample_rate, dp.GaussianDpEvent(step.noise)),
            step.releases,
        )
    assert [step.name for step in result.steps] == [
        "domain",
        "clustering",
        "cluster means",
        "DP-SGD",
    ]
    assert 3.95 < accountant.get_epsilon(0.9e-5) <= result.epsilon + 1e-3 <= 4.001


@pytest.mark.slow
def test_every_gaussian_release_is_in_the_plan(tmp_path, monkeypatch):
    noises, real = [], clustering.noisy_means
    monkeypatch.setattr(clustering, "noisy_means", lambda *a: noises.append(a[4]) or real(*a))
    steps = synth.fit(mixed(), output=tmp_path / "g.safetensors", free_domain=True, **QUICK).steps
    assert noises == [step.noise for step in steps[:-1] for _ in range(step.releases)]


def test_a_given_domain_costs_nothing_and_a_free_one_is_named(tmp_path):
    given = {
        "bounds": ["age=30:50"],
        "categories": ["job=baker|pilot"],
        "output": tmp_path / "g.safetensors",
    }
    paid = synth.fit(mixed(), ignore="pay,town,y", **given, **QUICK)
    drawn = synth.sample(given["output"]).table
    assert (paid.paid, paid.steps[0].name) == ([], "clustering")
    assert drawn.age.between(30, 50).all()
    assert set(drawn.job) <= {"baker", "pilot"}
    free = synth.fit(mixed(), free_domain=True, **given, **QUICK)
    assert 'bounds or categories of "town", "pay", "y"' in free.notes[0]
    assert "does not cover" in free.finding
    assert any('of "job" is missing or outside' in note for note in paid.notes)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["vae", "rbm"])
def test_dp_sgd_learns_what_ties_columns_together(network, tmp_path):
    data, path = mixed(3_000)[["job", "age"]], tmp_path / "g.safetensors"
    synth.fit(
        data,
        output=path,
        network=network,
        bins=4,
        **SAMPLED | {"clusters": 1, "epochs": 40, "lr": 0.05},
    )
    ages = synth.sample(path).table.groupby("job").age.mean()
    assert ages["retired"] > ages["baker"] + 15


@pytest.mark.slow
def test_pictures_come_back_in_their_classes(tmp_path):
    data, path = pictures(3, 300), tmp_path / "g.safetensors"
    assert synth.fit(data, output=path, label="y", bounds="pixels=0:255", **QUICK).samples_png
    real, drawn = (
        each.astype(float).groupby("y").mean().to_numpy()
        for each in (data, synth.sample(path).table)
    )
    assert np.corrcoef(real, drawn)[:3, 3:].argmax(axis=1).tolist() == [0, 1, 2]


def test_private_kernel_kmeans_finds_clusters():
    rng, truth = np.random.default_rng(0), np.repeat(range(3), 300)
    features = clustering.fourier_features(
        np.eye(3)[truth] + rng.normal(0, 0.1, (900, 3)), 1.5, rng
    )
    assert np.linalg.norm(features, axis=1) == pytest.approx(1)
    assert homogeneity_score(truth, clustering.kmeans(features, 5, 5, rng)) > 0.9


def test_one_row_moves_the_noisy_means_by_at_most_one_deviation_over_the_multiplier():
    def released(rows):
        found = clustering.noisy_means(
            rows, np.zeros(len(rows), int), 1, 2, 3, np.random.default_rng(0)
        )
        return np.append(found.means[0] / found.deviations[0], found.sizes / found.size_deviation)

    rows = np.ones((500, 4))
    assert np.linalg.norm(
        released(np.vstack([rows, 99 * rows[0]])) - released(rows)
    ) == pytest.approx(1 / 3)


def test_a_value_that_one_row_holds_is_listed_with_a_chance_of_delta():
    census = NoisyCounter.calibrated(1, noise=2, delta=0.02, rng=np.random.default_rng(0))
    assert len(census.common(np.arange(20_000))) == pytest.approx(400, rel=0.15)


@given(st.floats(-1e9, 1e9).filter(lambda x: x == 0 or abs(x) > 1e-9), st.booleans())
def test_paid_bounds_hold_a_common_value_closely(value, whole):
    value = float(round(value)) if whole else value
    low, high, missing = NoisyCounter(0, 5, np.random.default_rng(0)).bounds(
        np.array([value] * 9 + [1e30]), whole=whole
    )
    assert low <= value <= high <= low + 0.2 * abs(value)
    assert not missing


@given(st.integers(-50, 50), st.integers(0, 99), st.integers(1, 30), st.booleans())
def test_a_drawn_number_falls_in_its_own_bin(low, span, bins, whole):
    column = NumericColumn(name="x", low=low, high=low + span, bins=bins, whole=whole, missing=True)
    flags = np.arange(column.width).repeat(3)
    drawn = column.draw(flags, np.random.default_rng(0)).to_numpy(float, na_value=np.nan)
    assert (column.flags(drawn) == flags).all()


ROWS = torch.tensor([[0.1, 0.9, 1, 0, 0], [1, 0.4, 0, 0, 1], [0, 0, 0, 0, 0]])


def clipped_sum(gradients, clip):
    flat = [torch.cat([part.flatten() for part in row]) for row in gradients]
    return sum(each * min(1, clip / each.norm()) for each in flat)


@pytest.mark.parametrize("clip", [0.3, 100])
def test_both_networks_clip_each_rows_whole_gradient(clip):
    torch.manual_seed(0)
    vae, rbm = Vae(OutputDistribution(2, [3]), 4, 2).eval(), Rbm(OutputDistribution(2, [3]), 4, 2)
    slow = [torch.autograd.grad(vae(row[None]).sum(), [*vae.parameters()]) for row in ROWS]
    fast = torch.cat([part.flatten() for part in vae.clipped_gradients(ROWS, clip)])
    assert torch.allclose(fast, clipped_sum(slow, clip), atol=1e-6)

    def free_energy(row):
        inputs = (row - rbm.centre) @ rbm.weight + rbm.hidden_bias
        return (
            -(row - rbm.centre) @ rbm.visible_bias
            - (torch.nn.functional.softplus(inputs) - inputs / 2).sum()
        )

    rbm.start_at(torch.full((5,), 0.3))
    pairs = zip(ROWS, ROWS.roll(1, 0), strict=True)
    slow = [
        torch.autograd.grad(free_energy(a) - free_energy(b), [*rbm.parameters()]) for a, b in pairs
    ]
    fast = torch.cat([part.flatten() for part in rbm.contrast(ROWS, ROWS.roll(1, 0), clip)])
    assert torch.allclose(fast, clipped_sum(slow, clip), atol=1e-6)


@pytest.mark.slow
def test_a_network_gets_its_noise_even_with_no_row(fitted):
    generator = Generator.load(str(fitted[1]))
    width, count = generator.card.domain.width, len(generator.networks)
    clusters = training.Clusters(np.array([-1]), np.ones(count), np.full((count, width), 0.1))
    step, rng = PrivacyStep("DP-SGD", noise=7), np.random.default_rng(0)
    training.train(generator, np.ones((1, width), "f4"), clusters, step, 0.01, rng, silent)
    assert [float(each.output.weight.grad.std()) for each in generator.networks] == pytest.approx(
        [7] * count, rel=0.06
    )


def test_the_seed_is_random_unless_given(tmp_path):
    settings = {"epsilon": 9, "epochs": 1, "sample_rate": 1, "free_domain": True, "clusters": 1}
    first, second = (
        synth.fit(mixed(), output=tmp_path / "g.safetensors", **settings) for _ in range(2)
    )
    assert first.cluster_sizes != second.cluster_sizes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epsilon": math.nan}, "--epsilon cannot be"),
        ({"output": "g.pkl"}, "should end in"),
        ({"bounds": "age=90:18"}, "two rising numbers"),
        ({"bounds": "age=2020-01-01:2021-01-01"}, "should be numbers"),
        ({"categorical": "pay", "free_domain": True}, "would publish"),
        ({"bounds": "job=1:2"}, "holds categories"),
        ({"epsilon": 0.02}, 'No value of "age" is common enough'),
    ],
)
def test_bad_input_is_refused(changes, message, tmp_path):
    with pytest.raises(fedsim.InputError, match=message):
        synth.fit(mixed(), **QUICK | {"output": tmp_path / "g.safetensors"} | changes)
    assert not list(tmp_path.iterdir())
