"""Pictures of how each layer arranges the test rows, by t-SNE."""

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from fedsim.core.arrays import Floats, Ints
from fedsim.core.streams import Stream
from fedsim.data.twins import match_twins
from fedsim.leakage.commands.run.result import FeatureMap, FeatureMaps
from fedsim.leakage.population import Population
from fedsim.models.devices import as_array
from fedsim.models.flat import FlatModel
from fedsim.models.layers import WEIGHTED, recording
from fedsim.models.seeding import repeatably
from fedsim.models.task import Task

_MAX_PAIRS, _MIN_PAIRS = 120, 4
_MAX_LAYERS = 4
_COMPONENTS = 30


def feature_maps(
    task: Task, weights: dict[str, Floats], population: Population, seed: int
) -> FeatureMaps | None:
    """One map per layer and mode, of label-matched test rows. None if there are too few."""
    rng = Stream.STEERING.rng(seed, 1)
    rows = match_twins(population.test, population.labels, population.holds, rng)[
        :_MAX_PAIRS
    ].ravel()
    if len(rows) < 2 * _MIN_PAIRS:
        return None
    model, maps = FlatModel(task), []
    with repeatably(seed):
        for mode, vector in weights.items():
            model.load(vector)
            for layer, features in _features(model.task, population, rows).items():
                x, y = _embedded(features).round(3).T.tolist()
                maps.append(FeatureMap(layer=layer, mode=mode, x=x, y=y))
    return FeatureMaps(
        has_property=population.holds[rows].tolist(),
        labels=population.labels[rows].tolist(),
        maps=maps,
    )


def _features(task: Task, population: Population, rows: Ints) -> dict[str, Floats]:
    """What the last few layers with weights read, apart from the data itself."""
    data = population.features[rows]
    with torch.no_grad(), recording(task.module.eval(), WEIGHTED) as calls:
        task.outputs(data)
    found: dict[str, Floats] = {}
    for name, (call, *_) in calls.items():
        if len(call.input) == len(rows):
            # Places in a text do not line up from row to row.
            read = call.input.mean(dim=2) if call.input.ndim == 3 else call.input
            flat = as_array(read).reshape(len(rows), -1)
            seen = [data.reshape(len(rows), -1), *found.values()]
            if not any(np.array_equal(flat, other) for other in seen):
                found[name] = flat
    return dict(list(found.items())[-_MAX_LAYERS:])


def _embedded(features: Floats) -> Floats:
    features = features - features.mean(axis=0)
    if not features.any():
        return np.zeros((len(features), 2))
    reduced = PCA(min(_COMPONENTS, *features.shape)).fit_transform(
        features / np.abs(features).max()
    )
    start = "pca" if reduced.shape[1] > 1 else "random"
    embedding = TSNE(perplexity=min(30, len(features) / 4), init=start, max_iter=500)
    return np.asarray(embedding.fit_transform(reduced), float)
