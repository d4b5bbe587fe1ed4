"""The positive control of `model membership`, and why such an audit may be blind."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.core.streams import Stream
from fedsim.evidence.control import Assurance, Control, has_enough_trials, judge_control
from fedsim.evidence.roc import auc
from fedsim.models.neighbours import neighbours
from fedsim.models.predictors import as_one_hot
from fedsim.report.wording import missed
from fedsim.trained.attacks import membership as attacks
from fedsim.trained.attacks.membership import ModelView
from fedsim.trained.attacks.oracle import Meter, Oracle
from fedsim.trained.learners import InputFormat
from fedsim.trained.settings import SplitSettings

# These fit no model and make no query, so they are tried first.
_QUICK_METHODS = ("loss", "confidence", "entropy", "correctness")
_SAME_ANSWER = 1e-9
_PROBE_ROWS = 2_000
# A model is suspect if it has under this share of the skill of a probe that has clearly some.
_LEAST_SHARE_OF_SKILL = 0.25
_CLEAR_DEVIATIONS = 4


def assure(
    view: ModelView,
    truth: Bools,
    methods: Sequence[str],
    encode: InputFormat,
    settings: SplitSettings,
) -> Assurance:
    """For an audit whose `methods` found no leak. `encode` turns rows into numbers."""
    chose = bool(getattr(settings, "method", ()))
    control = _control(view, truth, methods, encode, settings.seed)
    if not control.passed and not chose:
        # A model that is always right and sure can show its memory only on mislabelled rows.
        labels = Stream.PLACEBO.rng(settings.seed).integers(view.answers.shape[1], size=len(truth))
        control = _control(replace(view, labels=labels), truth, methods, encode, settings.seed)
    causes = list(_about_the_answers(view, truth, encode, settings))
    more = "Bring more members and others, or raise --candidates"
    if not has_enough_trials(truth, None, tried=len(methods), seed=settings.seed):
        causes.append(f"There are too few candidates for any verdict. {more}.")
    if not control.passed and not causes:
        what = "a copy of the model that had memorised its members"
        fix = "Run all attacks by dropping --method" if chose else more
        causes.append(f"{missed(what, control)} {fix}.")
    return Assurance(control, causes)


def _control(
    view: ModelView, truth: Bools, methods: Sequence[str], encode: InputFormat, seed: int
) -> Control:
    memorised = _memorised(view, truth, encode)
    in_order = sorted(methods, key=lambda name: name not in _QUICK_METHODS)
    scores = (attacks.METHODS[name](memorised) for name in in_order)
    return judge_control(scores, truth, None, tried=len(methods), seed=seed)


def _memorised(view: ModelView, truth: Bools, encode: InputFormat) -> ModelView:
    """The target and the reference models, had each also learnt its members' labels by heart.

    Training them again would not do: a regularised or private learner never memorises.
    """
    classes = np.eye(view.answers.shape[1])
    doubt = 0 if attacks.are_labels(view.answers) else min(view.floor, 1e-9)
    certain = classes[view.labels].clip(doubt)

    def recall(rows: Floats) -> Floats:
        nearest = neighbours(encode(rows), encode(view.rows[truth]))[1][:, 0]
        return np.asarray(classes[view.labels[truth][nearest]])

    references = view.references
    if references:
        answers = np.where(references.inside[..., None], certain, references.answers)
        references = replace(references, answers=answers)
    return replace(
        view,
        answers=np.where(truth[:, None], certain, view.answers),
        # The user's model is asked nothing more, so its budget holds.
        oracle=Oracle(recall, Meter()) if view.oracle else None,
        references=references,
    )


def _about_the_answers(
    view: ModelView, truth: Bools, encode: InputFormat, settings: SplitSettings
) -> Iterator[str]:
    fix = "Train it for longer, with --epochs, or change --lr."
    if settings.model or getattr(settings, "predictions", None):
        fix = (
            "Check that it is trained, that it gets its columns in the order and on the scale "
            "that it was trained on, and that its answers match the classes and the rows."
        )
    if np.ptp(view.answers, axis=0).max() <= _SAME_ANSWER:
        yield f"The model gives the same answer to every row, so nothing was tested. {fix}"
        return
    rows, labels = view.rows[truth], view.labels[truth]
    skill, deviation = _skill(view.answers[truth], labels)
    if skill < -_CLEAR_DEVIATIONS * deviation:
        yield f"The model is worse than guessing on its own members (AUC {0.5 + skill:.2f}). {fix}"
    elif rows.shape[1] and skill < _LEAST_SHARE_OF_SKILL / 2:  # No probe has more than a half.
        rows, labels = rows[:_PROBE_ROWS], labels[:_PROBE_ROWS]
        probed = _probe(encode(rows), labels, view.answers.shape[1], settings.seed)
        if attacks.are_labels(view.answers):
            probed = as_one_hot(probed)
        possible, deviation = _skill(probed, labels)
        if possible > _CLEAR_DEVIATIONS * deviation and skill < _LEAST_SHARE_OF_SKILL * possible:
            yield (
                f"The model hardly tells the labels of its own members (AUC {0.5 + skill:.2f}), "
                f"though a forest tells them from the same columns ({0.5 + possible:.2f}). {fix}"
            )


def _skill(answers: Floats, labels: Ints) -> tuple[float, float]:
    """The mean one-against-the-rest AUC less 0.5, and about its deviation under guessing."""
    classes, counts = np.unique(labels, return_counts=True)
    if len(classes) < 2:
        return 0, np.inf
    weights = counts * (len(labels) - counts)
    aucs = [auc(answers[:, each], labels == each) for each in classes]
    deviation = np.sqrt((len(labels) + 1) / (6 * weights.sum()))
    return float(np.average(aucs, weights=weights)) - 0.5, float(deviation)


def _probe(features: Floats, labels: Ints, classes: int, seed: int) -> Floats:
    """A small forest's answer for each row, from the trees that did not see that row."""
    forest = RandomForestClassifier(
        60, min_samples_leaf=3, oob_score=True, random_state=seed % 2**32
    )
    forest.fit(features, labels)
    answers = np.zeros((len(labels), classes))
    answers[:, forest.classes_] = forest.oob_decision_function_
    return answers
