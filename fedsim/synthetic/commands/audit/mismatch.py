"""Synthetic columns that are spelt or scaled unlike the real ones, which would hide copies."""

import numpy as np
from scipy.stats import rankdata

from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import listing
from fedsim.synthetic.commands.audit.inputs import AuditInputs

_RESPELT_SHARE = 0.1
_LEAST_OVERLAP = 0.1


def cause(names: list[str]) -> str:
    return (
        f"In {listing(names)} the synthetic rows do not match the real ones, which would hide "
        "copies. Write both with one spelling and on one scale, or --ignore those columns."
    )


def plainly_unlike(inputs: AuditInputs) -> list[str]:
    """The columns in which the others resemble the members, and the synthetic rows do not."""
    records, sides, found = inputs.records, inputs.sides, []
    for at, column in enumerate(records.columns[records.pixels :], records.pixels):
        cells = (
            records.cells[rows, at] for rows in (sides.members, sides.others, inputs.synthetic)
        )
        differs = _rescaled if column.values is None else _respelt
        if differs(*(each[~np.isnan(each)] for each in cells)):
            found.append(column.name)
    return found


def _respelt(members: Floats, others: Floats, synthetic: Floats) -> bool:
    """Whether values of the members are gone, and about as many strange ones have come."""

    def swapped(cells: Floats) -> float:
        return float(1 - max(np.isin(cells, members).mean(), np.isin(members, cells).mean()))

    margin = _RESPELT_SHARE + min(len(others), len(synthetic)) ** -0.5 / 2
    return bool(swapped(synthetic) > swapped(others) + margin)


def _rescaled(members: Floats, others: Floats, synthetic: Floats) -> bool:
    if not len(members) or not np.ptp(members):  # Noise around a constant hides nothing.
        return False

    def overlap(cells: Floats) -> float:
        if not len(cells):
            return 0
        return min(_within(cells, members), _within(members, cells) if np.ptp(cells) else 1)

    return overlap(synthetic) < _LEAST_OVERLAP and overlap(others) > 0.5


def _within(cells: Floats, span: Floats) -> float:
    return float(((span.min() <= cells) & (cells <= span.max())).mean())


def on_the_real_scale(inputs: AuditInputs, synthetic: Ints, real: Ints) -> tuple[Floats, list[str]]:
    """The synthetic cells, with each number replaced by the real one of the same rank.

    That undoes any rising change of scale. The names are of the columns that it moves most.
    """
    records, moved = inputs.records, {}
    cells = records.cells[synthetic]
    for at, column in enumerate(records.columns[records.pixels :], records.pixels):
        filled, known = ~np.isnan(cells[:, at]), records.cells[real, at]
        known = np.sort(known[~np.isnan(known)])
        if column.values is None and filled.any() and len(known) and np.ptp(known):
            ranks = (rankdata(cells[filled, at]) - 0.5) / filled.sum()
            mapped = known[(ranks * len(known)).astype(int)]
            moved[column.name] = np.abs(mapped - cells[filled, at]).mean() / known.std()
            cells[filled, at] = mapped
    farthest = max(moved.values(), default=0)
    return cells, [name for name, far in moved.items() if far > min(farthest / 2, 0.5)]
