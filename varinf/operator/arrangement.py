"""Which clusters form dense blocks, and the order of the tables in each flat vector."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from varinf._base.arrays import Ints, offsets
from varinf.graphs.scopes import Scopes
from varinf.operator import segments
from varinf.operator.blocks import BlockMap
from varinf.operator.groups import GroupMap

# Each block, each of its links and each of its axes adds to the time that a program takes to
# compile. So a block must be simple, and carry a fair share of the work.
_MAX_BLOCKS = 3
_MAX_BLOCK_LINKS = 8
_MAX_BLOCK_AXES = 6
_LEAST_BLOCK_SHARE = 1 / 4


class Vector(NamedTuple):
    """Tables laid end to end in `order`. The other arrays are in the graph's order."""

    order: Ints
    sizes: Ints
    positions: Ints
    starts: Ints

    @classmethod
    def of(cls, order: Ints, sizes: Ints) -> "Vector":
        positions = np.empty_like(order)
        positions[order] = np.arange(len(order))
        return cls(order, sizes, positions, offsets(sizes[order])[positions])


class Arrangement(NamedTuple):
    """The blocks, and the three flat vectors."""

    blocks: tuple[BlockMap, ...]
    clusters: Vector
    sepsets: Vector
    links: Vector


def arrange(
    clusters: Scopes, sepsets: Scopes, links: Ints, cardinalities: Ints, groups: Sequence[Ints] = ()
) -> Arrangement:
    """Lead with the blocks, and with the sepsets of the size that holds most entries.

    The clusters of each of the `groups` are a block. They count as having no entries.
    """
    cluster_sizes = clusters.sizes(cardinalities)
    for members in groups:
        cluster_sizes[members] = 0
    sepset_sizes = sepsets.sizes(cardinalities)
    _, size_index, how_many = np.unique(sepset_sizes, return_inverse=True, return_counts=True)
    sepset_order = np.lexsort((sepset_sizes, -how_many[size_index] * sepset_sizes))

    degrees = np.bincount(links[:, 0], minlength=len(clusters))
    first_links = offsets(degrees)
    blocks: list[BlockMap] = []
    cluster_order = list(groups)
    for members in groups:
        own_links = links[first_links[members[0]] : first_links[members[0] + 1]]
        blocks.append(GroupMap.of(len(members), tuple(sepset_sizes[own_links[:, 1]].tolist())))
    if cluster_sizes.any():
        axes = _link_axes(clusters, sepsets, links)
        shapes = Scopes(cardinalities[clusters.members], clusters.arities)
        for members in _like_clusters(shapes, Scopes(axes.kinds(), degrees), cluster_sizes):
            first = members[0]
            own_axes = tuple(map(axes.__getitem__, range(*first_links[first : first + 2])))
            blocks.append(BlockMap(len(members), shapes[first], own_axes))
            cluster_order.append(members)

    link_order = []
    in_rest = np.ones(len(clusters), bool)
    for block, members in zip(blocks, cluster_order, strict=True):
        link_order.append(np.add.outer(np.arange(len(block.links)), first_links[members]).ravel())
        in_rest[members] = False
    cluster_order.append(np.flatnonzero(in_rest))
    link_order.append(np.flatnonzero(in_rest[links[:, 0]]))
    return Arrangement(
        tuple(blocks),
        clusters=Vector.of(np.concatenate(cluster_order), cluster_sizes),
        sepsets=Vector.of(sepset_order, sepset_sizes),
        links=Vector.of(np.concatenate(link_order), sepset_sizes[links[:, 1]]),
    )


def _link_axes(clusters: Scopes, sepsets: Scopes, links: Ints) -> Scopes:
    """For each link, the axes of its cluster's table that its sepset takes."""
    wholes = clusters.take(links[:, 0])
    parts = sepsets.take(links[:, 1])
    axes = wholes.locate(parts) - np.repeat(wholes.offsets[:-1], parts.arities)
    return Scopes(axes, parts.arities)


def _like_clusters(shapes: Scopes, link_kinds: Scopes, sizes: Ints) -> list[Ints]:
    """The largest sets of clusters with one shape and like links, if they are worth a block."""
    degrees = link_kinds.arities
    simple = (degrees > 0) & (degrees <= _MAX_BLOCK_LINKS) & (shapes.arities <= _MAX_BLOCK_AXES)
    candidates = np.flatnonzero(simple & (sizes > 0))
    traits = np.stack([shapes.take(candidates).kinds(), link_kinds.take(candidates).kinds()], 1)
    kinds = Scopes.rows(traits).kinds()
    entries = np.bincount(kinds, sizes[candidates])
    least_entries = max(segments.DENSE_ENTRIES, _LEAST_BLOCK_SHARE * entries.sum())
    found = []
    for kind in np.argsort(-entries, kind="stable")[:_MAX_BLOCKS]:
        members = candidates[kinds == kind]
        if entries[kind] >= least_entries or len(members) == len(shapes):
            found.append(members)
    return found
