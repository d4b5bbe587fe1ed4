"""Who can be picked out of a graph whose names were removed."""

from typing import Any

import numpy as np

from fedsim.core.errors import InputError, suggestion
from fedsim.core.streams import Stream
from fedsim.data.edges import Edges, read_edges
from fedsim.data.sources import Source
from fedsim.data.table import category_key
from fedsim.evidence.judgement import verdict
from fedsim.evidence.shares import Share
from fedsim.jobs.job import Job, Out, Progress, execute
from fedsim.report.kinds.table.graph import GraphResult, Located, Uniqueness
from fedsim.tabular import graphs
from fedsim.tabular.commands.settings import GraphSettings

_LISTED_NODES = 10


def graph(
    data: Source, *, out: Out = None, progress: Progress | None = None, **settings: Any
) -> GraphResult:
    """Measure re-identification in a list of ties, as `fedsim table graph` does."""
    return execute(GraphSettings, work, data, settings, out, progress)


def work(job: Job[GraphSettings]) -> GraphResult:
    settings = job.settings
    edges = read_edges(job.given(), settings.columns)
    true = graphs.graph_of(len(edges.names), edges.pairs)
    if not true.number_of_edges():
        raise InputError("No tie joins two different nodes. Check --columns.")
    named = read_edges(job.given(settings.known)) if settings.known else None
    people = _located(job, true, edges, named) if named else []
    uniqueness = [
        Uniqueness(
            knowledge=name, unique=(fits == 1).sum(), under_five=(fits < 5).sum(), k=fits.min()
        )
        for name, fits in graphs.lookalikes(true).items()
    ]
    rng = Stream.SPLIT.rng(settings.seed)
    pseudonyms = rng.permutation(len(true))
    released = graphs.graph_of(len(true), pseudonyms[graphs.rewired(true, settings.rewire, rng)])
    known, seen = graphs.signatures(true), graphs.signatures(released)
    found = {
        name: Share.of((graphs.nearest(known[name], seen[name]) == pseudonyms).sum(), len(true))
        for name in known
    }
    p_value = min(1.0, len(found) * min(share.p_value(1 / len(true)) for share in found.values()))
    moved = f" with {settings.rewire:.0%} of the ties moved" * bool(settings.rewire)
    finding = (
        f"In a release{moved}, a person's degree finds {found['degree']} of {len(true):,} people, "
        f"and their neighbourhood {found['neighbourhood']}."
    )
    if people:
        finding += (
            f" The known ties place {sum(p.candidates == 1 for p in people):,} of {len(people):,}."
        )
    notes = ["Ties count in both directions. Loops and repeats are dropped."]
    notes += edges.notes + (named.notes if named else [])
    return GraphResult(
        finding=finding,
        notes=notes,
        **job.record(),
        verdict=verdict(p_value),
        p_value=p_value,
        nodes=len(true),
        ties=true.number_of_edges(),
        uniqueness=uniqueness,
        reidentified=found,
        baseline=1 / len(true),
        people=people,
    )


def _located(
    job: Job[GraphSettings], released: graphs.Graph, edges: Edges, known: Edges
) -> list[Located]:
    codes = {category_key(name): code for code, name in enumerate(known.names)}
    for name in job.settings.complete:
        if category_key(name) not in codes:
            raise InputError(f'The known ties have no "{name}". {suggestion(name, known.names)}')
    complete = {codes[category_key(name)] for name in job.settings.complete}
    possible = graphs.candidates(
        released,
        graphs.graph_of(len(codes), known.pairs),
        complete or set(known.pairs[:, 0].tolist()),
    )
    if not possible.any(axis=1).all():
        raise InputError(
            "No nodes fit the known ties. Everyone in their first column is taken to have all "
            "their ties listed; if that is not so, name those who have with --complete."
        )
    return [
        Located(
            person=name,
            candidates=fits.sum(),
            nodes=[edges.names[node] for node in np.flatnonzero(fits)[:_LISTED_NODES]],
        )
        for name, fits in zip(known.names, possible, strict=True)
    ]
