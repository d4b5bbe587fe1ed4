"""The smallest ε that a release meets, and the beliefs behind it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fedsim.core.errors import InputError, suggestion
from fedsim.data.sources import Source
from fedsim.data.table import normalised
from fedsim.jobs.job import Job, Out, Progress, execute
from fedsim.report.kinds.table.epsilon import Belief, EpsilonResult, Stubborn
from fedsim.report.result import finite
from fedsim.tabular.commands.grouping import Grouping, prior_by_value
from fedsim.tabular.commands.settings import EpsilonSettings
from fedsim.tabular.epsilon import Adversary

_STUBBORNNESS = [10.0**power for power in range(1, 7)]
_MOST_BELIEFS = 50


def epsilon(
    data: Source, *, out: Out = None, progress: Progress | None = None, **settings: Any
) -> EpsilonResult:
    """Find the smallest ε of ε-privacy that a release meets, as `fedsim table epsilon` does."""
    return execute(EpsilonSettings, work, data, settings, out, progress)


def work(job: Job[EpsilonSettings]) -> EpsilonResult:
    settings = job.settings
    grouping = Grouping.of(job.table(), settings, count=settings.count)
    adversary, classes, sensitive = (
        grouping.adversary(settings),
        grouping.classes,
        grouping.sensitive,
    )
    assert sensitive is not None
    ratios = adversary.ratios(classes)
    if not len(ratios):
        raise InputError(f'Only suppressed rows have a "{sensitive.name}". Choose another column.')
    entry = int(np.where(_fitting(grouping, settings.target), ratios, 0).argmax())
    at, value = int(classes.owner[entry]), int(classes.value[entry])
    names = sensitive.spellings
    if isinstance(settings.prior, dict):
        names = list(prior_by_value(sensitive, settings.prior))
    own = classes.owner == at
    counts = np.bincount(classes.value[own], classes.count[own], len(names)).astype(int)
    inside, outside = adversary.beliefs(counts, value)
    shown = np.lexsort((-outside, -inside, np.arange(len(names)) != value))[:_MOST_BELIEFS]
    name = "II" if adversary.shape is None else "III" if math.isinf(adversary.stubbornness) else "I"
    shaped = grouping.adversary(
        settings.model_copy(update={"adversary": "III", "stubbornness": None})
    )

    def smallest(against: Adversary) -> float | None:
        return finite(against.smallest_epsilon(classes).max())

    least = smallest(adversary)
    return EpsilonResult(
        finding=_finding(least, name, names[value], inside[value], outside[value]),
        notes=["This ε is a ratio of beliefs, at least 1. It is not that of differential privacy."]
        + ["The beliefs are shown before the known rows are used."] * bool(settings.known_rows),
        **job.record(),
        epsilon=least,
        adversary=name,
        stubbornness=finite(adversary.stubbornness),
        person=grouping.describe(at) | {sensitive.name: names[value]},
        class_rows=int(counts.sum()),
        beliefs=[Belief(value=names[v], inside=inside[v], outside=outside[v]) for v in shown],
        by_stubbornness=[
            Stubborn(
                stubbornness=each,
                class_i=smallest(replace(shaped, stubbornness=each)),
                class_ii=smallest(replace(shaped, stubbornness=each, shape=None)),
            )
            for each in _STUBBORNNESS
        ],
        class_iii=smallest(shaped),
    )


def _fitting(grouping: Grouping, target: dict[str, str]) -> np.ndarray:
    """Which values of which classes the target's description allows."""
    assert grouping.sensitive is not None
    classes = grouping.classes
    rows, fits = grouping.example_rows[classes.owner], np.ones(len(classes.owner), bool)
    columns = {normalised(each.name): each for each in (*grouping.qi, grouping.sensitive)}
    for name, text in target.items():
        if (column := columns.get(normalised(name))) is None:
            raise InputError(f'--target cannot name "{name}". {suggestion(name, columns)}')
        if (code := column.code_of(text)) is None:
            advice = suggestion(text, column.spellings)
            raise InputError(f'No row has "{text}" in "{column.name}". {advice}')
        fits &= (classes.value if column is grouping.sensitive else column.codes[rows]) == code
    if not fits.any():
        raise InputError("No row fits all of --target. Describe a row of the release.")
    return fits


def _finding(least: float | None, name: str, value: str, inside: float, outside: float) -> str:
    claim = "for no ε" if least is None else f"from ε = {least:.4g}"
    return (
        f"Against class {name}, the release is ε-private {claim}. One person's row moves the "
        f'belief that they have "{value}" from {outside:.3f} to {inside:.3f}.'
    )
