"""Counts and histograms under masks, with noise that the clients add between them."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from fedsim.aggregation.protocol import Setup
from fedsim.analytics.commands import release
from fedsim.analytics.commands.settings import CountsSettings
from fedsim.analytics.masked_sum import MaskedSum, masked_sum
from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import InputError, listing
from fedsim.core.streams import Stream
from fedsim.data import sources
from fedsim.data.table import Categories, Table, category_key, normalised
from fedsim.defences import discrete_laplace
from fedsim.jobs.job import Job, Out, Progress, execute
from fedsim.report.kinds.counts import CountsResult, Histogram

_MAX_VALUES, _MAX_RELEASES = 10_000, 1_000
_OTHER = "(other)"
# A client's noise passes this many scales with a chance of e⁻⁴⁰.
_NOISE_ROOM = 40


def counts(
    data: sources.Source, *, out: Out = None, progress: Progress | None = None, **settings: Any
) -> CountsResult:
    """Count a column's values under masks, with differential privacy if `epsilon` is given.

    The settings are the flags of `fedsim counts`, of which `column` is needed.
    """
    return execute(CountsSettings, work, data, settings, out, progress)


def work(job: Job[CountsSettings]) -> CountsResult:
    settings, table = job.settings, job.table()
    bins = _bins(table, table.find(settings.column), settings)
    parts = Categories(np.zeros(len(table), int), [""])
    if settings.by:
        parts = _in_order(table, table.find(settings.by), sort=bool(settings.epsilon))
    if len(parts.names) > _MAX_RELEASES or len(bins.names) > _MAX_VALUES:
        raise InputError(
            f"That is {len(parts.names):,} releases of {len(bins.names):,} counts, and the limits "
            f"are {_MAX_RELEASES:,} and {_MAX_VALUES:,}. Use --bins, or a coarser --by."
        )
    release.spend(settings, len(parts.names), "counts", only_check=True)
    scale = 1 / settings.epsilon if settings.epsilon else 0
    gone = math.floor(settings.dropout * settings.clients)
    # Whole even without the noise of those who leave, and of one client who takes its own out.
    shares = max(1, settings.clients - gone - 1)
    histograms, sent = [], 0
    for at, name in enumerate(parts.names):
        codes = bins.codes[(parts.codes == at) & (bins.codes >= 0)]
        summed, exact = _release(codes, len(bins.names), settings, at, scale, shares, gone)
        histograms.append(Histogram(name=name, counts=summed.total.tolist(), exact=exact.tolist()))
        sent += summed.sent_bytes
        job.progress(at + 1, len(parts.names))
    error = float(np.mean([np.abs(np.subtract(each.counts, each.exact)) for each in histograms]))
    accuracy = f"are off by {error:.3g} on average" if settings.epsilon else "are exact"
    left = [
        f"{gone} clients left each round. Their rows are in neither the counts nor the exact ones."
    ]
    return CountsResult(
        finding=(
            f"{settings.clients:,} clients added up {settings.column} under masks. The "
            f"{len(bins.names) * len(histograms):,} counts {accuracy}."
        ),
        notes=[
            *release.notes(settings, int((bins.codes < 0).sum())),
            *left * bool(gone),
            *[f"The ε treats the values of {settings.by} as public."]
            * bool(settings.by and settings.epsilon),
            *_unseen(bins, settings),
        ],
        **job.record(),
        values=bins.names,
        histograms=histograms,
        mean_error=error,
        noise_deviation=discrete_laplace.deviation(scale)
        * math.sqrt((settings.clients - gone) / shares),
        bytes_per_client=round(sent / settings.clients / len(histograms), 1),
        spending=release.spend(settings, len(parts.names), "counts"),
        seconds=job.seconds(),
    )


def _release(
    codes: Ints, size: int, settings: CountsSettings, at: int, scale: float, shares: int, gone: int
) -> tuple[MaskedSum, Ints]:
    """The masked sum, and the exact counts of the clients who stayed."""
    rng = Stream.SPLIT.rng(settings.seed, at)
    held = np.array_split(rng.permutation(codes), settings.clients)
    leaving = set(rng.choice(settings.clients, gone, replace=False).tolist())

    def vector_of(client: int) -> Floats:
        noise = discrete_laplace.share(
            scale, shares, size, Stream.NOISE.rng(settings.seed, at, client)
        )
        return (np.bincount(held[client], minlength=size) + noise).astype(float)

    setup = Setup(
        size=size,
        clients=settings.clients,
        limit=1 + len(held[0]) + math.ceil(_NOISE_ROOM * scale),
        dropout=max(Setup.dropout, settings.dropout),
    )
    stayed = np.concatenate([rows for client, rows in enumerate(held) if client not in leaving])
    return masked_sum(
        setup, vector_of, leaving, fix="Lower --clients or raise --epsilon"
    ), np.bincount(stayed, minlength=size)


def _in_order(table: Table, column: str, *, sort: bool) -> Categories:
    """Numbers and dates rise. Other values keep the file's order, unless they are to `sort`."""
    parts = table.complete_categories(column)
    try:
        numbers = table.numbers(column)
    except InputError:
        numbers = None
    if numbers is None and not sort:
        return parts
    keys = parts.names if numbers is None else numbers[np.unique(parts.codes, return_index=True)[1]]
    order = np.argsort(keys, kind="stable")
    return Categories(np.argsort(order)[parts.codes], [parts.names[at] for at in order])


def _bins(table: Table, column: str, settings: CountsSettings) -> Categories:
    if settings.bins:
        found = table.quantities(column)
        if found is None or found.dates:
            raise InputError(
                f'--bins needs numbers, and column "{column}" holds none. Use --values.'
            )
        edges = [f"{edge:.12g}" for edge in settings.bins]
        between = [f"{low} to under {high}" for low, high in pairwise(edges)]
        codes = np.where(np.isnan(found.values), -1, np.digitize(found.values, settings.bins))
        return Categories(codes, [f"under {edges[0]}", *between, f"{edges[-1]} and over"])
    categories = table.categories(column)
    if not categories.names:
        raise InputError(f'Column "{column}" of {table.name} is empty. Name another.')
    names = list(settings.values) or sorted(categories.names, key=_naturally)
    places = {category_key(name): at for at, name in enumerate(names)}
    if len(places) < len(names):
        raise InputError("--values names a value twice. Give each once.")
    renumbered = [places.get(category_key(name), len(names)) for name in categories.names]
    return Categories(
        np.append(renumbered, -1)[categories.codes], names + [_OTHER] * bool(settings.values)
    )


def _naturally(name: str) -> tuple[float, str]:
    try:
        return float(name), ""
    except ValueError:
        return math.inf, normalised(name)


def _unseen(bins: Categories, settings: CountsSettings) -> list[str]:
    seen = set(bins.codes.tolist())
    unseen = [name for at, name in enumerate(settings.values) if at not in seen]
    return [f"No row has {listing(unseen)}. Check the spelling."] * bool(unseen)
