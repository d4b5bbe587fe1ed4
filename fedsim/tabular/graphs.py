"""Re-identification in a graph whose names were removed. Ties have no direction."""

from collections.abc import Collection
from typing import TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.core.errors import InputError

Graph: TypeAlias = "nx.Graph[int]"

MAX_CANDIDATES = 50_000_000
_QUANTILES = np.linspace(0, 1, 9)


def graph_of(nodes: int, edges: Ints) -> Graph:
    graph: Graph = nx.empty_graph(nodes)
    graph.add_edges_from((a, b) for a, b in edges.tolist() if a != b)
    return graph


def lookalikes(graph: Graph) -> dict[str, Ints]:
    """By what the adversary knows, how many nodes fit each node's description, itself included.

    These are the vertex refinements of Hay et al. (2008), and the degrees within the subgraph of a
    node's contacts, which is part of what Zhou and Pei's adversary knows (2008).
    """
    degrees = dict(graph.degree)
    nx.set_node_attributes(graph, {node: f"{count}," for node, count in degrees.items()}, "degree")
    deeper = nx.weisfeiler_lehman_subgraph_hashes(graph, node_attr="degree", iterations=2)
    descriptions = {
        "degree": list(degrees.values()),
        "contacts' degrees": [deeper[node][0] for node in graph],
        "ties among contacts": [tuple(sorted(shared)) for shared in _shared_contacts(graph)],
        "degrees two steps out": [deeper[node][1] for node in graph],
    }
    ids = {name: pd.factorize(pd.Series(each))[0] for name, each in descriptions.items()}
    return {name: np.bincount(each)[each] for name, each in ids.items()}


def _shared_contacts(graph: Graph) -> list[list[int]]:
    contacts = [set(graph[node]) for node in graph]
    return [[len(own & contacts[other]) for other in own] for own in contacts]


def signatures(graph: Graph) -> dict[str, Floats]:
    """Descriptions that change little when a few ties do, each of shape (nodes, features)."""
    degree = np.log1p([count for _, count in graph.degree])
    around = [np.quantile(degree[list(graph[node]) or [node]], _QUANTILES) for node in graph]
    triangles = np.log1p([sum(shared) for shared in _shared_contacts(graph)])
    return {
        "degree": degree[:, None],
        "neighbourhood": np.column_stack([3 * degree, triangles / 2, around]),
    }


def nearest(known: Floats, released: Floats) -> Ints:
    """For each known description, the one released node that is nearest, or −1 for a tie."""
    distinct, first, counts = np.unique(released, axis=0, return_index=True, return_counts=True)
    distances, found = map(np.asarray, KDTree(distinct).query(known, k=2))
    alone = (counts[found[:, 0]] == 1) & (distances[:, 1] > distances[:, 0] + 1e-12)
    return np.where(alone, first[found[:, 0]], -1)


def rewired(graph: Graph, share: float, rng: np.random.Generator) -> Ints:
    """The ties, with each moved to a random pair of nodes with this chance."""
    edges = np.array(graph.edges, int).reshape(-1, 2)
    moved = rng.random(len(edges)) < share
    edges[moved] = rng.integers(len(graph), size=(int(moved.sum()), 2))
    return edges


def candidates(released: Graph, known: Graph, complete: Collection[int]) -> Bools:
    """Shape (known people, nodes): who each could be. All ties of the `complete` ones are known."""
    if len(known) * len(released) > MAX_CANDIDATES:
        raise InputError(
            f"Known people times nodes is over {MAX_CANDIDATES:,}. Use a part of the known ties."
        )
    ties = sparse.csr_array(nx.to_scipy_sparse_array(released, dtype=np.dtype(np.float32)))
    degrees = np.diff(ties.indptr)
    possible = np.array([degrees >= degree for _, degree in known.degree])
    for person in complete:
        possible[person] = degrees == known.degree[person]
    contacts, remaining = [list(known[person]) for person in known], -1
    # Constraint propagation, until a pass rules nothing more out.
    while possible.sum() != remaining:
        remaining = int(possible.sum())
        adjacent = (ties @ possible.T.astype(np.float32)).T > 0
        for person, own in enumerate(contacts):
            possible[person] &= adjacent[own].all(axis=0)
        for person in np.flatnonzero(possible.sum(axis=1) == 1).tolist():
            if not possible[person].any():
                continue
            node = int(possible[person].argmax())
            possible[np.arange(len(known)) != person, node] = False
            if person in complete:
                strangers = np.setdiff1d(np.arange(len(known)), contacts[person])
                possible[np.ix_(strangers, np.fromiter(released[node], int))] = False
    return possible
