"""Members and others on which no attack could show a leak, whatever the model."""

from collections.abc import Iterator

import numpy as np

from fedsim.core.errors import listing
from fedsim.data.sides import Sides
from fedsim.trained.settings import SplitSettings
from fedsim.trained.study import Study

_FEWEST_IN_A_CLASS = 10
_MOST_EQUAL, _MOST_EQUAL_IF_ALLOWED = 0.5, 0.9


def causes(study: Study, sides: Sides, settings: SplitSettings) -> Iterator[str]:
    """Why an audit that finds nothing is inconclusive."""
    if study.records.columns:
        identities = study.records.identities()
        records = identities * len(study.classes) + study.labels
        equal = np.isin(records[sides.others], records[sides.members]).mean()
        if not np.ptp(identities[np.concatenate([sides.members, sides.others])]):
            yield (
                "The features are constant, so the model cannot tell one row from another. Give "
                "it columns that vary, and check --ignore."
            )
        elif equal > (_MOST_EQUAL_IF_ALLOWED if settings.allow_overlap else _MOST_EQUAL):
            distinct = len(np.unique(records[sides.members]))
            yield (
                f"{equal:.0%} of the others are duplicates of a member, and no attack can tell "
                f"equal rows apart; the {len(sides.members):,} members are {distinct:,} distinct "
                "rows. Remove repeated rows, or bring columns that tell people apart."
            )
    counts = np.bincount(study.labels[sides.members])
    if (rest := counts.sum() - counts.max()) < min(_FEWEST_IN_A_CLASS, counts.sum() / 4):
        yield (
            f"All but {rest} of the {counts.sum():,} members have the label "
            f'"{study.classes[counts.argmax()]}", so too few rows could show a leak. Bring more '
            "rows with the rare labels, or choose another --label."
        )


def notes(study: Study, sides: Sides) -> Iterator[str]:
    counts = np.bincount(study.labels[sides.members])
    rare = np.flatnonzero((counts > 0) & (counts < min(_FEWEST_IN_A_CLASS, counts.max() / 10)))
    if len(rare):
        yield (
            f"Fewer than {_FEWEST_IN_A_CLASS} members have each of the labels "
            f"{listing(str(study.classes[at]) for at in rare)}. Rare records are often the most "
            "exposed, but so few cannot change the verdict."
        )
