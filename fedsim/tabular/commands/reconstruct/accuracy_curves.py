"""The share of bits that reconstruction recovers, by queries and by noise."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fedsim.core.arrays import Bools
from fedsim.core.streams import Stream
from fedsim.evidence.intervals import mean_interval
from fedsim.jobs.job import Job
from fedsim.report.charts import Point
from fedsim.tabular.commands.reconstruct.query_sources import People
from fedsim.tabular.commands.reconstruct.settings import ReconstructSettings
from fedsim.tabular.mechanisms import Mechanism
from fedsim.tabular.reconstruction import QueryLog, estimate

MAX_SMALL_CELLS = 300
"""Up to so many distinct people, the curves use the posterior, and BLAS uses one thread."""
_POINTS = 8
_MAX_CURVE_WORK = 5e9


def curves(
    job: Job[ReconstructSettings],
    people: People,
    bits: Bools,
    mechanism: Mechanism | None,
    log: QueryLog,
    queries: int,
) -> dict[str, Any]:
    settings, cells = job.settings, len(people.sizes)
    method = "posterior" if cells <= MAX_SMALL_CELLS else "least-squares"
    method = settings.method[0] if settings.method else method
    if not settings.repeats or settings.placebo:
        return {}
    repeats = 1 if queries * cells * min(queries, cells) > _MAX_CURVE_WORK else settings.repeats

    def ask(count: int, against: Mechanism | None, repeat: int) -> QueryLog:
        if against is not None:
            return people.ask(count, against, settings.seed, repeat + 1)
        rows = Stream.SAMPLING.rng(settings.seed, repeat).permutation(queries)[:count]
        return replace(log, queries=log.queries[rows], answers=log.answers[rows])

    counts = np.unique(np.geomspace(max(1, min(queries, cells) // 10), queries, _POINTS).round())
    plan = [(count, partial(ask, int(count), mechanism)) for count in counts]
    for strength in _strengths(mechanism, len(bits)):
        plan.append((strength.amount, partial(ask, queries, strength)))
    points = []
    for x, draw in plan:
        logs = (replace(draw(repeat), prior=people.prior) for repeat in range(repeats))
        shares = [((estimate(each, method)[people.cell] > 0.5) == bits).mean() for each in logs]
        points.append(Point(x=x, y=float(np.mean(shares)), interval=mean_interval(shares)))
        job.progress(len(points), len(plan))
    return {
        "curve_method": method,
        "by_queries": points[: len(counts)],
        "by_noise": points[len(counts) :],
    }


def _strengths(mechanism: Mechanism | None, rows: int) -> list[Mechanism]:
    """The same kind of defence, from next to nothing to overwhelming."""
    if mechanism is None or mechanism.kind == "none":
        return []
    if mechanism.kind == "dp":
        share = mechanism.query_epsilon / mechanism.amount
        budgets = np.geomspace(0.1, 1_000, 5).tolist()
        return [Mechanism("dp", budget, budget * share) for budget in budgets]
    spacing = np.linspace if mechanism.kind == "sample" else np.geomspace
    amounts = np.unique(spacing(1, rows, _POINTS).round())
    return [Mechanism(mechanism.kind, amount) for amount in amounts.tolist()]
