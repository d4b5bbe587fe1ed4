"""Fits a mixture in private: clusters, their means, and then DP-SGD from those means."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import InputError
from fedsim.models import fitting
from fedsim.synthetic import clustering
from fedsim.synthetic.domain import Domain
from fedsim.synthetic.generator import MAX_CLUSTERS, Generator
from fedsim.synthetic.plan import PrivacyPlan, PrivacyStep

# Per pixel: the usual squared distance between two pictures, and the squared norm for clipping.
_PIXEL_DISTANCE, _PIXEL_LENGTH = 0.13, 0.3
_CLIP = 1.0


@dataclass(frozen=True)
class Clusters:
    of_row: Ints
    """Each row's cluster, or −1 if it is lost in the noise. Only this field is not private."""
    sizes: Floats
    means: Floats


def split(
    vectors: Floats,
    domain: Domain,
    clusters: int,
    label: str | None,
    plan: PrivacyPlan,
    rng: np.random.Generator,
) -> Clusters:
    """Clusters the rows by private kernel k-means, or by their `label`, which costs no privacy."""
    cluster: Ints = np.zeros(len(vectors), int)
    if label is not None:
        flags = domain.span(label)
        if (clusters := flags.stop - flags.start) > MAX_CLUSTERS:
            raise InputError(f'"{label}" has over {MAX_CLUSTERS} classes. Choose another --label.')
        cluster = np.where(vectors[:, flags].any(axis=1), vectors[:, flags].argmax(axis=1), -1)
    elif clusters > 1:
        usual = _PIXEL_DISTANCE * domain.pixel_count + len(domain.groups)
        features = clustering.fourier_features(vectors, math.sqrt(2 / usual), rng)
        cluster = clustering.kmeans(features, clusters, plan.steps["clustering"].noise, rng)
    # With many pixels, scaling up the few flags lowers their noise and hardly raises the norm.
    stretch = math.sqrt(max(1, 0.03 * domain.pixel_count / max(len(domain.groups), 1)))
    scales = np.repeat(np.array([1, stretch], np.float32), [domain.pixel_count, sum(domain.groups)])
    bound = math.sqrt(_PIXEL_LENGTH * domain.pixel_count + stretch**2 * len(domain.groups))
    rows, noise = cluster >= 0, plan.steps["cluster means"].noise
    scaled = vectors[rows] * scales
    found = clustering.noisy_means(scaled, cluster[rows], clusters, bound, noise, rng)
    if not (kept := found.sizes > max(2 * found.size_deviation, 0.5)).any():
        raise InputError(
            "At this ε the rows are lost in the noise. Raise --epsilon, or bring more rows."
        )
    both = zip(found.means / scales, found.deviations, strict=True)
    means = np.array([_denoise(mean, deviation / scales, domain) for mean, deviation in both])
    if label is not None:
        means[:, flags] = np.eye(clusters).clip(1e-6)
    places = np.append(np.where(kept, kept.cumsum() - 1, -1), -1)
    return Clusters(places[cluster], found.sizes[kept], means[kept])


def _denoise(mean: Floats, deviation: Floats, domain: Domain) -> Floats:
    """Blurs the pixels, and shrinks values that are within the noise of 0 towards 0."""
    if domain.pixels:
        pixels, blur = slice(domain.pixel_count), min(1.0, 0.3 + 3 * float(deviation[0]))
        picture = mean[pixels].reshape(domain.pixels.shape)
        mean[pixels] = ndimage.gaussian_filter(picture, (0, blur, blur)).ravel()
        deviation[pixels] /= max(1, 2 * blur)
    floor = (deviation / 8).clip(1e-4, 0.02)
    return np.asarray((mean * (1 - (deviation / mean.clip(deviation)) ** 2)).clip(floor, 1 - floor))


def train(
    generator: Generator,
    vectors: Floats,
    clusters: Clusters,
    step: PrivacyStep,
    lr: float,
    rng: np.random.Generator,
    progress: Callable[[int, int], None],
) -> None:
    """DP-SGD on all networks at once. A row is in one cluster, so a step costs what one would."""
    own_rows = [np.flatnonzero(clusters.of_row == at) for at in range(len(generator.networks))]
    for network, mean in zip(generator.networks, clusters.means, strict=True):
        network.start_at(torch.from_numpy(mean).float())
    data, whole = torch.from_numpy(vectors), nn.ModuleList(generator.networks)

    def private_gradients() -> fitting.Gradients:
        gradients = []
        for network, rows in zip(generator.networks, own_rows, strict=True):
            batch = data[rows[rng.random(len(rows)) < step.sample_rate]]
            for total in network.clipped_gradients(batch, _CLIP):
                # Adam needs no mean, and dividing by the batch's true size would reveal it.
                noise = rng.standard_normal(tuple(total.shape), np.float32) * (step.noise * _CLIP)
                gradients.append(torch.from_numpy(noise) + total)
        return gradients

    fitting.fit(whole, private_gradients, step.releases, lr=lr, decaying=True, progress=progress)
    if not all(parameter.isfinite().all() for parameter in whole.parameters()):
        raise InputError("Training diverged. Lower --lr.")
