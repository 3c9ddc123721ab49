"""A region graph compiled, once and on the host, to an operator and the maps in and out of it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from varinf._base.arrays import Array, Floats, Ints, namespace, offsets, ranges, scatter_add
from varinf._base.errors import TooLargeError
from varinf._base.memory import require
from varinf.graphs.regions import RegionGraph
from varinf.graphs.scopes import Scopes, kept_entries, project
from varinf.graphs.structure import Structure
from varinf.models.results import Tables
from varinf.operator.operator import Block, Operator
from varinf.operator.segments import DENSE_ENTRIES, Segments

_MAX_BLOCKS = 3
_MAX_PORTS = 8
_MAX_BLOCK_RANK = 6
# Solvers hold several vectors over the entries, and the index maps are built in 64 bits.
_BYTES_PER_ENTRY = 100
_BYTES_PER_INDEX = 40


class Placement(NamedTuple):
    """Entry `sources[i]` of the model's flat tables adds to entry `targets[i]` of the regions'.

    The regions' vector is the clusters, then the sepsets, then one entry for the constants.
    """

    targets: Ints
    sources: Ints


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each cluster, sepset and link of `graph` starts in its flat vector.

    The operator keeps like regions together; `cluster_order` and `sepset_order` list them its way.
    """

    structure: Structure
    graph: RegionGraph
    operator: Operator
    cluster_order: Ints
    sepset_order: Ints
    cluster_starts: Ints
    sepset_starts: Ints
    link_starts: Ints
    factors: Placement
    states: Placement

    @classmethod
    def of(cls, structure: Structure, graph: RegionGraph) -> "Layout":
        """Compile a region graph, refusing first if its beliefs would not fit in memory."""
        counts = structure.cardinalities
        clusters, sepsets = (s.within(structure.free) for s in (graph.clusters, graph.sepsets))
        _require_room(graph, (clusters + sepsets).log2_sizes(counts))
        operator, *orders = _compile(clusters, sepsets, graph.links, counts)
        split, size = operator.clusters.size, operator.clusters.size + operator.sepsets.size
        starts = np.concatenate([orders[2], split + orders[3], [size]])
        regions = clusters + sepsets + Scopes.of([()])
        fields: list[Any] = [*orders, *placements(structure, regions, starts, graph.homes)]
        return cls(structure, graph, operator, *fields)

    def cluster_tables(self, flat: Array) -> Tables:
        """A vector over the clusters, by cluster."""
        return Tables(self.structure, self.graph.clusters, self.cluster_starts, flat)

    def sepset_tables(self, flat: Array) -> Tables:
        """A vector over the sepsets, by sepset."""
        return Tables(self.structure, self.graph.sepsets, self.sepset_starts, flat)

    def link_tables(self, flat: Array) -> Tables:
        """A vector over the links, by link."""
        scopes = self.graph.sepsets.take(self.graph.links[:, 1])
        return Tables(self.structure, scopes, self.link_starts, flat)

    def marginals(self, clusters: Array, sepsets: Array) -> Array:
        """Every variable's distribution, from the smallest region that holds it."""
        xp = namespace(clusters, sepsets)
        beliefs = xp.concatenate([clusters, sepsets, xp.ones(1, clusters.dtype)])
        entries, states = self.states
        return scatter_add(states, beliefs[entries], len(self.structure.allowed))


def _require_room(graph: RegionGraph, log2_sizes: Floats) -> None:
    entries = np.exp2(np.minimum(log2_sizes, 200))
    indices = entries[graph.links[:, 0]].sum() + entries[graph.homes[graph.homes >= 0]].sum()
    require(_BYTES_PER_ENTRY * entries.sum() + _BYTES_PER_INDEX * indices, "this functional")
    if (most := max(indices, entries.sum())) >= 2**31:
        raise TooLargeError(f"this functional needs {most:.3g} indices; the limit is 2^31")


def _compile(clusters: Scopes, sepsets: Scopes, links: Ints, counts: Ints) -> tuple[Any, ...]:
    """The operator, then the orders and the starts of a `Layout`."""
    blocks, cluster_order, link_order = _blocks(clusters, sepsets, links, counts)
    cluster_sizes, sepset_sizes = clusters.sizes(counts), sepsets.sizes(counts)
    _, kind, often = np.unique(sepset_sizes, return_inverse=True, return_counts=True)
    sepset_order = np.lexsort((sepset_sizes, -(often[kind] * sepset_sizes)))
    link_sizes = sepset_sizes[links[:, 1]]
    cluster_starts = _starts(cluster_sizes, cluster_order)
    sepset_starts = _starts(sepset_sizes, sepset_order)

    owner, sepset = links[link_order].T
    rest = link_order[sum(block.count * len(block.ports) for block in blocks) :]
    wholes, parts = links[rest].T
    dense_entries = sum(block.count * math.prod(block.shape) for block in blocks)
    width = int(np.gcd.reduce(sepset_sizes, initial=0)) or 1
    slots = offsets(link_sizes[rest])[:-1]
    operator = Operator(
        blocks,
        width,
        Segments.of(cluster_sizes[cluster_order]),
        Segments.of(sepset_sizes[sepset_order]),
        Segments.of(link_sizes[link_order]),
        *_int32(
            _inverse(cluster_order)[owner],
            _inverse(sepset_order)[sepset],
            ranges(sepset_starts[sepset] // width, sepset_sizes[sepset] // width),
            ranges(cluster_starts[wholes] - dense_entries, cluster_sizes[wholes]),
            project(clusters.take(wholes), sepsets.take(parts), counts, slots),
        ),
    )
    link_starts = _starts(link_sizes, link_order)
    return operator, *_int32(
        cluster_order, sepset_order, cluster_starts, sepset_starts, link_starts
    )


def placements(
    structure: Structure, regions: Scopes, starts: Ints, homes: Ints
) -> tuple[Placement, Placement]:
    """Place each factor in its home, and each variable in its smallest region.

    The last region has no variables, and takes whatever has no free variable.
    """
    counts, full = structure.cardinalities, structure.variables.cardinalities
    sizes, everyone = regions.sizes(counts), Scopes.singles(np.arange(len(counts)))

    def place(scopes: Scopes, homes: Ints) -> Placement:
        parts = scopes.within(structure.free)
        sources = project(regions.take(homes), parts, counts, offsets(parts.sizes(counts))[:-1])
        if (structure.observed >= 0).any():
            sources = kept_entries(scopes, full, structure.allowed)[sources]
        return Placement(*_int32(ranges(starts[homes], sizes[homes]), sources))

    return place(structure.scopes, homes), place(everyone, regions.smallest_holders(counts))


def _blocks(
    clusters: Scopes, sepsets: Scopes, links: Ints, counts: Ints
) -> tuple[tuple[Block, ...], Ints, Ints]:
    """The largest groups of like clusters, and the orders of clusters and links that lead with
    them."""
    wholes, parts = clusters.take(links[:, 0]), sepsets.take(links[:, 1])
    axes = Scopes(
        wholes.locate(parts) - np.repeat(wholes.offsets[:-1], parts.arities), parts.arities
    )
    ports = Scopes(axes.kinds(), np.bincount(links[:, 0], minlength=len(clusters)))
    shapes = Scopes(counts[clusters.members], clusters.arities)
    able = np.flatnonzero((ports.arities <= _MAX_PORTS) & (clusters.arities <= _MAX_BLOCK_RANK))
    kinds = Scopes.rows(np.stack([shapes.take(able).kinds(), ports.take(able).kinds()], 1)).kinds()
    entries = np.bincount(kinds, clusters.sizes(counts)[able])
    blocks, cluster_parts, link_parts = [], [], []
    loose = np.ones(len(clusters), bool)
    for kind in np.argsort(-entries, kind="stable")[:_MAX_BLOCKS]:
        members = able[kinds == kind]
        # A block costs compile time, so it must carry a fair share of the work.
        if entries[kind] < max(DENSE_ENTRIES, entries.sum() / 4) and len(members) < len(clusters):
            break
        first, degree = ports.offsets[members], ports.arities[members[0]]
        own = tuple(axes[first[0] + port] for port in range(degree))
        blocks.append(Block(len(members), shapes[members[0]], own))
        cluster_parts.append(members)
        link_parts += [first + port for port in range(degree)]
        loose[members] = False
    cluster_order = np.concatenate([*cluster_parts, np.flatnonzero(loose)])
    return (
        tuple(blocks),
        cluster_order,
        np.concatenate([*link_parts, np.flatnonzero(loose[links[:, 0]])]),
    )


def _inverse(order: Ints) -> Ints:
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return inverse


def _starts(sizes: Ints, order: Ints) -> Ints:
    return offsets(sizes[order])[_inverse(order)]


def _int32(*arrays: Ints) -> list[Ints]:
    return [array.astype(np.int32) for array in arrays]
