"""Item-based nearest neighbours on a co-view matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from fedsim.core.arrays import Floats, Ints

_CHUNK_USERS = 1_024


def cosine(coviews: Floats) -> Floats:
    """Cab / √(Ca · Cb), for a matrix with each item's views on its diagonal; 0 for unseen items.

    >>> coviews = np.array([[195, 155, 80], [155, 180, 99], [80, 99, 123]])
    >>> cosine(coviews)[np.triu_indices(3, 1)].round(5)
    array([0.82733, 0.51656, 0.66534])
    """
    views = coviews.diagonal().clip(1)
    return np.asarray(coviews / np.sqrt(np.outer(views, views)))


@dataclass(frozen=True)
class Recommender:
    """An item's score is its summed similarity to those watched items that it is a neighbour of."""

    views: Floats
    neighbours: Ints
    """Shape (items, k), nearest first."""
    similarities: Floats

    @classmethod
    def fit(cls, coviews: Floats, k: int) -> Self:
        similar = cosine(coviews)
        np.fill_diagonal(similar, -1)
        nearest = np.argsort(-similar, axis=1, kind="stable")[:, : min(k, len(similar) - 1)]
        return cls(coviews.diagonal(), nearest, np.take_along_axis(similar, nearest, axis=1))

    def similar(self, item: int) -> Ints:
        """The item's neighbours that were watched with it, nearest first."""
        return np.asarray(self.neighbours[item][self.similarities[item] > 0])

    def related(self, watched: Ints, count: int) -> list[int]:
        """One user's `top`, without the items that only popularity would put there."""
        row = sparse.csr_array(np.isin(np.arange(len(self.views)), watched)[None].astype(float))
        near = {int(other) for item in watched for other in self.similar(item)}
        return [item for item in self.top(row, count)[0].tolist() if item in near]

    def top(self, watched: sparse.csr_array, count: int) -> Ints:
        """Shape (users, count): unwatched items, best first, or −1 where none is left.

        Ties go to the more popular item, so with no neighbours this is the most-popular baseline.
        """
        items = len(self.views)
        order = np.argsort(-self.views, kind="stable")
        weights = np.zeros((items, items))
        np.put_along_axis(weights, self.neighbours, self.similarities, axis=1)
        weights, lists = weights[:, order], []
        for start in range(0, watched.shape[0], _CHUNK_USERS):
            chunk = watched[start : start + _CHUNK_USERS]
            scores = np.where(chunk.toarray()[:, order], -1, chunk @ weights)
            best = np.argsort(-scores, axis=1, kind="stable")[:, :count]
            lists.append(np.where(np.take_along_axis(scores, best, axis=1) < 0, -1, order[best]))
        return np.concatenate(lists)
