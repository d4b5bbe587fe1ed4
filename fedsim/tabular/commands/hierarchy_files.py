"""The hierarchies that a user named, one by one or as a folder."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedsim.core.checked import expanded
from fedsim.core.errors import InputError, suggestion
from fedsim.data import writing
from fedsim.data.cells import PADDED
from fedsim.data.table import category_key, normalised
from fedsim.jobs.job import Job
from fedsim.tabular import hierarchies
from fedsim.tabular.attributes import Attribute
from fedsim.tabular.commands.grouping import Grouping
from fedsim.tabular.covering import Leaves
from fedsim.tabular.hierarchies import Hierarchy
from fedsim.tabular.lattice import Lattice


@dataclass(frozen=True)
class HierarchyFile:
    name: str
    rows: list[list[str]]

    def hierarchy_of(self, attribute: Attribute) -> Hierarchy:
        return hierarchies.from_rows(self.rows, attribute, self.name)

    def leaves(self) -> Leaves:
        under: dict[str, list[str]] = defaultdict(list)
        values, plain = [row[0] for row in self.rows], {}
        if not any(re.fullmatch(PADDED, value) for value in values):
            with suppress(InputError):  # They are then matched by their text alone.
                plain = hierarchies.standard_spellings(values, self.name)
        for value, *coarser in self.rows:
            for label in set(map(category_key, coarser)):
                under[label] += dict.fromkeys([value, plain.get(value, value)])
        return under


def read(job: Job[Any], columns: Sequence[str]) -> dict[str, HierarchyFile]:
    by_key = {normalised(column): column for column in columns}
    named = _in_folder(job.settings.hierarchies, by_key) if job.settings.hierarchies else {}
    if output := getattr(job.settings, "output", None):
        writing.check_output(output, named.values())
    for column, name in job.settings.hierarchy.items():
        if normalised(column) not in by_key:
            advice = suggestion(column, columns)
            raise InputError(f'--hierarchy names "{column}", not a quasi-identifier. {advice}')
        named[by_key[normalised(column)]] = name
    return {
        column: HierarchyFile(Path(name).name, job.rows(name, header=False).rows)
        for column, name in named.items()
    }


def lattice_of(files: dict[str, HierarchyFile], grouping: Grouping) -> Lattice:
    """A quasi-identifier without a file gets a hierarchy that is built from its values."""
    trees = [
        files[each.name].hierarchy_of(each) if each.name in files else hierarchies.build(each)
        for each in grouping.qi
    ]
    return Lattice.of([each.codes for each in grouping.qi], trees, grouping.values)


def _in_folder(folder: str, columns: dict[str, str]) -> dict[str, str]:
    """COLUMN.csv, or ARX's …hierarchy_COLUMN.csv."""
    found: dict[str, str] = {}
    for path in sorted(expanded(folder).glob("*")):
        stem = re.sub(r"(\.(csv|tsv|txt|xlsx))(\.gz)?$", "", normalised(path.name))
        column = columns.get(stem) or columns.get(stem.rpartition("hierarchy_")[2])
        if column and found.setdefault(column, str(path)) != str(path):
            raise InputError(f'{folder} has two hierarchies for "{column}". Remove one.')
    if not found:
        raise InputError(
            f"No folder {folder} with a hierarchy for these columns. Name the files like age.csv "
            "or adult_hierarchy_age.csv."
        )
    return found
