"""The model under audit, given or trained here, and the oracle in front of it."""

import inspect
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.core.checked import validate
from fedsim.core.errors import InputError, listing, users_code
from fedsim.core.streams import Stream
from fedsim.data.records import Records
from fedsim.jobs.job import Job
from fedsim.models import saved
from fedsim.models.files import ENDING
from fedsim.models.predictors import Predict, is_estimator, predictor
from fedsim.models.saved import SavedModel
from fedsim.models.seeding import repeatably
from fedsim.trained import learners
from fedsim.trained.attacks.oracle import Meter, Oracle
from fedsim.trained.learners import InputFormat, Learner
from fedsim.trained.settings import Limits, ModelSettings
from fedsim.trained.study import Study


def oracle(
    model: Any,
    *,
    classes: Sequence[object] | None = None,
    labels_only: bool = False,
    budget: int | None = None,
    rate: int | None = None,
    hours: int | None = None,
) -> Oracle:
    """Put an estimator, a torch module, a function or a run's saved model behind an oracle.

    It answers `budget` queries in all and `rate` an hour, for up to `hours` on a simulated clock.
    `classes` fixes the order of the answers' columns.
    """
    limits = validate(Limits, {"budget": budget, "rate": rate, "hours": hours})
    model = saved.load(fspath(model)) if isinstance(model, str | PathLike) else model
    classes = getattr(model, "classes_", None) if classes is None else classes
    predict = predictor(model, classes)
    return Oracle(predict, meter(limits), labels_only=labels_only, classes=classes)


def meter(limits: Limits) -> Meter:
    return Meter(limits.budget, limits.rate, limits.hours)


@contextmanager
def seeded_and_quiet(seed: int, *, one_thread: bool = True) -> Iterator[None]:
    with repeatably(seed, threads=1 if one_thread else None), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def given_model(job: Job[ModelSettings]) -> Any:
    name, learner = job.settings.model, job.settings.learner
    if name is None:
        return None
    if name.lower().endswith(ENDING):
        return saved.load(name, job.parts[learner] if learner and ":" in learner else None)
    if ":" not in name:
        raise InputError(
            f"--model {name} is neither a {ENDING} file nor module:name. A pickle is never opened "
            "here: load it in a module of your own. To train a target, use --learner."
        )
    return load_part(job, name)


def load_part(job: Job[Any], name: str) -> Any:
    """A function without arguments is taken to load the model."""
    found = job.parts[name]
    if inspect.isfunction(found) and not inspect.signature(found).parameters:
        with users_code(f"The model {name}"):
            return found()
    return found


@dataclass(frozen=True)
class Target:
    predict: Predict
    """Unmetered access, only for judging an attack. The attack itself gets the `oracle`."""
    oracle: Oracle
    learner: Learner
    notes: list[str]

    def accuracy(self, study: Study, rows: Ints) -> float:
        return float((self.predict(study.cells[rows]).argmax(axis=1) == study.labels[rows]).mean())


def target(
    job: Job[ModelSettings], study: Study, model: Any, rows: Ints, labels: Ints, usual: str = "mlp"
) -> Target:
    """The given `model`, or else one trained on these rows with these labels."""
    settings, notes = job.settings, []
    builds_saved = isinstance(model, SavedModel) and model.card.network == "own"
    learner = None
    if model is not None:
        form = _input_format(model, study.records, images=bool(settings.images))
        predict = learners.with_format(form, predictor(model, study.classes))
        predict(study.cells[:2])  # A model that does not fit is refused before any training.
        if builds_saved or not settings.learner:
            learner = learners.like_model(model, form, study, settings)
    if learner is None:
        learner = learners.by_name(settings.learner or usual, job, study)
    if model is None:
        predict = learner(study.cells[rows], labels, Stream.WEIGHTS.rng(settings.seed))
    elif isinstance(model, nn.Module | SavedModel) or not (settings.learner or is_estimator(model)):
        notes.append(
            "The adversary's own models were trained by --learner, --epochs and --lr. The nearer "
            "those are to how the target was trained, the stronger its attacks."
        )
    metered = Oracle(predict, meter(settings), labels_only=settings.labels_only)
    return Target(predict, metered, learner, notes)


def _input_format(model: Any, records: Records, *, images: bool) -> InputFormat:
    words = [each.name for each in records.columns if each.values not in (None, [False, True])]
    if hasattr(model, "feature_names_in_"):
        names = list(model.feature_names_in_)
        spelt = {str(name).strip().casefold(): name for name in names}
        return lambda cells: records.frame(cells).rename(
            columns=lambda c: spelt.get(c.casefold(), c)
        )[names]
    if isinstance(model, SavedModel):
        if model.card.size != records.picture:
            raise InputError(
                "That model reads text, or pictures of another size. Match --image-size to its "
                "run; for text, use `fedsim run --attack membership --final-model`."
            )
        low, high = (-1, 1) if images else (records.cells.min(), records.cells.max())
        return lambda cells: _pictures(2 * (cells - low) / (high - low) - 1, records)
    if isinstance(model, nn.Module):
        if words:
            raise InputError(
                f"A torch module takes numbers, but {listing(words)} hold categories. Give the "
                "table as the module reads it, or wrap the module in a function of a DataFrame."
            )
        convolves = any(isinstance(layer, nn.Conv2d) for layer in model.modules())
        if records.picture and (images or convolves):
            return lambda cells: _pictures(cells, records)
    return records.frame if words else np.array


def _pictures(cells: Floats, records: Records) -> Floats:
    return cells.reshape(len(cells), *records.picture or ())
