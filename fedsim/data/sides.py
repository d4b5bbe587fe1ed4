"""The members and non-members of an audit, and the checks that they can be compared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.core.errors import InputError
from fedsim.core.streams import Stream
from fedsim.data.table import Table


@dataclass(frozen=True)
class Sides:
    members: Ints
    others: Ints
    population: Ints
    """Rows that are neither."""


def check_disjoint(
    identities: Ints,
    members: Ints,
    others: Ints,
    tables: Sequence[Table],
    fix: str = "Remove them, or pass --allow-overlap if they are different people",
) -> None:
    """The `members` and `others` count rows through the first two `tables`."""
    if len(shared := others[np.isin(identities[others], identities[members])]):
        row = tables[1].frame.index[shared.min() - len(tables[0])]
        raise InputError(
            f"Members and non-members overlap: {len(shared):,} of the others equal a member, first "
            f"row {row} of {tables[1].name}. {fix}."
        )


def check_scale(generated: Floats, real: Floats) -> None:
    if not 1 / 10 <= np.ptp(generated) / (np.ptp(real) or 1) <= 10:
        raise InputError(
            "The generated pixels are on another scale than the real ones, such as 0 to 1 against "
            "0 to 255, which would hide copies. Save both on one scale."
        )


def candidates(sides: Sides, most: int, seed: int) -> tuple[Ints, Bools]:
    members = sides.members[: max(most // 2, most - len(sides.others))]
    both = np.concatenate([members, sides.others[: most - len(members)]])
    rows = Stream.SCHEDULE.rng(seed).permutation(np.sort(both))
    return rows, np.isin(rows, members)
