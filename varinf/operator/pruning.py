"""Arc consistency: the entries that zeros rule out, found before any solver starts."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from jax import lax

from varinf._base.arrays import Array, Ints, namespace, ranges, run_sum
from varinf.graphs.scopes import project
from varinf.operator.domains import LOG, SUM, Monoid
from varinf.operator.layout import Layout
from varinf.operator.operator import Operator


@dataclass(frozen=True, eq=False)
class Incidence:
    """The operator's linear maps as index arrays, which NumPy applies with nothing to compile.

    Cluster entry `entries[i]` adds to link entry `slots[i]`, and link entry j copies sepset entry
    `copies[j]`. `sizes` are those of the clusters and then the sepsets.
    """

    entries: Ints
    slots: Ints
    copies: Ints
    sizes: Ints

    def marginalize(self, clusters: Array) -> Array:
        return np.bincount(self.slots, clusters[self.entries], len(self.copies))

    def select(self, sepsets: Array) -> Array:
        return sepsets[self.copies]

    def collect(self, _: Monoid, sepsets: Array, links: Array) -> Array:
        return sepsets + np.bincount(self.copies, links, len(sepsets))

    def absorb(self, _: object, clusters: Array, links: Array) -> Array:
        return clusters + np.bincount(self.entries, links[self.slots], len(clusters))


@lru_cache(maxsize=2)
def incidence(layout: Layout) -> Incidence:
    """That of a layout's operator."""
    graph, counts, width = layout.graph, layout.structure.cardinalities, layout.operator.width
    clusters, sepsets = graph.links.T
    outer, inner = graph.clusters.sizes(counts), graph.sepsets.sizes(counts)
    entries = ranges(layout.cluster_starts[clusters], outer[clusters])
    wholes, parts = graph.clusters.take(clusters), graph.sepsets.take(sepsets)
    slots = project(wholes, parts, counts, layout.link_starts)
    copies = (width * layout.operator.rows[:, None] + np.arange(width)).ravel()
    sizes = np.append(outer[layout.cluster_order], inner[layout.sepset_order])
    return Incidence(entries.astype(np.int32), slots.astype(np.int32), copies, sizes)


def live_entries(maps: Operator | Incidence, clusters: Array, sepsets: Array) -> tuple[Any, ...]:
    """Rule out sepset entries that some cluster cannot support, and the entries that need them.

    Takes and gives a mask over each kind of region; and gives whether every region keeps an entry.
    """

    def prune(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        clusters, sepsets, _ = state
        lost = maps.marginalize(clusters.astype("float32")) == 0
        dead = maps.collect(SUM, (~sepsets).astype("float32"), lost.astype("float32"))
        kept = maps.absorb(LOG, (~clusters).astype("float32"), maps.select(dead)) == 0
        return kept, dead == 0, (kept != clusters).any()

    state = (clusters, sepsets, ~(clusters.all() & sepsets.all()))
    if isinstance(maps, Operator):
        *live, _ = lax.while_loop(lambda state: state[2], prune, state)
        counts = [part.sum(m.astype("float32")) for part, m in zip(maps.regions, live, strict=True)]
    else:
        while state[2]:
            state = prune(state)
        *live, _ = state
        counts = [run_sum(np.concatenate(live, dtype=int), maps.sizes)]
    return *live, (namespace(*counts).concatenate(counts) > 0).all()
