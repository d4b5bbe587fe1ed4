"""What ε-privacy costs against each adversary, beside l-diversity and t-closeness."""

import math
from typing import Any

import numpy as np

from fedsim.data.sources import Source
from fedsim.jobs.job import Job, Out, Progress, execute
from fedsim.report.kinds.table.tradeoff import Generalization, Guarantee, TradeoffResult
from fedsim.report.result import finite
from fedsim.tabular.commands import hierarchy_files
from fedsim.tabular.commands.anonymize import allowance
from fedsim.tabular.commands.grouping import Grouping
from fedsim.tabular.commands.settings import TradeoffSettings
from fedsim.tabular.criteria import Close, Criteria, Diverse, Private
from fedsim.tabular.epsilon import Adversary
from fedsim.tabular.lattice import Lattice


def tradeoff(
    data: Source, *, out: Out = None, progress: Progress | None = None, **settings: Any
) -> TradeoffResult:
    """Find the best generalization against each adversary, as `fedsim table tradeoff` does."""
    return execute(TradeoffSettings, work, data, settings, out, progress)


def work(job: Job[TradeoffSettings]) -> TradeoffResult:
    settings, table = job.settings, job.table()
    grouping = Grouping.of(table, settings, strict=True)
    names = [each.name for each in grouping.qi]
    trees = hierarchy_files.for_all(hierarchy_files.read(job, names), grouping.qi)
    lattice = Lattice.of([each.codes for each in grouping.qi], trees, grouping.values)
    wanted, guarantees = _wanted(grouping, settings), []
    most = allowance(settings.max_suppression, len(table))
    for at, (name, stubbornness, criterion) in enumerate(wanted):
        best, _ = lattice.search(
            Criteria(1, (criterion,)), most, job.part(at, len(wanted)).progress
        )
        release = best and Generalization(
            levels=dict(zip(names, best.levels, strict=True)),
            discernibility=best.discernibility,
            average_class_size=(len(table) - best.suppressed) / best.classes,
            suppressed=best.suppressed,
        )
        guarantees.append(Guarantee(name=name, stubbornness=stubbornness, release=release))
    met = [each.release.average_class_size for each in guarantees if each.release]
    finding = f"{len(met)} of {len(guarantees)} guarantees can be met"
    if met:
        finding += f", with classes of {min(met):,.0f} to {max(met):,.0f} rows on average"
    return TradeoffResult(
        finding=f"{finding}.",
        notes=["Class IV, with any prior and infinite stubbornness, is met by no release."],
        **job.record(),
        rows=len(table),
        guarantees=guarantees,
    )


def _wanted(
    grouping: Grouping, settings: TradeoffSettings
) -> list[tuple[str, float | None, Diverse | Close | Private]]:
    overall = grouping.overall
    shapes = {"uniform prior": np.full(len(overall), 1 / len(overall)), "table's prior": overall}
    adversaries = [
        (f"class I, {name}", shape, each)
        for name, shape in shapes.items()
        for each in settings.stubbornness
    ]
    adversaries += [(f"class III, {name}", shape, math.inf) for name, shape in shapes.items()]
    shapeless = [("class II", None, each) for each in settings.stubbornness]
    others = (
        Diverse(settings.l, "recursive", settings.c),
        Close(settings.t, overall, grouping.ordered),
    )
    return [
        (name, finite(each), Private(settings.epsilon, Adversary(shape, each, settings.known_rows)))
        for name, shape, each in sorted(
            [*adversaries, *shapeless], key=lambda a: a[0].split(",")[0]
        )
    ] + [(str(criterion), None, criterion) for criterion in others]
