"""Draws rows from a saved generator."""

from os import PathLike
from typing import Any

import pandas as pd

from fedsim.core.errors import InputError
from fedsim.core.streams import Stream
from fedsim.data import writing
from fedsim.data.table import check_size
from fedsim.jobs.job import Job, Out, Progress, execute
from fedsim.models.seeding import repeatably
from fedsim.report.grids import picture_grid
from fedsim.report.kinds.synth.sample import SampleResult
from fedsim.synthetic.commands.fit.describing import FREE_DOMAIN
from fedsim.synthetic.commands.settings import SampleSettings
from fedsim.synthetic.generator import Card, Generator

_SHOWN_ROWS, _SHOWN_COLUMNS = 10, 30


def sample(
    data: str | PathLike[str], *, out: Out = None, progress: Progress | None = None, **settings: Any
) -> SampleResult:
    """Draw from the generator in the file `data`. The result's `table` holds the rows."""
    return execute(SampleSettings, work, data, settings, out, progress)


def work(job: Job[SampleSettings]) -> SampleResult:
    settings = job.settings
    if settings.data is None:
        raise InputError("Name the file that `fedsim synth fit` wrote.")
    generator = Generator.load(settings.data)
    card = generator.card
    rows = settings.rows or max(1, round(sum(card.sizes)))
    check_size("The sample", rows, len(card.domain.order))
    with repeatably(settings.seed):
        frame = generator.sample(rows, Stream.SAMPLING.rng(settings.seed))
    if settings.output:
        with writing.drafted(settings.output) as draft:
            writing.write_table(frame, draft)
    result = SampleResult(
        finding=f"{rows:,} rows were drawn from a generator with ε = {card.epsilon:.3g} and "
        f"δ = {card.delta:g}. {caveat(card)}",
        notes=[free_note(card)]
        + ["No file was written. Name one with --output."] * (not settings.output),
        **job.record(),
        rows=rows,
        epsilon=card.epsilon,
        delta=card.delta,
        **preview(generator, frame.head(100)),
    )
    return result.holding(frame)


def free_note(card: Card) -> str:
    return f"Taken from the data for free, outside the ε: {'; '.join(card.free)}."


def caveat(card: Card) -> str:
    if any(each.startswith(FREE_DOMAIN) for each in card.free):
        return "That does not cover its bounds and categories, which are the data's own."
    return "Drawing more samples costs no privacy."


def preview(generator: Generator, frame: pd.DataFrame) -> dict[str, Any]:
    """The fields of `Preview`."""
    domain, png = generator.card.domain, None
    if pixels := domain.pixels:
        scaled = (frame[pixels.names].to_numpy(float) - pixels.low) / (pixels.high - pixels.low)
        png = picture_grid(2 * scaled.reshape(-1, *pixels.shape) - 1, 10, 100)
    shown = frame[[each.name for each in domain.columns[:_SHOWN_COLUMNS]]].head(_SHOWN_ROWS)
    return {"first_rows": shown.astype(str).fillna("").to_dict("list"), "samples_png": png}
