"""The intersection attack on several releases (Ganta, Kasiviswanathan and Smith 2008)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fedsim.core.arrays import Ints
from fedsim.tabular import labels
from fedsim.tabular.covering import Join, Leaves


@dataclass(frozen=True)
class PossibleValues:
    """What one release leaves possible for each person."""

    values: sparse.csr_array
    """Shape (people, sensitive values): how many of the rows that fit have each."""
    uninformative: np.ndarray
    """Where the release rules nothing out: no row fits, or one that does has no value."""

    @property
    def counts(self) -> Ints:
        """How many values are possible for each person."""
        return np.diff(self.values.indptr)

    @property
    def disclosed(self) -> int:
        return int((self.counts == 1).sum())


def possible(joined: Join, sensitive: Ints, values: int) -> PossibleValues:
    places = joined.released_group, sensitive % (values + 1)
    shape = joined.fits.shape[1], values + 1
    held = sparse.csr_array((np.ones(len(sensitive), np.int64), places), shape)
    fitting = (joined.fits @ held)[joined.known_group]
    uninformative = (fitting.sum(axis=1) == 0) | (fitting[:, [values]].sum(axis=1) > 0)
    return PossibleValues(fitting[:, :values].tocsr(), uninformative)


def intersect(releases: Sequence[PossibleValues], ruled_out: Sequence[int]) -> PossibleValues:
    """The values that every release which says something allows."""
    informative = np.sum([~each.uninformative for each in releases], axis=0)
    first, *rest = (
        (each.values > 0).multiply(~each.uninformative[:, None]).astype(int) for each in releases
    )
    votes = sparse.coo_array(sum(rest, first))
    people, values = votes.coords
    kept = (votes.data == informative[people]) & (votes.data > 0)
    kept &= ~np.isin(values, ruled_out)
    allowed = sparse.csr_array((votes.data[kept], (people[kept], values[kept])), votes.shape)
    return PossibleValues(allowed, informative == 0)


def examples(released: Sequence[str], leaves: Leaves, dates: bool) -> list[str]:
    """Example values, chosen so that any labels that overlap have one of them in common."""
    found = (text for label in released for text in _examples(label, leaves, dates))
    return list(dict.fromkeys(found)) or [labels.ANY.strip("()")]


def _examples(label: str, leaves: Leaves, dates: bool) -> Iterator[str]:
    label = label.removesuffix(labels.OR_MISSING)
    if labels.is_wildcard(label):
        return
    if named := leaves.get(label) or labels.members(label):
        yield from named
    elif labels.SUPPRESSED in label:
        yield label.replace("-**", "-01").replace(labels.SUPPRESSED, "0")
    elif (span := labels.span(label)) is not None:
        for end, inward in ((span.low, math.ceil), (span.high, math.floor)):
            if math.isfinite(end):
                near = labels.rounded(end)
                inside = near if span.low <= near <= span.high else inward(end)
                yield labels.spelt(inside, dates)
    else:
        yield label


def overlaps(
    released: Sequence[Sequence[Ints]], fits: Sequence[Sequence[sparse.csr_array]], most: int
) -> Ints | None:
    """A made-up person in each overlap of a class from every release; None if over `most`.

    Both arguments go by release and then column. The result has shape (people, columns), and
    indexes the columns of `fits`.
    """
    classes = [np.unique(np.column_stack(codes), axis=0) for codes in released]
    # One person for each combination of classes, by release, that fit the columns so far.
    people: dict[tuple[bytes, ...], tuple[int, ...]] = {
        tuple(np.arange(len(each)).tobytes() for each in classes): ()
    }
    for column in range(len(fits[0])):
        tables = [each[column][:, :-1].tocsr() for each in fits]
        refined: dict[tuple[bytes, ...], tuple[int, ...]] = {}
        for state, person in people.items():
            alive = [np.frombuffer(part, int) for part in state]
            fitting = [
                table[own[rows, column]].tocsc()
                for table, own, rows in zip(tables, classes, alive, strict=True)
            ]
            everywhere = np.all([np.diff(each.indptr) > 0 for each in fitting], axis=0)
            for value in np.flatnonzero(everywhere).tolist():
                key = tuple(
                    rows[each.indices[each.indptr[value] : each.indptr[value + 1]]].tobytes()
                    for rows, each in zip(alive, fitting, strict=True)
                )
                refined.setdefault(key, (*person, value))
            if len(refined) > most:
                return None
        people = refined
    return np.array(list(people.values()), int).reshape(len(people), len(fits[0]))
