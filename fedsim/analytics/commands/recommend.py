"""A recommender built from masked sketches, beside the exact one and a baseline."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fedsim.aggregation.protocol import Setup
from fedsim.analytics.commands.settings import RecommendSettings
from fedsim.analytics.coviews import DEPTH, CoviewCode
from fedsim.analytics.knn import Recommender
from fedsim.analytics.masked_sum import masked_sum
from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import InputError
from fedsim.core.streams import Stream
from fedsim.data import sources
from fedsim.data.ratings import read_views
from fedsim.evidence.intervals import wilson
from fedsim.jobs.job import Job, Out, Progress, execute
from fedsim.report.kinds.recommend import RecommendResult, SketchQuality

_MIN_USERS = 10
_CURVE = (1, 2, 4, 10, 30, 100, 1_000)
_EXAMPLES, _SHOWN_NEIGHBOURS = 8, 3


def recommend(
    data: sources.Source, *, out: Out = None, progress: Progress | None = None, **settings: Any
) -> RecommendResult:
    """Build an item-KNN recommender from masked sketches of co-views, and measure its quality.

    `data` has one row per user and item. The settings are the flags of `fedsim recommend`.
    """
    return execute(RecommendSettings, work, data, settings, out, progress)


def work(job: Job[RecommendSettings]) -> RecommendResult:
    settings, rng = job.settings, Stream.SPLIT.rng(job.settings.seed)
    views = read_views(job.table(), settings.user, settings.item, settings.items)
    users, items = min(views.watched.shape[0], settings.users or 2**62), len(views.items)
    if users < _MIN_USERS or items <= settings.top:
        raise InputError(
            f"There are {users} users with two or more of the {items} items, and a test needs "
            f"{_MIN_USERS} of them and more items than --top, {settings.top}. Bring more rows, or "
            "lower --top."
        )
    # Ties go by the items' order, which must not tell of the views that are held out.
    order = rng.permutation(items)
    names = [views.items[at] for at in order]
    watched, held_out = _hold_out(
        views.watched[rng.permutation(views.watched.shape[0])[:users]][:, order], rng
    )
    code = CoviewCode.compressed(items, settings.compression, settings.seed)
    total, sent, cohorts = _gather(watched, code, job)

    def lists(coviews: Floats, neighbours: int = settings.neighbours) -> Ints:
        return Recommender.fit(coviews, neighbours).top(watched, settings.top)

    def hits(recommended: Ints) -> int:
        return int((recommended == held_out[:, None]).sum())

    coviews, decoded = (watched.T @ watched).toarray(), code.decode(total)
    exact, private, popular = lists(coviews), lists(decoded), lists(coviews, 0)

    def quality(compression: float) -> SketchQuality:
        # Masks cancel exactly, so these other sizes are added up without them.
        other = CoviewCode.compressed(items, compression, settings.seed)
        summed = other.encode_counts(coviews)
        fitted = lists(other.decode(summed))
        return SketchQuality(
            cells=other.size,
            hit_rate=hits(fitted) / users,
            agreement=_agreement(fitted, exact),
            hit_rate_by_minimum=hits(lists(other.decode_by_minimum(summed))) / users,
        )

    nearest = Recommender.fit(decoded, _SHOWN_NEIGHBOURS).neighbours
    most_watched = np.argsort(-decoded.diagonal(), kind="stable")[:_EXAMPLES]
    return RecommendResult(
        finding=(
            f"From masked sketches, the top {settings.top} holds a user's held-out item "
            f"{hits(private) / users:.1%} of the time. The exact model reaches "
            f"{hits(exact) / users:.1%}, and the most popular items {hits(popular) / users:.1%}."
        ),
        notes=[
            f"Used the {items:,} most watched of {views.all_items:,} items, and {users:,} of "
            f"{views.all_users:,} users; each needs two of them, so that one can be held out.",
            "The server learns each cohort's sum. Masking hides nothing in it: an item that one "
            "member alone watched shows as a count of 1.",
        ],
        **job.record(),
        hit_rate=hits(private) / users,
        hit_rate_interval=wilson(hits(private), users),
        exact_hit_rate=hits(exact) / users,
        exact_hit_rate_interval=wilson(hits(exact), users),
        popular_hit_rate=hits(popular) / users,
        popular_hit_rate_interval=wilson(hits(popular), users),
        agreement=_agreement(private, exact),
        popular_agreement=_agreement(popular, exact),
        users=users,
        items=items,
        cohorts=cohorts,
        sketch=(DEPTH, code.width),
        cells=code.size,
        matrix_cells=items * (items + 1) // 2,
        bytes_per_user=round(sent / users, 1),
        by_size=[quality(each) for each in sorted({*_CURVE, settings.compression})],
        similar={names[at]: [names[near] for near in nearest[at]] for at in most_watched},
        seconds=job.seconds(),
    )


def _hold_out(watched: sparse.csr_array, rng: np.random.Generator) -> tuple[sparse.csr_array, Ints]:
    """Takes one item from each user, at random."""
    taken = rng.integers(watched.indptr[:-1], watched.indptr[1:])
    kept = watched.copy()
    kept.data[taken] = 0
    kept.eliminate_zeros()
    kept.sort_indices()
    return kept, watched.indices[taken]


def _gather(
    watched: sparse.csr_array, code: CoviewCode, job: Job[RecommendSettings]
) -> tuple[Floats, int, int]:
    """The sum of all users' vectors, the bytes that they sent, and how many cohorts there were."""
    users = watched.shape[0]
    cohorts = np.array_split(np.arange(users), max(1, users // job.settings.cohort))
    longest = int(np.diff(watched.indptr).max())
    lists = np.split(watched.indices.astype(np.int64), watched.indptr[1:-1])

    def vector_of(cohort: Ints, member: int) -> Floats:
        return code.encode(lists[cohort[member]])

    total, sent = np.zeros(code.size), 0
    for cohort in cohorts:
        setup = Setup(size=code.size, clients=len(cohort), limit=max(1, math.comb(longest, 2)))
        summed = masked_sum(setup, partial(vector_of, cohort), fix="Lower --cohort or --items")
        total, sent = total + summed.total, sent + summed.sent_bytes
        job.progress(int(cohort[-1]) + 1, users)
    return total, sent, len(cohorts)


def _agreement(lists: Ints, exact: Ints) -> float:
    """The share of the exact model's recommendations that are also made."""
    found = sum(
        int(((lists == column[:, None]).any(axis=1) & (column >= 0)).sum()) for column in exact.T
    )
    return found / int((exact >= 0).sum())
