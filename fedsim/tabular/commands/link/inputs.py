"""The records, names and true pairs that `table link` works on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedsim.core.arrays import Bools, Ints
from fedsim.core.errors import InputError
from fedsim.data.records import mixed_dates_error
from fedsim.data.table import Table, category_key
from fedsim.jobs.job import Job
from fedsim.tabular.attributes import Attribute
from fedsim.tabular.commands import hierarchy_files
from fedsim.tabular.commands.link.settings import LinkSettings
from fedsim.tabular.commands.row_names import RowNames, numbers_if_whole, row_names
from fedsim.tabular.covering import covers
from fedsim.tabular.linkage.comparison import LinkField
from fedsim.tabular.linkage.matching import Pairs

_LAST_YEAR = 9999


@dataclass(frozen=True)
class TruePairs:
    holds: Callable[[Ints, Ints], Bools]
    partners: Ints
    """For each known person, how many released rows are theirs."""


def fields(job: Job[LinkSettings], released: Table, known: Table) -> list[LinkField]:
    """A column is named once, or as RELEASED=KNOWN."""
    pairs = []
    for name in job.settings.on:
        left, _, right = (name, "", "") if released.has(name) else name.partition("=")
        pairs.append((released.find(left.strip()), known.find(right.strip() or left.strip())))
    files = hierarchy_files.read(job, [left for left, _ in pairs])
    found = []
    for left, right in dict.fromkeys(pairs):
        ours, theirs = _read_together([(released, left), (known, right)])
        leaves = files[left].leaves() if left in files else {}
        found.append(LinkField(ours, theirs, covers(ours.keys, theirs, leaves, unknown_fits=False)))
    return found


def _read_together(columns: Sequence[tuple[Table, str]]) -> list[Attribute]:
    """Dates that cannot be read would silently match nothing in a file where they can."""
    attributes = [Attribute.of(table, name) for table, name in columns]
    read = list(zip(columns, attributes, strict=True))
    if dated := [table.name for (table, _), each in read if each.kind == "date"]:
        for (table, name), each in read:
            if each.kind == "number" and np.nanmax(each.row_numbers()) > _LAST_YEAR:
                raise mixed_dates_error(name, dated[0], table.name)
        return [Attribute.of(table, name, strict=True, released=True) for table, name in columns]
    return attributes


def names(released: Table, known: Table, columns: tuple[str, ...]) -> tuple[RowNames, RowNames]:
    """Names the rows of both tables by the --id columns, or else numbers them from 1."""
    if len(columns) == 1 and not known.has(columns[0]):
        released.find(columns[0])  # Raises unless this table has it.
    found = []
    for table, column in ((released, columns[:1]), (known, columns[-1:])):
        named = len(columns) == 2 or any(map(table.has, column))
        found.append(row_names(table, column[0] if named else None))
    return found[0], found[1]


def scored_pairs(table: Table) -> tuple[Pairs, RowNames, RowNames]:
    left, right = (table.complete_categories(table.find(side)) for side in ("left", "right"))
    scores = table.complete_numbers(table.find("score"))
    keys = left.codes.astype(np.int64) * len(right.names) + right.codes
    if len(first := np.unique(keys, return_index=True)[1]) < len(keys):
        row = table.frame.index[np.setdiff1d(np.arange(len(keys)), first)[0]]
        raise InputError(f"Row {row} of {table.name} scores a pair a second time. Keep one score.")
    pairs = Pairs(left.codes, right.codes, scores)
    return pairs, numbers_if_whole(left.names), numbers_if_whole(right.names)


def listed_pairs(table: Table, left: RowNames, right: RowNames) -> tuple[Ints, Ints]:
    """The positions of the records that the columns `left` and `right` name."""
    found = []
    for side, known in (("left", left), ("right", right)):
        places = {category_key(str(name)): at for at, name in enumerate(known)}
        ids = table.complete_categories(table.find(side))
        if unknown := [name for name in ids.names if category_key(name) not in places]:
            raise InputError(
                f'{table.name} names "{unknown[0]}" as {side}, but no record has that name. '
                "Check --id; without it, rows count from 1."
            )
        found.append(np.array([places[category_key(name)] for name in ids.names])[ids.codes])
    return found[0], found[1]


def truth_of_pairs(left: Ints, right: Ints, known_rows: int) -> TruePairs:
    keys = np.unique(left * known_rows + right)
    return TruePairs(
        lambda ours, theirs: np.isin(ours * known_rows + theirs, keys),
        np.bincount(keys % known_rows, minlength=known_rows),
    )


def truth_of_column(
    released: Table, known: Table, column: str, compared: list[LinkField]
) -> TruePairs:
    ours, theirs = Attribute.of(released, column), Attribute.of(known, column)
    if any(field.released.name == ours.name for field in compared):
        raise InputError(
            f'"{column}" is the answer, so the attack cannot see it. Drop it from --on.'
        )
    codes = [-2 if (code := ours.code_of(key)) is None else code for key in theirs.keys]
    person = np.array([*codes, -2])[theirs.codes]
    rows = np.bincount(ours.codes + 2, minlength=len(ours) + 2)
    return TruePairs(lambda left, right: ours.codes[left] == person[right], rows[person + 2])
