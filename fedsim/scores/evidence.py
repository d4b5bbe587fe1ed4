"""Judges the scores of an attack that was run elsewhere."""

from os import PathLike, fspath

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedsim.core.arrays import Bools, Floats
from fedsim.core.checked import (
    Real,
    validate,
)
from fedsim.core.errors import InputError, listing
from fedsim.core.streams import Stream
from fedsim.data import properties, sources
from fedsim.data.table import Table, category_key, normalised
from fedsim.evidence import judgement
from fedsim.evidence.roc import Roc
from fedsim.jobs.settings import Seeded
from fedsim.report import store
from fedsim.report.result import EvidenceResult, RocPoints, current_versions
from fedsim.report.wording import strength

_POSITIVE = {"1", "true", "yes", "member", "in", "positive"}


class EvidenceSettings(Seeded):
    data: str | None = None
    score: str
    truth: str
    positive: str | None = None
    lower_is_positive: bool = False
    threshold: Real | None = None


def judge(
    data: sources.Source | None = None,
    *,
    score: str | ArrayLike,
    truth: str | ArrayLike,
    threshold: float | None = None,
    positive: str | int | None = None,
    lower_is_positive: bool = False,
    seed: int = 0,
    out: str | PathLike[str] | None = None,
) -> EvidenceResult:
    """Say whether scores separate positive trials from negative ones. Trials must be independent.

    `score` and `truth` name columns of `data`, or without `data` are the arrays themselves.
    `positive` is the truth's positive value, unless that is one such as 1, true, yes or member.
    """
    if data is None:
        data, score, truth = _frame_of(score, truth), "score", "truth"
    settings = validate(
        EvidenceSettings,
        {
            "data": fspath(data) if isinstance(data, str | PathLike) else None,
            "score": score,
            "truth": truth,
            "threshold": threshold,
            "positive": None if positive is None else str(positive),
            "lower_is_positive": lower_is_positive,
            "seed": seed,
        },
    )
    if out is not None:
        store.check_destination(out, [data])
    table = sources.load(data, settings.score)
    result = _judged(_scores(table, settings), _truth(table, settings), settings)
    if out is not None:
        store.save(result, out)
    return result


def _frame_of(score: ArrayLike, truth: ArrayLike) -> pd.DataFrame:
    if (
        isinstance(score, pd.Series)
        and isinstance(truth, pd.Series)
        and not score.index.equals(truth.index)
    ):
        raise InputError(
            "The scores and the truth have different indexes. Align them, or pass arrays."
        )
    scores, truths = np.asarray(score), np.asarray(truth)
    if scores.ndim != 1 or scores.shape != truths.shape:
        raise InputError(
            f"The scores have shape {scores.shape} and the truth {truths.shape}. Give two flat "
            "arrays of one length, or a table and two of its column names."
        )
    return pd.DataFrame({"score": scores, "truth": truths})


def _scores(table: Table, settings: EvidenceSettings) -> Floats:
    column = table.find(settings.score)
    scores = table.numbers(column, "Correct that cell or delete its row.")
    if scores is None:
        categories = table.categories(column)
        answers = list(map(category_key, categories.names))
        if not set(answers) <= {"true", "false"}:
            raise InputError(
                f'Column "{column}" of {table.name} is not numeric{table.word_in(column)}. '
                "Check --score."
            )
        scores = np.array([*(answer == "true" for answer in answers), np.nan])[categories.codes]
    _refuse_gaps(table, column, np.isnan(scores))
    return scores


def _truth(table: Table, settings: EvidenceSettings) -> Bools:
    column = table.find(settings.truth)
    categories = table.categories(column)
    _refuse_gaps(table, column, categories.codes < 0)
    holding = f'Column "{column}" of {table.name} holds {listing(categories.names)}'
    if len(categories.names) != 2:
        raise InputError(f"{holding}. The truth needs exactly two values, positive and negative.")
    if settings.positive is not None:
        return properties.equals_any(table, column, settings.positive)[0]
    keys = list(map(category_key, categories.names))
    known = [code for code, key in enumerate(keys) if key in _POSITIVE]
    if len(known) != 1 or set(map(normalised, categories.names)) == {"1", "2"}:
        raise InputError(f"{holding}. Say which is positive with --positive.")
    return np.asarray(categories.codes == known[0])


def _refuse_gaps(table: Table, column: str, missing: Bools) -> None:
    # Dropping the trials on which an attack failed would flatter it.
    if missing.any():
        place = table.place(column, int(missing.argmax()))
        raise InputError(f"The value in {place} is missing. Fill it in or delete that row.")


def _judged(scores: Floats, truth: Bools, settings: EvidenceSettings) -> EvidenceResult:
    sign = -1 if settings.lower_is_positive else 1
    scores, rng = sign * scores, Stream.EVIDENCE.rng(settings.seed)
    attack = judgement.judge(
        scores, truth, attack="outside", method="scores", mode="outside", rng=rng
    )
    rates = {}
    if settings.threshold is not None:
        rates = judgement.rates_at(sign * settings.threshold, scores, truth).model_dump()
    claim = (
        "The scores tell positive trials from negative ones better than chance"
        if attack.verdict == "leaks"
        else "A leak was not detected in these scores"
    )
    notes = []
    if attack.auc_interval[1] < 0.5:
        change = "drop" if settings.lower_is_positive else "pass"
        notes.append(
            f"The scores point the other way. If that is meant, {change} --lower-is-positive."
        )
    return EvidenceResult(
        verdict=attack.verdict,
        p_value=attack.p_value,
        finding=f"{claim}: {strength([attack], attack.verdict)}",
        attacks=[attack],
        notes=notes,
        settings=settings.model_dump(mode="json"),
        versions=current_versions(),
        roc={attack.method: RocPoints.of(Roc.of(scores, truth))},
        **rates,
    )
