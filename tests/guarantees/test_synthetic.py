"""The ε of a generator, from each step that a real fit took, taken again with one more row."""

import copy

import numpy as np
import pytest
import torch

from fedsim import synth
from fedsim.models import fitting
from fedsim.synthetic import clustering, training
from fedsim.synthetic.discovery import NoisyCounter
from tests.guarantees.audits import gaussian_epsilon
from tests.support import people

REPEATS = 200
STEPS = [(NoisyCounter, "common"), (clustering, "noisy_means"), (training, "train")]


def rngs(count):
    return map(np.random.default_rng, range(count))


def shift_of_domain(counter, cells):
    """How often a value is listed shows the noise on its count, which one more row raises by 1."""
    size = round(counter.threshold + counter.deviation)
    listed = len(counter.common(np.repeat(np.arange(4_000), size))) / 4_000
    return torch.special.ndtri(torch.tensor(listed)).item() / (size - counter.threshold)


def shift_of_means(rows, cluster, clusters, bound, noise, rng):
    def released(rows, rng):
        cluster = np.zeros(len(rows), int)
        found = clustering.noisy_means(rows, cluster, 1, bound, noise, rng)
        return np.append(found.sizes, found.means * found.sizes)

    rows = np.zeros((300, rows.shape[1]))
    with_outlier = np.vstack([rows, np.full(rows.shape[1], 1e3)])
    moved = released(with_outlier, *rngs(1)) - released(rows, *rngs(1))
    spread = np.array([released(rows, rng) for rng in rngs(REPEATS)]).std(axis=0)
    return np.hypot(moved[0] / spread[0], np.linalg.norm(moved[1:]) / spread[1:].mean())


def shift_of_training(generator, vectors, clusters, step, lr, rng, progress):
    """Of all its steps, each of which takes every row."""

    def first_gradient(rows, seed):
        def fit(module, gradients, count, **_):
            found.append((torch.cat([each.detach().ravel() for each in gradients()]), count))

        found, some = (
            [],
            training.Clusters(np.zeros(len(rows), int), clusters.sizes, clusters.means),
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(fitting, "fit", fit)
            training.train(copy.deepcopy(generator), rows, some, step, lr, Steady(seed), progress)
        return found[0]

    noise, count = first_gradient(vectors[:0], 0)
    with_outlier, _ = first_gradient(np.full_like(vectors[:1], 3), 0)
    return float((with_outlier - noise).norm() / noise.std()) * count**0.5


class Steady:
    """A generator whose noise does not depend on how many rows were sampled before it."""

    def __init__(self, seed):
        sampling, noise = np.random.default_rng(seed).spawn(2)
        self.random, self.standard_normal = sampling.random, noise.standard_normal


@pytest.mark.slow
@pytest.mark.parametrize(("network", "honest"), [("vae", True), ("rbm", True), ("vae", False)])
def test_the_steps_of_a_fit_spend_the_epsilon_that_it_and_its_samples_print(
    network, honest, monkeypatch, tmp_path
):
    if not honest:
        means = clustering.noisy_means
        monkeypatch.setattr(clustering, "noisy_means", lambda *a: means(*a[:4], a[4] / 2, a[5]))
    taken, path = {name: [] for _, name in STEPS}, tmp_path / "generator.safetensors"
    with monkeypatch.context() as patch:
        for owner, name in STEPS:
            real, calls = getattr(owner, name), taken[name]
            patch.setattr(owner, name, lambda *a, f=real, to=calls: to.append(a) or f(*a))
        job = {"epsilon": 4, "network": network, "clusters": 2, "sample_rate": 1, "epochs": 3}
        fitted = synth.fit(people()[["skill", "job", "town"]], output=path, hidden=200, **job)
    shifts = [shift_of_domain(*call) for call in taken["common"]]
    shifts += [shift_of_means(*call) for call in taken["noisy_means"]]
    shifts += [shift_of_training(*call) for call in taken["train"]]
    # A tenth of δ pays for values that one row alone holds.
    observed = gaussian_epsilon(np.linalg.norm(shifts), 0.9 * fitted.delta)
    assert (observed == pytest.approx(fitted.epsilon, rel=0.04)) == honest
    assert observed > 0.96 * fitted.epsilon
    assert synth.sample(path, rows=5).epsilon == fitted.epsilon
