"""Whether a record was in a model's training data. A higher score says that it was."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special, stats
from sklearn.ensemble import HistGradientBoostingClassifier

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.models.predictors import Predict
from fedsim.trained.attacks.oracle import Oracle

_COPIES = 16
_NOISE = (0.03, 0.1, 0.2, 0.4)
_TUNING_ROWS, _SHADOW_ROWS = 500, 100_000
_OWN_VARIANCE_FROM = 16
"""A record's own variance counts as much as the pooled one once it rests on so many models."""


class UnfitError(Exception):
    """The method needs something that this adversary lacks."""


@dataclass(frozen=True)
class References:
    """Models that the adversary trained like the target, each on half of the candidates."""

    inside: Bools
    """Shape (models, candidates)."""
    answers: Floats
    """Shape (models, candidates, classes)."""
    last: Predict


def halves(models: int, candidates: int, rng: np.random.Generator) -> Bools:
    """Which candidates each model trains on. Models come in pairs with complementary halves."""
    first = np.array([rng.permutation(candidates) % 2 == 0 for _ in range(models // 2)])
    return np.stack([first, ~first], axis=1).reshape(-1, candidates)


@dataclass(frozen=True)
class ModelView:
    """The candidates, and the target's answer for each. `oracle` is None for saved answers."""

    rows: Floats
    labels: Ints
    answers: Floats
    oracle: Oracle | None
    references: References | None
    rng: np.random.Generator

    @property
    def chances(self) -> Floats:
        if are_labels(self.answers):
            raise UnfitError("it needs probabilities")
        return self.answers

    @property
    def models(self) -> References:
        if self.references is None:
            raise UnfitError("it needs reference models")
        return self.references

    @cached_property
    def floor(self) -> float:
        """Stands in for a probability of 0, as forests and rounded answers give."""
        return max(float(self.answers[self.answers > 0].min()) / 2, 1e-100)

    def log_odds(self, answers: Floats) -> Floats:
        return log_odds(answers, self.labels, self.floor)


def are_labels(answers: Floats) -> bool:
    return bool(np.isin(answers, (0, 1)).all())


def log_odds(answers: Floats, labels: Ints, floor: float) -> Floats:
    """The true class's log odds. Summing the other classes is more precise than taking 1 − p."""
    true = np.arange(answers.shape[-1]) == labels[:, None]
    own, rest = (np.where(side, answers, 0).sum(axis=-1, dtype=float) for side in (true, ~true))
    return np.asarray(np.log(own.clip(floor)) - np.log(rest.clip(floor)))


def correctness(view: ModelView) -> Floats:
    return np.asarray(view.answers.argmax(axis=1) == view.labels, float)


def loss(view: ModelView) -> Floats:
    return view.log_odds(view.chances)


def confidence(view: ModelView) -> Floats:
    return log_odds(view.chances, view.answers.argmax(axis=1), view.floor)


def entropy(view: ModelView) -> Floats:
    return np.asarray(-special.entr(view.chances).sum(axis=1))


def label_only(view: ModelView) -> Floats:
    """Members keep their label under more noise (Choquette-Choo et al. 2021)."""
    if view.oracle is None:
        raise UnfitError("it needs a model to query")
    if (copies := int(min(_COPIES, view.oracle.remaining / len(view.rows)))) < 1:
        raise UnfitError("the query budget is spent")
    noise = _NOISE[1]
    if view.references is not None:
        rows, inside = slice(_TUNING_ROWS), view.references.inside[-1, :_TUNING_ROWS]
        tried = (_label_survival(view.references.last, view, rows, each, copies) for each in _NOISE)
        noise = _NOISE[int(np.argmax([stats.rankdata(kept)[inside].sum() for kept in tried]))]
    return correctness(view) + _label_survival(view.oracle.query, view, slice(None), noise, copies)


def _label_survival(
    predict: Predict, view: ModelView, chosen: slice, noise: float, copies: int
) -> Floats:
    """How often the true label survives taking a share of the cells from another candidate."""
    rows, kept = view.rows[chosen], np.zeros(len(view.labels[chosen]))
    for _ in range(copies):
        noisy = np.where(view.rng.random(rows.shape) < noise, view.rng.permutation(rows), rows)
        kept += predict(noisy).argmax(axis=1) == view.labels[chosen]
    return kept / copies


def shadow(view: ModelView) -> Floats:
    """Learns from the reference models what members' answers look like (Shokri et al. 2017)."""

    def features(answers: Floats) -> Floats:
        top = np.log(np.sort(answers, axis=1)[:, :-4:-1].astype(float).clip(view.floor))
        return np.column_stack([view.log_odds(answers), top, view.labels])

    target, models = features(view.chances), view.models
    used = max(2, _SHADOW_ROWS // len(target))
    seed = int(view.rng.integers(2**32))
    learner = HistGradientBoostingClassifier(max_iter=60, max_leaf_nodes=15, random_state=seed)
    examples = np.concatenate([*map(features, models.answers[:used])])
    learner.fit(examples, models.inside[:used].ravel())
    return np.asarray(learner.decision_function(target))


def lira(view: ModelView) -> Floats:
    """The likelihood ratio between models with and without the record (Carlini et al. 2022)."""
    target, seen = view.log_odds(view.chances), view.log_odds(view.models.answers)
    densities = []
    for side in (view.models.inside, ~view.models.inside):
        own = seen.T[side.T].reshape(len(target), -1)
        spare, spread = own.shape[1] - 1, ((own - own.mean(axis=1, keepdims=True)) ** 2).sum(axis=1)
        pooled = spread.mean() / spare if spare else target.var()
        variance = (spread + _OWN_VARIANCE_FROM * pooled) / (spare + _OWN_VARIANCE_FROM) + 1e-9
        densities.append(stats.norm.logpdf(target, own.mean(axis=1), np.sqrt(variance)))
    return np.asarray(densities[0] - densities[1])


def rmia(view: ModelView) -> Floats:
    """The share of records whose label the target favours less, each relative to the reference
    models (Zarifzadeh, Liu and Shokri 2024). The candidates serve as those records.
    """
    target, seen = view.log_odds(view.chances), view.log_odds(view.models.answers)
    usual = special.logsumexp(special.log_expit(seen), axis=0)
    return np.asarray(stats.rankdata(special.log_expit(target) - usual) / len(target))


# The strongest first. Only the last makes queries of its own.
METHODS: dict[str, Callable[[ModelView], Floats]] = {
    "lira": lira,
    "rmia": rmia,
    "shadow": shadow,
    "loss": loss,
    "confidence": confidence,
    "entropy": entropy,
    "correctness": correctness,
    "label-only": label_only,
}
NEED_REFERENCES = ("lira", "rmia", "shadow")


def attack(view: ModelView, chosen: Sequence[str] = ()) -> tuple[dict[str, Floats], dict[str, str]]:
    """The scores by method, and why each other method gave none."""
    scores, unfit = {}, {}
    for name in (name for name in METHODS if not chosen or name in chosen):
        try:
            scores[name] = METHODS[name](view)
        except UnfitError as error:
            unfit[name] = str(error)
    return scores, unfit
