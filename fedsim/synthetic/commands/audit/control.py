"""The positive control of `synth audit`, and why such an audit may be blind."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeAlias

import numpy as np

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.core.errors import listing
from fedsim.core.streams import Stream
from fedsim.data.encoding import is_squashed
from fedsim.data.records import Records
from fedsim.evidence.control import Assurance, has_enough_trials, judge_control
from fedsim.models.input_encoding import InputEncoding
from fedsim.report.wording import missed
from fedsim.synthetic.commands.audit import mismatch
from fedsim.synthetic.commands.audit.inputs import MOST_ROWS, AuditInputs

Attacks: TypeAlias = Callable[[Floats, Bools], Iterator[tuple[str, Floats]]]
"""From synthetic cells, and which candidates they copy, to the scores, `nearest` first."""

# A near copy's numbers are off by about this share of their column's interquartile range.
_JITTER = 0.01


def assure(
    inputs: AuditInputs,
    rows: Ints,
    truth: Bools,
    space: InputEncoding,
    attacks: Attacks,
    *,
    tried: int,
    seed: int,
) -> Assurance:
    """For an audit that found no leak among the candidate `rows`."""
    records, count = inputs.records, min(len(inputs.synthetic), MOST_ROWS)
    copied = rows[truth][:count]
    releases = [_near_copies(records[copied], Stream.PLACEBO.rng(seed))]
    squashed = _squashed(records[rows], space)
    if count < truth.sum() and not squashed:
        # Near copies of a few members hardly move an AUC, but exact ones stand out.
        releases.append(records.cells[copied])
    for cells in releases:
        unchanged = copied[((cells == records.cells[copied]) | np.isnan(cells)).all(axis=1)]
        is_copied = np.isin(inputs.identities[rows], inputs.identities[unchanged])
        scores = (each for _, each in attacks(cells, is_copied))
        control = judge_control(scores, truth, None, tried=tried, seed=seed)
        if control.passed:
            break
    causes = []
    if unlike := mismatch.plainly_unlike(inputs) or _hidden_by_scale(
        inputs, rows, truth, attacks, tried, seed
    ):
        causes.append(mismatch.cause(unlike))
    if not has_enough_trials(truth, None, tried=tried, seed=seed):
        causes.append("There are too few members and others for any verdict. Bring more of both.")
    if not control.passed and not causes:
        fix = "Bring more members, others and synthetic rows, or columns that tell rows apart."
        if squashed:
            fix = f"Extreme values squash the rest of {listing(squashed)}. Correct those cells."
        causes.append(f"{missed('synthetic rows that were copies of members', control)} {fix}")
    return Assurance(control, causes)


def _hidden_by_scale(
    inputs: AuditInputs, rows: Ints, truth: Bools, attacks: Attacks, tried: int, seed: int
) -> list[str]:
    """The columns whose numbers give the members away once they are on the real scale."""
    cells, moved = mismatch.on_the_real_scale(inputs, inputs.synthetic[:MOST_ROWS], rows)
    if not moved:
        return []
    nearest = (scores for _, scores in islice(attacks(cells, np.zeros_like(truth)), 1))
    return moved if judge_control(nearest, truth, None, tried=tried, seed=seed).passed else []


def _near_copies(members: Records, rng: np.random.Generator) -> Floats:
    """Categories stay as they are."""
    low, high = np.quantile(np.nan_to_num(members.cells), [0.25, 0.75], axis=0)
    spread = np.where(members.levels == 0, _JITTER * (high - low), 0)
    return np.asarray(members.cells + spread * rng.normal(size=members.cells.shape))


def _squashed(real: Records, space: InputEncoding) -> list[str]:
    return [
        column.name
        for column, cells, scale in zip(real.columns, real.cells.T, space.scale, strict=True)
        if column.values is None and is_squashed(cells, scale)
    ]
