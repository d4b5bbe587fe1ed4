"""What any tool's synthetic rows reveal of the real ones, and how useful they are."""

import numpy as np

from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import InputError, listing, users_code
from fedsim.core.streams import Stream
from fedsim.data.records import Records
from fedsim.data.sides import candidates
from fedsim.evidence.blind import blind_baseline, blind_notes
from fedsim.evidence.shares import Share
from fedsim.jobs.command import command
from fedsim.jobs.job import Job
from fedsim.models.space import Space
from fedsim.report.grids import picture_grid
from fedsim.report.judged import judged_fields
from fedsim.report.wording import strength
from fedsim.synthetic import attacks
from fedsim.synthetic.commands.audit.inputs import MOST_ROWS, Sets, read_sets
from fedsim.synthetic.commands.audit.result import AuditResult
from fedsim.synthetic.commands.audit.settings import AuditSettings
from fedsim.synthetic.commands.audit.usefulness import closeness, transfer
from fedsim.synthetic.utility import Yardstick


@command(AuditSettings, gated=True)
def audit(job: Job[AuditSettings]) -> AuditResult:
    """Measure what any tool's synthetic rows leak, and how useful they are."""
    settings, sets = job.settings, read_sets(job)
    records, sides, rng = sets.records, sets.sides, Stream.ATTACK.rng(settings.seed)
    rows, truth = candidates(sides, settings.candidates, settings.seed)
    identities, used = sets.identities, sets.synthetic[:MOST_ROWS]
    is_copied = np.isin(identities, identities[sets.synthetic])
    # Fitted on neither side, so that it treats the two alike.
    space = Space.fit(
        records.cells[np.append(used, sides.population)], records.levels, records.pixels
    )
    asked, samples, reference = (
        space.encode(records.cells[each]) for each in (rows, used, sides.population)
    )
    contrast = reference if len(reference) else None
    scores = {
        "nearest": attacks.nearest_sample(asked, samples, contrast),
        "logan": attacks.discriminator(asked, samples, contrast, rng),
        "copies": is_copied[rows].astype(float),
    }
    if settings.generator or settings.discriminator:
        scores["logan white-box"] = _white_box(job, sets, records[rows])
    evidence, blind = (
        judged_fields(scores, truth, "membership", settings.seed),
        blind_baseline(asked, truth, settings.seed),
    )
    copied = is_copied[sides.members], is_copied[sides.others]
    claim = "A leak of membership from the synthetic rows was not detected"
    if evidence["verdict"] == "leaks":
        claim = "The synthetic rows tell their source's records from others"
    real = sides.members[:MOST_ROWS]
    yardstick = Yardstick.of(
        records.cells[real], records.levels, records.pixels, Stream.SAMPLING.rng(settings.seed)
    )
    return AuditResult(
        **evidence,
        finding=f"{claim}: {strength(evidence['attacks'], evidence['verdict'])}",
        notes=[*blind_notes(blind), *sets.notes, *_copy_notes(*copied)],
        **job.record(),
        blind=blind,
        synthetic_rows=len(sets.synthetic),
        exact_copies=int(np.isin(identities[sets.synthetic], identities[sides.members]).sum()),
        copied_members=Share.of(copied[0].sum(), len(copied[0])),
        copied_others=Share.of(copied[1].sum(), len(copied[1])),
        utility=closeness(yardstick, records[used]),
        fresh_utility=closeness(yardstick, records[sides.others[:MOST_ROWS]]),
        transfer=transfer(sets, settings) if settings.label else None,
        samples_png=_grid(records, used),
        real_png=_grid(records, real),
    )


def _white_box(job: Job[AuditSettings], sets: Sets, records: Records) -> Floats:
    """LOGAN with the model in hand: its discriminator's score, or a generator's own likelihood."""
    if generator := sets.generator:
        if absent := set(generator.card.domain.order) - {each.name for each in records.columns}:
            raise InputError(
                f"The generator also needs {listing(sorted(absent))}. Keep all its columns."
            )
        return generator.familiarity(generator.card.domain.encode(records))
    name = str(job.settings.discriminator)
    with users_code(f"The discriminator {name}", "It should take a DataFrame and score each row."):
        found = job.parts[name](records.frame(records.cells))
        scores = np.asarray(found.detach() if hasattr(found, "detach") else found, float)
    if scores.size != len(records):
        raise InputError(
            f"The discriminator gives shape {scores.shape} for {len(records):,} rows. Give one "
            "score each."
        )
    return scores.ravel()


def _copy_notes(members: np.ndarray, others: np.ndarray) -> list[str]:
    if members.any() and not others.any():
        return [
            f"{members.sum():,} members, and no other record, appear unchanged. Look at those rows."
        ]
    return []


def _grid(records: Records, rows: Ints) -> str | None:
    if records.picture is None:
        return None
    pixels = records.cells[:, : records.pixels]
    scaled = (pixels[rows[:64]] - pixels.min()) / (np.ptp(pixels) or 1)
    return picture_grid(2 * scaled.reshape(-1, *records.picture) - 1, 8, 64)
