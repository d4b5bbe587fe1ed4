"""What the totals of a published table give away about its suppressed cells."""

import math
from typing import Any

import numpy as np

from fedsim.core.errors import InputError
from fedsim.data import sources
from fedsim.jobs.job import Job, Out, Progress, execute
from fedsim.report.kinds.table.bounds import BoundsResult, Cell
from fedsim.tabular import crosstab
from fedsim.tabular.cell_bounds import tighten
from fedsim.tabular.commands.settings import BoundsSettings


def bounds(
    data: sources.Source, *, out: Out = None, progress: Progress | None = None, **settings: Any
) -> BoundsResult:
    """Bound the suppressed cells of a table of counts, as `fedsim table bounds` does."""
    return execute(BoundsSettings, work, data, settings, out, progress)


def work(job: Job[BoundsSettings]) -> BoundsResult:
    settings, rows = job.settings, sources.load_rows(job.given(), header=True)
    table = crosstab.from_list(rows, settings.count) if settings.count else crosstab.from_grid(rows)
    hidden = settings.low, math.inf if settings.high is None else settings.high
    limits, unpublished = table.limits(hidden, settings.fact)
    before = np.array(limits, float).T
    margins = table.margins(settings.total)
    low, high = tighten(before[0], before[1], table.totals(margins), job.progress)
    if not any(unpublished):
        raise InputError("No cell is hidden, and the totals add up. Mark suppressed counts with *.")
    cells = [
        Cell(
            labels=list(table.places[at]),
            low=int(low[at]),
            high=None if math.isinf(high[at]) else int(high[at]),
            narrowed=bool(low[at] > before[0, at] or high[at] < before[1, at]),
        )
        for at in np.flatnonzero(unpublished)
    ]
    forced = sum(cell.low == cell.high for cell in cells)
    narrowed = sum(cell.narrowed and cell.low != cell.high for cell in cells)
    unlimited = settings.high is None and np.isinf(before[1]).any()
    notes = ["If a mark hides only small counts, say so with --high: it reveals more."] * bool(
        unlimited
    )
    notes += [
        f'No total was found beside "{label}". If there is one, name it with --total: it reveals '
        "more."
        for label, margin in zip(table.places[0], margins, strict=True)
        if margin is None
    ]
    return BoundsResult(
        finding=f"Of {len(cells):,} suppressed cells, {forced:,} can be worked out exactly, and "
        f"the totals narrow {narrowed:,} more.",
        notes=notes,
        **job.record(),
        forced=forced,
        cells=cells,
    )
