"""Which of a table's columns identify people, alone or together."""

from typing import Any

from fedsim.data.sources import Source
from fedsim.jobs.job import Job, Out, Progress, execute
from fedsim.report.kinds.table.identifiers import ColumnSet, Flagged, IdentifiersResult
from fedsim.tabular.attributes import Attribute
from fedsim.tabular.commands.settings import IdentifierSettings
from fedsim.tabular.identifiers import flag, rank_sets, singled_out

_BEST_OF_EACH_SIZE = 10


def identifiers(
    data: Source, *, out: Out = None, progress: Progress | None = None, **settings: Any
) -> IdentifiersResult:
    """Flag likely identifiers and rank sets of columns, as `fedsim table identifiers` does."""
    return execute(IdentifierSettings, work, data, settings, out, progress)


def work(job: Job[IdentifierSettings]) -> IdentifiersResult:
    table, settings = job.table(), job.settings
    attributes = {name: Attribute.of(table, name) for name in table.columns}
    flagged = [
        Flagged(column=name, kind=found.kind, reason=found.reason, direct=found.direct)
        for name, attribute in attributes.items()
        if (found := flag(attribute))
    ]
    direct = {each.column for each in flagged if each.direct}
    names = list(dict.fromkeys(map(table.find, settings.columns)))
    names = names or [name for name in table.columns if name not in direct]
    columns = [attributes[name].codes for name in names]
    unique, exhaustive = rank_sets(columns, settings.max_size, job.progress)
    ranked = sorted(unique, key=lambda chosen: (-unique[chosen], len(chosen)))
    by_size = ([c for c in ranked if len(c) == size] for size in range(settings.max_size + 1))
    shown = {chosen for each in by_size for chosen in each[:_BEST_OF_EACH_SIZE]}
    sets = [
        ColumnSet(columns=[names[at] for at in c], unique=unique[c], share=unique[c] / len(table))
        for c in ranked
        if c in shown
    ]
    finding = f"{len(flagged)} of {len(table.columns)} columns look like HIPAA identifiers"
    if sets:
        finding += f"; {', '.join(sets[0].columns)} singles out {sets[0].share:.1%} of the rows"
    notes = ["Flags come from names and patterns. A column without one may still identify people."]
    if not exhaustive:
        notes.append("There were too many sets to try all, so only the best ones were extended.")
    return IdentifiersResult(
        finding=f"{finding}.",
        notes=notes,
        **job.record(),
        rows=len(table),
        identifiers=flagged,
        sets=sets,
        unique_by_all=singled_out(columns) if columns else 0,
    )
