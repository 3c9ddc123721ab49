"""Cluster graphs with loops, from the Bethe graph up to a clique tree."""

from collections.abc import Sequence

import numpy as np

from varinf._base.errors import InputError
from varinf.graphs.clusters import ClusterGraph
from varinf.graphs.mini_buckets import Cap, Partition, mini_buckets
from varinf.graphs.structure import Structure, Structured
from varinf.graphs.trees import OrderChoice, elimination_order


def bethe_graph(model: Structured) -> ClusterGraph:
    """The Bethe cluster graph: a cluster for each unobserved variable, then one for each factor
    over two or more, joined to the clusters of its variables."""
    structure = model.structure
    return _bipartite(structure, list(structure.free_scopes.take(structure.positions)))


def pairwise_graph(model: Structured) -> ClusterGraph:
    """The cluster graph of a pairwise Markov network: a cluster for each variable and each edge.

    Unlike in the Bethe graph, factors on the same edge share a cluster.
    """
    scopes = model.structure.free_scopes.take(model.structure.positions)
    if scopes.arities.max(initial=0) > 2:
        raise InputError("a factor has more than two unobserved variables; use `to_pairwise` first")
    return _bipartite(model.structure, list(dict.fromkeys(scopes.sorted())))


def _bipartite(structure: Structure, scopes: Sequence[tuple[int, ...]]) -> ClusterGraph:
    free, wide = np.flatnonzero(structure.free).tolist(), [s for s in scopes if len(s) > 1]
    own = {variable: index for index, variable in enumerate(free)}
    return ClusterGraph(
        map(structure.variables.spell, [*([variable] for variable in free), *wide]),
        [(len(free) + i, own[variable]) for i, scope in enumerate(wide) for variable in scope],
    )


def join_graph(model: Structured, max_cluster: int, order: OrderChoice = "search") -> ClusterGraph:
    """A cluster graph from mini-bucket elimination, with at most `max_cluster` variables a cluster
    unless a factor has more. At 1 it is the Bethe graph; above the order's width, a clique tree."""
    if max_cluster < 1:
        raise InputError(f"max_cluster must be at least 1, not {max_cluster}")
    if max_cluster == 1:
        return bethe_graph(model)
    structure, variables = model.structure, model.structure.variables
    ranked = variables.indices(elimination_order(model, order))
    partition = Partition(structure.cardinalities.tolist(), Cap(max_cluster))
    scopes, parents, _, ties = mini_buckets(structure.free_scopes, ranked, partition)
    edges = [(i, j, scopes[i][:1]) for i, j, _ in ties]
    owners = list(range(len(scopes)))  # A mini-bucket that only passes a message on is absorbed.
    for child, parent in enumerate(parents):
        if parent >= 0 and owners[parent] == parent and scopes[parent] == scopes[child][1:]:
            owners[parent] = owners[child]
        elif parent >= 0:
            edges.append((child, parent, scopes[child][1:]))
    number = {owner: index for index, owner in enumerate(dict.fromkeys(owners))}
    return ClusterGraph(
        [variables.spell(scopes[owner]) for owner in number],
        [(number[owners[i]], number[owners[j]]) for i, j, _ in edges],
        [variables.spell(sepset) for _, _, sepset in edges],
    )
