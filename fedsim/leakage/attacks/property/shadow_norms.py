"""A classifier on the sizes of an update's parts, for any model and any way of training.

The adversary runs the clients' own training, with their optimiser and mods, on auxiliary rows with
and without the property. These shadow updates teach a logistic regression which rows and columns of
each tensor the property moves. It also reads the statistics that a model keeps of its rows.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from scipy.ndimage import uniform_filter1d
from sklearn.linear_model import LogisticRegression

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.observed import Observed
from fedsim.leakage.attacks.observer import Observer
from fedsim.leakage.attacks.property.shadow_trained import ShadowTrained
from fedsim.leakage.attacks.property.shadows import PER_ROUND, TRUTH
from fedsim.models.layers import trainable

_BYSTANDERS = 12
# Work is counted in operations of a matrix product. The least that any step takes is much.
_WORK_PER_STRETCH, _WORK_PER_STEP, _WORK_PER_VALUE = 4e11, 3e7, 500
_FEWEST_DRAWS, _DRAWS_AROUND = 8, 15
# Norms below this share of their tensor's typical one are rounding.
_FLOOR = 1e-3
_MOST_SIGNED_VALUES = 4_096


class ShadowNorms(ShadowTrained):
    NAME = "shadow"
    READS_OWN_STATISTICS = True

    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        super().__init__(observer, rules, rng)
        self._rules, self._rows = rules, observer.all_rows
        trained = trainable(observer.task.module)
        self._statistics = observer.own_statistics
        self._names = [*trained, *self._statistics]
        per_row = observer.model.task.operations_per_row(self._rows.features)
        per_step = _WORK_PER_STEP + 3 * per_row * rules.batch_size
        values = sum(each.numel() for each in trained.values())
        per_draw = (PER_ROUND + _BYSTANDERS) * (
            rules.local_steps * per_step + _WORK_PER_VALUE * values
        )
        draws = max(_FEWEST_DRAWS, _WORK_PER_STRETCH / per_draw)
        self._every = max(2, math.ceil(self._stretch / draws))

    @staticmethod
    def runs_by_default(observer: Observer) -> bool:
        unusual = observer.rules.has_mods or bool(observer.own_statistics)
        return unusual or observer.needs_general_attacks()

    def see(self, observed: Observed) -> None:
        if len(self._observed) % self._every == 0:
            self._training.append(self._draw(observed))
        self._add(self._features({**observed.update, **observed.buffers})[None])

    def _features(self, total: Mapping[str, Floats]) -> Floats:
        # A running mean moves one way with the property, which its norm would not show.
        signed = [total[name].ravel()[:_MOST_SIGNED_VALUES] for name in self._statistics]
        return np.concatenate([log_norms(total[name] for name in self._names), *signed])

    def _draw(self, observed: Observed) -> Floats:
        rules, rng, features = self._rules, self._rng, []
        clients = observed.bystander_examples / (
            rules.epochs * rules.other_rows or rules.client_examples
        )
        others = self._bystander_updates(observed) if clients >= 0.5 else []
        noise = observed.server_noise
        for has_property in TRUTH:
            update = observed.update_from(self._victim_rows(has_property))
            total = {name: rules.client_examples * update[name] for name in self._names}
            for other, weight in zip(others, _mixture(len(others), clients, rng), strict=True):
                if weight:
                    for name in self._names:
                        total[name] += weight * observed.bystander_examples / clients * other[name]
            if noise:
                for name, part in total.items():
                    total[name] = part + noise * rng.standard_normal(np.shape(part), np.float32)
            features.append(self._features(total))
        return np.array(features)

    def _victim_rows(self, has_property: bool) -> Ints:
        rules, twins = self._rules, self._rows.twins
        drawn = self._rng.choice(len(twins), rules.distinct_rows, rules.distinct_rows > len(twins))
        decided = np.arange(len(drawn)) % rules.batch_size < rules.property_rows
        return np.asarray(twins[drawn, (decided & has_property).astype(int)])

    def _bystander_updates(self, observed: Observed) -> list[Mapping[str, Floats]]:
        rules, rows = self._rules, self._rows.like_bystanders(self._rules)
        count = rules.other_rows if rules.epochs else rules.distinct_rows
        drawn = [self._rng.choice(rows, count, count > len(rows)) for _ in range(_BYSTANDERS)]
        return [observed.update_from(each) for each in drawn]

    def _classify(self, observed: Floats) -> Floats:
        # Sizes drift as training goes on, so each round is compared with the shadows around it.
        draws = np.array(self._training)
        centres = uniform_filter1d(
            draws.mean(axis=1), min(_DRAWS_AROUND, len(draws) // 3 + 1), axis=0
        )
        training = (draws - centres[:, None]).reshape(-1, draws.shape[2])
        scale = training.std(axis=0) + 1e-3
        nearest = np.minimum(np.rint(np.arange(len(observed)) / self._every), len(draws) - 1)
        classifier = _fitted(training / scale, np.tile(TRUTH, len(draws)))
        return np.asarray(
            classifier.decision_function((observed - centres[nearest.astype(int)]) / scale)
        )


def _fitted(features: Floats, truth: Bools) -> LogisticRegression:
    """A property may move a few norms much, or many a little. Held-out shadows tell which."""
    ridge = LogisticRegression(C=0.03, solver="liblinear", random_state=0)
    lasso = LogisticRegression(C=0.05, l1_ratio=1, solver="liblinear", random_state=0)
    held_out = np.arange(len(truth)) // 2 % 4 == 0

    def separation(classifier: LogisticRegression) -> float:
        scores = classifier.fit(features[~held_out], truth[~held_out]).decision_function(
            features[held_out]
        )
        return float(np.corrcoef(scores, truth[held_out])[0, 1]) if np.ptp(scores) else 0.0

    return max(ridge, lasso, key=separation).fit(features, truth)


def _mixture(available: int, clients: float, rng: np.random.Generator) -> Floats:
    """How much of each of the `available` updates makes up a sum like that of so many clients."""
    used = min(available, max(1, round(clients)))
    weights = rng.permutation(np.arange(available) < used) * math.sqrt(clients / max(used, 1))
    # With too few to choose from, all sums would be alike. Random signs keep the right variance.
    return np.asarray(weights * rng.choice([-1, 1], available) if clients > available else weights)


def log_norms(tensors: Iterable[Floats]) -> Floats:
    """The log of the norm of each row and each column of each tensor, in one vector."""
    found = []
    for tensor in tensors:
        squares = np.square(np.atleast_2d(tensor), dtype=np.float32)
        squares = squares.reshape(*squares.shape[:2], -1).sum(axis=2)
        for sums in (squares.sum(axis=1), squares.sum(axis=0)):
            found.append(np.log(sums + _FLOOR**2 * sums.mean() + 1e-30) / 2)
    return np.asarray(np.nan_to_num(np.concatenate(found)))
