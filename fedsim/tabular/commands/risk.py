"""Who can be picked out of a table, and what can be inferred of them."""

from typing import Any

from fedsim.data.sources import Source
from fedsim.jobs.job import Job, Out, Progress, execute
from fedsim.report.kinds.table.risk import RiskResult
from fedsim.tabular.commands.grouping import Grouping
from fedsim.tabular.commands.settings import RiskSettings


def risk(
    data: Source, *, out: Out = None, progress: Progress | None = None, **settings: Any
) -> RiskResult:
    """Measure k-anonymity, l-diversity and t-closeness, as `fedsim table risk` does."""
    return execute(RiskSettings, work, data, settings, out, progress)


def work(job: Job[RiskSettings]) -> RiskResult:
    grouping = Grouping.of(job.table(), job.settings, count=job.settings.count)
    found = grouping.measures()
    if found["unique"]:
        finding = (
            f"An adversary who knows these columns can pick out {found['unique']:,} of "
            f"{found['rows']:,} rows ({found['unique'] / found['rows']:.1%})"
        )
    else:
        finding = f"By these columns, every row looks like at least {found['k'] - 1:,} others"
    if alike := found.get("homogeneous_rows"):
        joint = "and" if found["unique"] else "but"
        finding += f", {joint} for {alike:,} rows the class alone gives the sensitive value away"
    return RiskResult(finding=f"{finding}.", notes=_notes(grouping), **job.record(), **found)


def _notes(grouping: Grouping) -> list[str]:
    notes = []
    if gaps := [f'"{each.name}"' for each in grouping.qi if (each.codes < 0).any()]:
        notes.append(f"In {', '.join(gaps)}, a missing value counts as a value of its own.")
    if grouping.sensitive is not None and (grouping.sensitive.codes < 0).any():
        notes.append(f'A missing "{grouping.sensitive.name}" adds nothing to l or t.')
    if (values := grouping.sensitive) and not grouping.has_order:
        words = [text for text in values.spellings if not text[:1].isdigit()]
        if 0 < len(words) < len(values) / 2:
            notes.append(f'"{words[0]}" is no number, so t takes "{values.name}" for categories.')
    return notes
