"""Any trained classifier as a function from rows to probabilities."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.special import softmax

from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError, listing, users_code

Predict: TypeAlias = Callable[[Any], Floats]


def is_module(model: object) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def is_estimator(model: object) -> bool:
    return hasattr(model, "predict") and not isinstance(model, type)


def class_key(label: object) -> str:
    return str(label).strip().casefold().removesuffix(".0")


def predictor(model: Any, classes: Sequence[object] | None, name: str = "The model") -> Predict:
    """`model` is a scikit-learn estimator, a torch module or a function.

    It may give probabilities, logits or labels. Columns follow `classes`, which an estimator
    knows for itself.
    """
    own = getattr(model, "classes_", None)
    if is_estimator(model):
        ask = model.predict_proba if hasattr(model, "predict_proba") else model.predict
    elif is_module(model):
        from fedsim.models.fitting import outputs_of

        ask = outputs_of(model)
    elif callable(model):
        ask = model
    else:
        raise InputError(
            f"{name} is a {type(model).__name__}. Give an estimator, module or function."
        )
    classes = own if classes is None else classes
    places = None if classes is None else {class_key(each): at for at, each in enumerate(classes)}

    def predict(rows: Any) -> Floats:
        with users_code(name, "Check that it takes these columns, in this order."):
            answer = ask(rows)
            answer = np.asarray(answer.detach() if hasattr(answer, "detach") else answer)
        width = None if places is None else len(places if own is None else own)
        if answer.shape == (len(rows),) and places is not None:
            return np.eye(len(places))[_places(answer, places, name)]
        if (
            answer.ndim != 2
            or len(answer) != len(rows)
            or answer.shape[1] != (width or max(answer.shape[1], 2))
        ):
            raise InputError(
                f"{name} gives shape {answer.shape} for {len(rows):,} rows. It should give "
                f"({len(rows)}, {width or 'classes'}), with a column for each class, or labels."
            )
        chances = as_probabilities(answer, name)
        if own is None or places is None:
            return chances
        aligned = np.zeros((len(rows), len(places)))
        aligned[:, _places(own, places, name)] = chances
        return aligned

    return predict


def as_probabilities(answer: np.ndarray, name: str) -> Floats:
    """Rows that add up to about 1 or 100, allowing for rounding, are not logits."""
    if answer.dtype.kind not in "biuf" or np.isnan(answer).any() or np.isposinf(answer).any():
        raise InputError(f"{name} gives values that are not finite numbers. Check its inputs.")
    chances = answer.astype(float)
    totals = chances.sum(axis=1, keepdims=True)
    if (chances >= 0).all() and any(np.allclose(totals, whole, rtol=0.25) for whole in (1, 100)):
        return np.asarray(chances / totals)
    return np.asarray(softmax(chances, axis=1))


def as_one_hot(chances: Floats) -> Floats:
    """1 for the likeliest class, and 0 for the others."""
    return np.asarray(np.eye(chances.shape[1])[chances.argmax(axis=1)])


def _places(labels: Any, places: dict[str, int], name: str) -> list[int]:
    for label in labels:
        if class_key(label) not in places:
            raise InputError(
                f'{name} answers "{label}", which is not one of the classes {listing(places)}. '
                "Give labels as the table spells them, or a column for each class."
            )
    return [places[class_key(label)] for label in labels]
