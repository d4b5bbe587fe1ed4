"""How a target or a reference model is trained: from rows and labels to a predictor."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import InputError, users_code
from fedsim.data.records import Records
from fedsim.jobs.job import Job
from fedsim.models import fitting, own
from fedsim.models.cnn import Cnn
from fedsim.models.input_encoding import InputEncoding
from fedsim.models.mlp import mlp
from fedsim.models.predictors import Predict, class_key, is_estimator, predictor
from fedsim.models.saved import SavedModel
from fedsim.trained.settings import ModelSettings
from fedsim.trained.study import Study

Learner: TypeAlias = Callable[[Floats, Ints, np.random.Generator], Predict]
InputFormat: TypeAlias = Callable[[Floats], Any]
"""Converts rows of cells to the input that a model takes."""

_ESTIMATORS = {"logistic": LogisticRegression(max_iter=1_000), "forest": RandomForestClassifier()}
_NETWORKS = ("mlp", "cnn")
_ADVICE = "Choose another --learner, or --references 0."


def with_format(form: InputFormat, predict: Predict) -> Predict:
    return lambda cells: predict(form(cells))


def like_model(
    model: Any, form: InputFormat, study: Study, settings: ModelSettings
) -> Learner | None:
    """Trains fresh models of the given one's kind, if its kind can be told."""

    def learn_saved(cells: Floats, labels: Ints, rng: np.random.Generator) -> Predict:
        order = {class_key(name): at for at, name in enumerate(model.classes_)}
        places = np.array([order.get(class_key(each), 0) for each in study.classes])
        inputs = model.encode(form(cells))
        module = _fit_network(
            fitting.untrained(model.module), inputs, places[labels], rng, settings
        )
        return with_format(form, predictor(SavedModel(model.card, module), study.classes))

    def learn_module(cells: Floats, labels: Ints, rng: np.random.Generator) -> Predict:
        module = _fit_network(fitting.untrained(model), form(cells), labels, rng, settings)
        return with_format(form, predictor(module, study.classes))

    def learn_estimator(cells: Floats, labels: Ints, rng: np.random.Generator) -> Predict:
        return with_format(form, _refit(model, form(cells), labels, rng, study))

    if isinstance(model, SavedModel):
        return learn_saved
    if isinstance(model, nn.Module):
        return learn_module
    return learn_estimator if hasattr(model, "get_params") else None


def by_name(name: str, job: Job[ModelSettings], study: Study) -> Learner:
    """A built-in learner or the user's. Either gets standardised numbers and one-hot categories."""
    settings, records = job.settings, study.records
    if ":" not in name and (name := name.strip().lower()) not in (*_NETWORKS, *_ESTIMATORS):
        raise InputError(
            f'There is no learner "{name}". Choose mlp, cnn, logistic, forest or module:callable.'
        )
    if name == "cnn" and not records.picture:
        raise InputError(
            "The learner cnn needs pictures. Give --images, or columns pixel0, pixel1, …"
        )
    source = job.parts[name] if ":" in name else _ESTIMATORS.get(name)

    def learn(cells: Floats, labels: Ints, rng: np.random.Generator) -> Predict:
        encode = InputEncoding.fit(cells, records.levels, records.pixels).encode
        if is_estimator(source):
            return with_format(encode, _refit(source, encode(cells), labels, rng, study))
        form = encode if name == "mlp" else _as_pictures(encode, records)
        inputs, classes = form(cells).astype(np.float32), len(study.classes)
        size: Any = inputs.shape[1] if inputs.ndim == 2 else inputs.shape[1:]
        if source is not None:
            module = fitting.untrained(own.build(name, source, size, classes, inputs))
        else:
            module = Cnn(size, classes) if name == "cnn" else mlp(size, settings.hidden, classes)
        module = _fit_network(module, inputs, labels, rng, settings)
        return with_format(form, predictor(module, study.classes))

    return learn


def _as_pictures(encode: InputFormat, records: Records) -> InputFormat:
    return lambda cells: encode(cells).reshape(len(cells), *records.picture or [-1])


def _fit_network(
    module: nn.Module,
    inputs: Floats,
    labels: Ints,
    rng: np.random.Generator,
    settings: ModelSettings,
) -> nn.Module:
    with users_code("Training the network", _ADVICE):
        return fitting.fit_classifier(
            module, inputs, labels, rng, epochs=settings.epochs, lr=settings.lr
        )


def _refit(
    estimator: Any, inputs: Any, labels: Ints, rng: np.random.Generator, study: Study
) -> Predict:
    with users_code(f"Training {type(estimator).__name__}", _ADVICE):
        fresh, seed = clone(estimator), int(rng.integers(2**32))
        params = fresh.get_params()
        fresh.set_params(**{key: seed for key in params if key.endswith("random_state")})
        # Numbered classes suit every estimator, unless its class weights name them.
        classes: Sequence[Any] = range(len(study.classes))
        if any(isinstance(params[key], dict) for key in params if key.endswith("class_weight")):
            names = {class_key(each): each for each in getattr(estimator, "classes_", ())}
            classes = [names.get(class_key(each), each) for each in study.classes]
        return predictor(fresh.fit(inputs, np.array(classes)[labels]), classes)
