"""A record's secret column, from its other columns, its label, and the model's answers."""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from fedsim.core.arrays import Floats, Ints
from fedsim.models.input_encoding import InputEncoding
from fedsim.models.predictors import Predict, as_one_hot
from fedsim.trained.attacks.membership import log_odds
from fedsim.trained.attacks.oracle import Oracle

_FLOOR = 1e-12


@dataclass(frozen=True)
class AttributeKnowledge:
    column: int
    values: Floats
    """What the secret can be, in rising order."""
    levels: Ints
    own_rows: Floats
    """The adversary's sample of the population, secrets included."""
    own_labels: Ints
    own_model: Predict
    """A model trained on that sample in the way that the target was trained on its members."""


def infer(
    oracle: Oracle, known: AttributeKnowledge, rows: Floats, labels: Ints, seed: int
) -> dict[str, Ints]:
    """By method, each row's guess, as a place in `values`. The secret's column is not read.

    `imputation` never queries the model. `confidence` weighs each value's prior by the model's
    belief in the true label (Fredrikson et al. 2014). `combined` learns on the adversary's own
    model how to add that belief to the imputation.
    """
    own = np.searchsorted(known.values, known.own_rows[:, known.column])
    count = len(known.values)
    imputed, own_imputed = _impute(known, own, rows, labels, seed)
    odds = _odds(oracle.query, known, rows, labels)
    prior = np.log(np.bincount(own, minlength=count) + 0.5)
    hard = oracle.labels_only
    own_odds = _odds(known.own_model, known, known.own_rows, known.own_labels, hard=hard)
    is_true = (np.arange(count) == own[:, None]).ravel()
    stacker = LogisticRegression(max_iter=500).fit(_features(own_imputed, own_odds), is_true)
    combined = stacker.decision_function(_features(imputed, odds)).reshape(-1, count)
    return {
        "combined": combined.argmax(axis=1),
        "confidence": (prior - np.logaddexp(0, -odds)).argmax(axis=1),
        "imputation": imputed.argmax(axis=1),
    }


def _impute(
    known: AttributeKnowledge, own: Ints, rows: Floats, labels: Ints, seed: int
) -> list[Floats]:
    """The chance of each value for the `rows`, and out of bag for the adversary's own."""
    levels = np.append(np.delete(known.levels, known.column), labels.max() + 1)
    theirs, ours = (
        np.column_stack([np.delete(cells, known.column, axis=1), classes])
        for cells, classes in ((rows, labels), (known.own_rows, known.own_labels))
    )
    space = InputEncoding.fit(ours, levels)
    forest = RandomForestClassifier(200, min_samples_leaf=3, oob_score=True, random_state=seed)
    forest.fit(space.encode(ours), own)
    spread = np.eye(len(known.values))[forest.classes_]
    chances = forest.predict_proba(space.encode(theirs))
    return [chances @ spread, forest.oob_decision_function_ @ spread]


def _odds(
    predict: Predict, known: AttributeKnowledge, rows: Floats, labels: Ints, *, hard: bool = False
) -> Floats:
    """Shape (rows, values): the log odds of the true label, were the secret each value."""
    filled, found = rows.copy(), []
    for value in known.values:
        filled[:, known.column] = value
        answers = predict(filled)
        answers = as_one_hot(answers) if hard else answers
        found.append(log_odds(answers, labels, _FLOOR))
    return np.column_stack(found)


def _features(imputed: Floats, odds: Floats) -> Floats:
    belief = -np.logaddexp(0, -odds)
    scores = (np.log(imputed + 0.01), belief, odds)
    relative = [each - each.max(axis=1, keepdims=True) for each in scores]
    shares = np.exp(relative[1])
    return np.column_stack([each.ravel() for each in (*relative, shares)]).clip(-10)
