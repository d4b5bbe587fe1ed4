"""A quasi-identifier as the local anonymizers see it, and what they release for each class."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from fedsim.core.arrays import Floats, Ints
from fedsim.tabular import labels
from fedsim.tabular.attributes import Attribute
from fedsim.tabular.classes import Classes, group, one_row_each
from fedsim.tabular.hierarchies import Hierarchy
from fedsim.tabular.mondrian import Axis

_MAX_ONE_HOT = 32


@dataclass(frozen=True)
class Recoder:
    """Without a hierarchy, numbers and dates become ranges, and categories become sets."""

    attribute: Attribute
    hierarchy: Hierarchy | None

    def axis(self) -> Axis:
        """Values that are released together are near each other. The missing value comes last."""
        attribute, values = self.attribute, len(self.attribute)
        codes = attribute.codes % (values + 1)
        if attribute.numbers is not None:
            scaled = attribute.numbers / 2 - attribute.numbers[0] / 2
            slope = np.arange(values + 1) * 1e-12  # Keeps values apart, whatever the rounding.
            return Axis(codes, np.append(scaled / (scaled[-1] or 1), 1) + slope)
        if self.hierarchy is None:
            order = np.argsort(-attribute.counts, kind="stable")
        else:
            order = np.lexsort([level[:values] for level in self.hierarchy.codes])
        ranks = np.append(np.argsort(order), values)
        return Axis(ranks[codes], np.arange(values + 1) / max(values - 1, 1))

    def points(self, *, standardised: bool) -> Floats:
        """Shape (rows, features). The column's whole range, or its deviation, has a length of 1."""
        attribute, codes = self.attribute, self.attribute.codes
        if attribute.numbers is not None:
            axis = self.axis()
            positions = axis.positions[axis.ranks]
            positions[codes < 0] = positions[codes >= 0].mean()
            points = np.column_stack([positions, codes < 0])
        else:
            levels = self.hierarchy.codes if self.hierarchy else [np.arange(len(attribute) + 1)]
            flags = [_one_hot(level[codes]) for level in levels if level.any()]
            order = self.axis().ranks / (len(attribute) + 1)  # Tells apart values without a flag.
            points = np.column_stack([*flags, order / 4]) / np.sqrt(2 * max(len(flags), 1))
        points = points[:, (points != points[0]).any(axis=0)].astype(np.float32)
        return points / np.sqrt(points.var(axis=0).sum()) if standardised else points

    def covering_labels(self, ids: Ints) -> list[str]:
        """For each class, the narrowest label that covers its own rows."""
        if self.hierarchy is not None:
            return self._ancestors(ids, self.hierarchy)
        attribute, classes = self.attribute, Classes.of(ids, self.attribute.codes)
        stops = np.cumsum(classes.distinct)
        if (numbers := attribute.numbers) is None:
            values, names = classes.value.tolist(), attribute.spellings
            found = [
                labels.of_set([names[code] for code in values[start:stop]] or [""])
                if stop - start <= labels.MAX_LISTED
                else labels.SUPPRESSED
                for start, stop in pairwise([0, *stops.tolist()])
            ]
        else:
            ends = np.append(classes.value, 0)[[stops - classes.distinct, stops - 1]]
            which = group(ends)
            spans = [
                labels.of_span(low, high, attribute.kind == "date")
                for low, high in numbers[ends[:, one_row_each(which)]].T.tolist()
            ]
            found = [spans[at] for at in which.tolist()]
        for at in np.flatnonzero(classes.known < classes.sizes).tolist():
            if found[at] != labels.SUPPRESSED:
                found[at] = found[at] + labels.OR_MISSING if classes.known[at] else ""
        return found

    def _ancestors(self, ids: Ints, hierarchy: Hierarchy) -> list[str]:
        codes, rows = self.attribute.codes, one_row_each(ids)
        found = np.full(len(rows), labels.SUPPRESSED, object)
        for names, level in zip(hierarchy.levels[::-1], hierarchy.codes[::-1], strict=True):
            shared = np.bincount(ids, level[codes] != level[codes[rows]][ids]) == 0
            found[shared] = np.array(names, object)[codes[rows[shared]]]
        return list(found)

    def centres(self, ids: Ints) -> list[str]:
        """For each class, the mean of its numbers or dates, or its commonest category."""
        attribute, classes = self.attribute, Classes.of(ids, self.attribute.codes)
        if attribute.numbers is None:
            commonest = np.full(len(classes), -1)
            order = np.argsort(classes.count, kind="stable")
            commonest[classes.owner[order]] = classes.value[order]
            return list(np.array([*attribute.spellings, ""], object)[commonest])
        means = classes.total(classes.share * attribute.numbers[classes.value])
        dates = attribute.kind == "date"
        rounded = (round(mean) if dates else labels.rounded(mean) for mean in means)
        return [
            labels.spelt(mean, dates) if known else ""
            for mean, known in zip(rounded, classes.known, strict=True)
        ]


def _one_hot(codes: Ints) -> np.ndarray:
    commonest = pd.Series(codes).value_counts().index[:_MAX_ONE_HOT].to_numpy()
    return np.asarray(np.equal.outer(codes, commonest), np.float32)
