"""What any tool's synthetic rows reveal of the real ones, and how useful they are."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.core.errors import InputError, listing, users_code
from fedsim.core.streams import Stream
from fedsim.data.records import Records
from fedsim.data.sides import candidates
from fedsim.evidence.blind import blind_baseline, blind_notes
from fedsim.evidence.control import Assurance, Conclusion
from fedsim.evidence.judgement import AttackResult
from fedsim.evidence.shares import Share
from fedsim.jobs.command import command
from fedsim.jobs.job import Job
from fedsim.models.input_encoding import InputEncoding
from fedsim.report.grids import picture_grid
from fedsim.report.judged import judged_fields
from fedsim.report.wording import inconclusive, strength
from fedsim.synthetic import attacks
from fedsim.synthetic.commands.audit import mismatch
from fedsim.synthetic.commands.audit.control import assure
from fedsim.synthetic.commands.audit.copies import Copies
from fedsim.synthetic.commands.audit.inputs import MOST_ROWS, AuditInputs, read_inputs
from fedsim.synthetic.commands.audit.result import AuditResult
from fedsim.synthetic.commands.audit.settings import AuditSettings
from fedsim.synthetic.commands.audit.usefulness import closeness, transfer
from fedsim.synthetic.utility import UtilityQueries

_FEW_COPIES = (
    "Real rows equal each other too seldom for those copies to be a coincidence, but they are too "
    "few to move an AUC. Correct the generator, or remove the copies."
)


@command(AuditSettings, gated=True)
def audit(job: Job[AuditSettings]) -> AuditResult:
    """Measure what any tool's synthetic rows leak, and how useful they are."""
    settings, inputs = job.settings, read_inputs(job)
    records, sides, rng = inputs.records, inputs.sides, Stream.ATTACK.rng(settings.seed)
    rows, truth = candidates(sides, settings.candidates, settings.seed)
    identities, used = inputs.identities, inputs.synthetic[:MOST_ROWS]
    copies = Copies.of(inputs)
    is_copied = copies.is_copied
    # Fitted on neither side, so that it treats the two alike.
    neutral = records.cells[np.append(used, sides.population)]
    space = InputEncoding.fit(neutral, records.levels, records.pixels)
    asked = space.encode(records.cells[rows])
    reference = space.encode(records.cells[sides.population])
    contrast = reference if len(reference) else None

    def black_box(cells: Floats, copied: Bools) -> Iterator[tuple[str, Floats]]:
        samples = space.encode(cells)
        yield "nearest", attacks.nearest_sample(asked, samples, contrast)
        yield "logan", attacks.discriminator(asked, samples, contrast, rng)
        yield "copies", copied.astype(float)

    scores = dict(black_box(records.cells[used], is_copied[rows]))
    if settings.generator or settings.discriminator:
        scores["logan white-box"] = _white_box(job, inputs, inputs.with_keys[rows])
    evidence = judged_fields(scores, truth, "membership", settings.seed)
    blind = blind_baseline(asked, truth, settings.seed)
    notes = [*blind_notes(blind), *inputs.notes]
    in_members, in_others = is_copied[sides.members].sum(), is_copied[sides.others].sum()
    assurance = Assurance()
    if evidence["verdict"] != "leaks":
        tried, seed = len(scores), settings.seed
        assurance = assure(inputs, rows, truth, space, black_box, tried=tried, seed=seed)
        if copies.beyond_coincidence:
            assurance = replace(assurance, causes=[_FEW_COPIES, *assurance.causes])
    elif unlike := mismatch.plainly_unlike(inputs):
        notes.append(mismatch.cause(unlike))
    evidence["verdict"] = assurance.conclusion(evidence["p_value"])
    finding = _finding(settings, inputs, evidence["attacks"], evidence["verdict"], assurance)
    real, query_rng = sides.members[:MOST_ROWS], Stream.SAMPLING.rng(settings.seed)
    questions = UtilityQueries.of(records.cells[real], records.levels, records.pixels, query_rng)
    return AuditResult(
        **evidence,
        control=assurance.control,
        finding=f"{copies.sentence()} {finding}" if copies.only_members else finding,
        notes=notes,
        **job.record(),
        blind=blind,
        synthetic_rows=len(inputs.synthetic),
        exact_copies=int(np.isin(identities[inputs.synthetic], identities[sides.members]).sum()),
        copied_members=Share.of(in_members, len(sides.members)),
        copied_others=Share.of(in_others, len(sides.others)),
        rows_at_risk=copies.rows,
        utility=closeness(questions, records[used]),
        fresh_utility=closeness(questions, records[sides.others[:MOST_ROWS]]),
        transfer=transfer(inputs, settings) if settings.label else None,
        samples_png=_grid(records, used),
        real_png=_grid(records, real),
    )


def _finding(
    settings: AuditSettings,
    inputs: AuditInputs,
    results: list[AttackResult],
    verdict: Conclusion,
    assurance: Assurance,
) -> str:
    if verdict == "inconclusive":
        if _FEW_COPIES in assurance.causes:
            return " ".join(assurance.causes)
        return inconclusive("a leak of membership from the synthetic rows", assurance)
    figures = strength(results, verdict)
    if verdict == "leaks":
        return f"The synthetic rows tell their source's records from others: {figures}"
    had = f"{len(inputs.synthetic):,} synthetic rows and {len(inputs.sides.population):,} real ones"
    if settings.generator or settings.discriminator:
        had = f"the {'generator' if settings.generator else 'discriminator'}, {had}"
    return (
        f"A leak of membership from the synthetic rows was not detected: {figures} The adversary "
        f"tried had {had} of its own, with no defence added to the generator's."
    )


def _white_box(job: Job[AuditSettings], inputs: AuditInputs, records: Records) -> Floats:
    """LOGAN with the model in hand: its discriminator's score, or a generator's own likelihood."""
    if generator := inputs.generator:
        if absent := set(generator.card.domain.order) - {each.name for each in records.columns}:
            raise InputError(
                f"The generator also needs {listing(sorted(absent))}. Keep all its columns."
            )
        return generator.log_likelihood(generator.card.domain.encode(records))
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


def _grid(records: Records, rows: Ints) -> str | None:
    if records.picture is None:
        return None
    pixels = records.cells[:, : records.pixels]
    scaled = (pixels[rows[:64]] - pixels.min()) / (np.ptp(pixels) or 1)
    return picture_grid(2 * scaled.reshape(-1, *records.picture) - 1, 8, 64)
