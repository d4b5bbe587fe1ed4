"""Columns whose values never recur, such as ids and times. A copy may get a fresh value there."""

from dataclasses import replace

import numpy as np
from scipy.stats import binom

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.data.records import Records

_RECURRING_SHARE = 0.1
_DISTINCT_SHARE = 0.99
_BY_CHANCE = 0.05
_MOST_TRIED = 5


def without(records: Records, columns: list[int]) -> Records:
    if not columns:
        return records
    kept = [column for at, column in enumerate(records.columns) if at not in columns]
    return replace(records, cells=np.delete(records.cells, columns, axis=1), columns=kept)


def hiding_copies(
    records: Records, members: Ints, others: Ints, synthetic: Ints, label: str | None
) -> list[int]:
    """The positions of those to leave out.

    Text that no synthetic row shares with a real one can only hide. Any other such column may be
    what tells people apart, so it goes only if the rest do that too and then show more copies.
    """
    real, fresh, doubtful = np.concatenate([members, others]), [], {}
    for at, column in enumerate(records.columns[records.pixels :], records.pixels):
        cells, is_text = _filled(records, at), column.values is not None
        if column.name == label or not _never_recurs(cells[members], cells[others], text=is_text):
            continue
        shared = int(np.isin(cells[synthetic], cells[real]).sum())
        if is_text and not shared:
            fresh.append(at)
        else:
            doubtful[at] = not is_text, shared
    if len(fresh) == len(records.columns):
        return []
    tried = min(_MOST_TRIED, len(doubtful), (len(records.columns) - len(fresh)) // 2)
    in_order = sorted(doubtful, key=doubtful.__getitem__)
    choices = [[*fresh, *in_order[:count]] for count in range(tried + 1)]
    return sorted(_most_revealing(records, choices, real, synthetic))


def _most_revealing(
    records: Records, choices: list[list[int]], real: Ints, synthetic: Ints
) -> list[int]:
    """Each choice leaves out more columns, which also makes more rows equal by coincidence."""

    def counts(columns: list[int]) -> tuple[int, int]:
        identities = without(records, columns).identities(generated=True)
        distinct = np.unique(identities[real])
        return len(distinct), int(np.isin(distinct, identities[synthetic]).sum())

    best, (people, copies) = choices[0], counts(choices[0])
    # Of the pairs of rows that could coincide, the share that has a synthetic row.
    share = len(synthetic) / (len(synthetic) + len(real) / 2)
    for columns in choices[1:]:
        distinct, found = counts(columns)
        if distinct < _DISTINCT_SHARE * people:
            break
        gained, merged = found - copies, people - distinct
        if gained > 0 and binom.sf(gained - 1, gained + merged, share) <= _BY_CHANCE:
            best, people, copies = columns, distinct, found
    return best


def repeated_in(records: Records, members: Ints, others: Ints, synthetic: Ints) -> dict[str, int]:
    """By column of text that never recurs, how many members, and no others, have a value shown."""
    found = {}
    for at in np.flatnonzero(records.levels).tolist():
        cells = _filled(records, at)
        shown: Bools = np.isin(cells, cells[synthetic])
        if _never_recurs(cells[members], cells[others], text=True) and not shown[others].any():
            found[records.columns[at].name] = int(shown[members].sum())
    return {name: count for name, count in found.items() if count}


def _filled(records: Records, at: int) -> Floats:
    """A missing category is NaN too."""
    cells, values = records.cells[:, at], records.columns[at].values
    return (
        np.where(cells == len(values) - 1, np.nan, cells)
        if values and values[-1] is None
        else cells
    )


def _never_recurs(members: Floats, others: Floats, *, text: bool) -> bool:
    """Among the members; or for text, from them to the others, as with one id for several rows."""
    members, others = members[~np.isnan(members)], others[~np.isnan(others)]
    if not len(members) or not len(others):
        return False
    repeats = 1 - len(np.unique(members)) / len(members)
    if not text:
        return repeats == 0
    return bool(min(repeats, np.isin(others, members).mean()) < _RECURRING_SHARE)
