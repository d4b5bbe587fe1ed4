"""Fits a private generator and saves it."""

from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError
from fedsim.core.streams import Stream
from fedsim.data import images, writing
from fedsim.data.records import Records, read_pictures, read_records
from fedsim.data.table import Table
from fedsim.jobs.command import command
from fedsim.jobs.job import Job
from fedsim.models.seeding import repeatably
from fedsim.synthetic import training
from fedsim.synthetic.commands.fit import describing
from fedsim.synthetic.commands.fit.result import FitResult, Spent
from fedsim.synthetic.commands.fit.settings import FitSettings
from fedsim.synthetic.commands.sample import caveat, free_note, preview
from fedsim.synthetic.discovery import Census
from fedsim.synthetic.domain import Domain
from fedsim.synthetic.generator import Card, Generator
from fedsim.synthetic.plan import Plan

_MAX_VALUES, _MAX_WEIGHTS = 1_000_000_000, 200_000_000


@command(FitSettings)
def fit(job: Job[FitSettings]) -> FitResult:
    """Fit a differentially private generator."""
    settings, table = job.settings, job.table()
    given = describing.Given.of(settings, table)
    label = table.find(settings.label) if settings.label else None
    records = _records(table, settings, {*given.categories, *filter(None, [label])})
    if label and label not in (each.name for each in records.columns):
        raise InputError(f'The --label "{label}" is ignored. Keep it.')
    lacking = given.lacking(records)
    pays = bool(lacking) and not settings.free_domain
    plan = Plan.of(
        settings.epsilon,
        settings.delta,
        domain=pays,
        clustering=settings.clusters > 1 and not label,
        sample_rate=settings.sample_rate,
        epochs=settings.epochs,
    )
    rng, census = Stream.NOISE.rng(settings.seed), None
    if pays:
        counted = len(lacking) + (describing.PIXELS in lacking)  # The darkest and the brightest.
        census = Census.paid(counted, plan.steps["domain"].noise, plan.threshold_delta, rng)
    domain = describing.describe(table, records, given, census, settings.bins)
    if (
        len(table) * domain.width > _MAX_VALUES
        or settings.clusters * settings.hidden * domain.width > _MAX_WEIGHTS
    ):
        raise InputError(
            "That would not fit in memory. Use fewer rows, --bins, --clusters or --hidden units."
        )
    free = describing.taken_free(
        lacking, free_domain=settings.free_domain, images=bool(settings.images)
    )
    with repeatably(settings.seed):
        vectors = domain.encode(records)
        clusters = training.split(vectors, domain, settings.clusters, label, plan, rng)
        shared = settings.model_dump(include={"network", "hidden", "latent", "delta"})
        card = Card(
            format=1,
            holds="generator",
            domain=domain,
            sizes=clusters.sizes.tolist(),
            epsilon=plan.epsilon,
            free=free,
            **shared,
        )
        generator = Generator.untrained(card)
        training.train(
            generator, vectors, clusters, plan.steps["DP-SGD"], settings.lr, rng, job.progress
        )
        with writing.drafted(settings.output) as draft:
            generator.save(draft)
        shown = preview(generator, generator.sample(100, Stream.SAMPLING.rng(settings.seed)))
    return FitResult(
        finding=f"A mixture of {len(card.sizes)} {settings.network.upper()}s was fitted at "
        f"ε = {plan.epsilon:.3g} and δ = {settings.delta:g}, for adding or removing one row. "
        f"{caveat(card)}",
        notes=[
            free_note(card),
            "That seed is easy to guess, and whoever has it can take the noise out. For a real "
            "release, drop --seed."
            if settings.seed < 2**40
            else "The seed lets one take the noise out. Share the generator, not this result.",
            *_outside(vectors, domain),
            *[f"δ is not far below one in the {len(table):,} rows. Lower --delta."]
            * (settings.delta * len(table) > 0.5),
        ],
        **job.record(),
        epsilon=plan.epsilon,
        delta=settings.delta,
        steps=[Spent(**vars(step)) for step in plan.steps.values()],
        paid=lacking * pays,
        free=free,
        cluster_sizes=card.sizes,
        **shown,
    )


def _outside(vectors: Floats, domain: Domain) -> list[str]:
    shares = {
        each.name: 1 - vectors[:, domain.span(each.name)].sum() / len(vectors)
        for each in domain.columns
    }
    return [
        f'{share:.0%} of "{name}" is missing or outside its listed values, and was not learnt.'
        for name, share in shares.items()
        if share > 0.05
    ]


def _records(table: Table, settings: FitSettings, categorical: set[str]) -> Records:
    ignored = {*map(table.find, [*settings.ignore, *[images.FILE_COLUMN] * bool(settings.images)])}
    if (
        not (names := [name for name in table.columns if name not in ignored])
        and not settings.images
    ):
        raise InputError("--ignore leaves no column. Keep some.")
    records = read_records([table], names, categorical | set(map(table.find, settings.categorical)))
    if not settings.images:
        return records
    return (
        read_pictures([table], settings.images, settings.image_size)
        .as_pixel_values()
        .with_columns(records)
    )
