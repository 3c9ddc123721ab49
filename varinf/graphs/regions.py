"""Region graphs: the one structure behind every functional.

Outer regions are called clusters and inner ones sepsets. A link says that a cluster's belief must
marginalise to a sepset's.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from varinf._base.arrays import Floats, Ints
from varinf._base.errors import InputError
from varinf.graphs.clusters import ClusterGraph, assign_factors
from varinf.graphs.scopes import Scopes
from varinf.graphs.structure import Structure
from varinf.graphs.variables import Name


@dataclass(frozen=True, eq=False)
class RegionGraph:
    """Clusters, sepsets, and `links[:, (cluster, sepset)]`, sorted by cluster.

    `homes` gives each stored factor its region, counting the clusters first, or -1 for a constant.
    `groups` lists the clusters that are each of the model's groups, if those stay unexpanded.
    """

    clusters: Scopes
    sepsets: Scopes
    links: Ints
    homes: Ints
    groups: tuple[Ints, ...] = ()

    @cached_property
    def is_forest(self) -> bool:
        """Whether the links close no loop."""
        size = len(self.clusters) + len(self.sepsets)
        if len(self.links) >= size:
            return size == 0
        from scipy.sparse import coo_array, csgraph

        ends = (self.links[:, 0], len(self.clusters) + self.links[:, 1])
        graph = coo_array((np.ones(len(self.links), bool), ends), shape=(size, size))
        return bool(csgraph.connected_components(graph, False)[0] == size - len(self.links))

    def degrees(self) -> Floats:
        """How many clusters each sepset is linked to."""
        return np.bincount(self.links[:, 1], minlength=len(self.sepsets)).astype(float)


def factor_regions(structure: Structure) -> RegionGraph:
    """The factor graph: a cluster for each factor over two or more free variables, in the order
    given, and a sepset for each free variable, which holds the factors over it alone.

    A group's clusters keep all their variables, so that they keep one shape. Each link to such a
    variable that is observed has a sepset of its own, so that no loop passes through it.
    """
    free = structure.released.free
    tables = len(structure.table_scopes)
    scopes = structure.table_scopes.within(free)
    if structure.groups:
        scopes += structure.scopes.take(np.arange(tables, len(structure.scopes)))
    is_cluster = scopes.arities > 1
    is_cluster[tables:] = True
    stored = structure.positions[is_cluster[structure.positions]]
    clusters = scopes.take(stored)

    sepset_of = np.cumsum(free) - 1
    homes = np.full(len(scopes), -1)
    single = scopes.arities == 1
    homes[single] = len(stored) + sepset_of[scopes.take(single).members]
    homes[stored] = np.arange(len(stored))
    links = np.stack([clusters.owners, sepset_of[clusters.members]], axis=1, dtype=np.int32)
    variables = np.flatnonzero(free)
    if not structure.groups:
        return RegionGraph(clusters, Scopes.singles(variables), links, homes)

    fixed = ~structure.free[clusters.members]
    links[fixed, 1] = len(variables) + np.arange(fixed.sum())
    sepsets = Scopes.singles(np.concatenate([variables, clusters.members[fixed]]))
    ends = np.cumsum([count for count, _ in structure.groups])
    return RegionGraph(clusters, sepsets, links, homes, tuple(np.split(homes[tables:], ends[:-1])))


def cluster_regions(structure: Structure, graph: ClusterGraph) -> RegionGraph:
    """A cluster graph, each of whose sepsets is linked to the two ends of its edge."""
    clusters, sepsets = graph.scopes(structure)
    ends = np.array(graph.edges, np.int64).reshape(-1)
    links = np.stack([ends, np.arange(len(ends)) // 2], axis=1)[np.argsort(ends, kind="stable")]
    return RegionGraph(clusters, sepsets, links, assign_factors(structure, clusters))


def given_regions(
    structure: Structure,
    clusters: Sequence[Sequence[Name]],
    sepsets: Sequence[Sequence[Name]],
    links: Iterable[tuple[int, int]] | None,
) -> RegionGraph:
    """A user's regions, by name. With no `links`, a sepset is linked to all that hold it."""
    variables = structure.variables
    outer = [variables.indices(scope) for scope in clusters]
    inner = [variables.indices(scope) for scope in sepsets]
    holders: list[set[int]] = [set() for _ in range(len(variables))]
    for cluster, scope in enumerate(outer):
        for variable in scope:
            holders[variable].add(cluster)
    for variable in np.flatnonzero(structure.free).tolist():
        if not holders[variable]:
            raise InputError(f"no cluster holds variable {variables.names[variable]}")
    possible: set[tuple[int, int]] = set()
    for sepset, scope in enumerate(inner):
        above = set.intersection(*(holders[variable] for variable in scope)) if scope else set()
        if not above:
            raise InputError(f"sepset {tuple(sepsets[sepset])} is empty, or no cluster holds it")
        possible.update((cluster, sepset) for cluster in above)
    chosen = possible if links is None else {(cluster, sepset) for cluster, sepset in links}
    if not chosen <= possible:
        raise InputError(f"link {min(chosen - possible)} is not from a cluster to a sepset in it")
    pairs = np.array(sorted(chosen), np.int64).reshape(-1, 2)
    scopes = Scopes.of(outer)
    return RegionGraph(scopes, Scopes.of(inner), pairs, assign_factors(structure, scopes))
