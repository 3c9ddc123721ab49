"""The linear operator of a region graph: `marginalize`, `select` and their transposes.

It moves between three flat vectors: the entries of all clusters, those of all sepsets, and those of
all links, each of which has a table over its sepset. docs/code.md has a picture of them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import jax
import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array
from varinf._base.pytree import STATIC
from varinf.operator.blocks import BlockMap
from varinf.operator.domains import SUM, Domain, Monoid, gather
from varinf.operator.groups import ClusterGroup, GroupMap
from varinf.operator.ragged import RaggedMap
from varinf.operator.segments import Segments


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Operator:
    """Structure without numbers. In the cluster and link vectors, the blocks come first.

    Attributes:
        blocks: the model's groups, and then large sets of like clusters.
        rest: all other clusters.
        sepsets: the tables of the sepset vector.
        links: the tables of the link vector.
        link_clusters: each link's cluster.
        link_sepsets: each link's sepset.
        width: the link and sepset vectors are both read in rows of this many entries.
        sepset_rows: for each row of the link vector, the row of the sepset vector that it copies.
        product_bits: about how many bits below 1 the product of a sepset's messages lies, at most,
            when they are uniform. It is rounded up to a power of two, or is 0 if it is small.
    """

    blocks: tuple[BlockMap, ...] = field(metadata=STATIC)
    rest: RaggedMap
    sepsets: Segments
    links: Segments
    link_clusters: Array
    link_sepsets: Array
    width: int = field(metadata=STATIC)
    sepset_rows: Array
    product_bits: int = field(default=0, metadata=STATIC)

    @classmethod
    def unlinked(cls, tables: Segments) -> "Operator":
        """For distributions that need not agree on anything."""
        none = np.zeros(0, np.int32)
        return cls(
            blocks=(),
            rest=RaggedMap(tables, 0, none, none),
            sepsets=Segments.of(none),
            links=Segments.of(none),
            link_clusters=none,
            link_sepsets=none,
            width=1,
            sepset_rows=none,
        )

    @property
    def maps(self) -> tuple[BlockMap | RaggedMap, ...]:
        """One for each group of clusters."""
        return *self.blocks, self.rest

    @property
    def group_maps(self) -> list[GroupMap]:
        """The blocks that are the model's groups."""
        return [block for block in self.blocks if isinstance(block, GroupMap)]

    @property
    def without_groups(self) -> "Operator":
        """For the cluster and link vectors without the groups' part, with which both begin."""
        groups = len(self.group_maps)
        return replace(self, blocks=self.blocks[groups:]) if groups else self

    @property
    def clusters(self) -> Segments:
        """The tables of the cluster vector."""
        runs = tuple(block.tables.runs[0] for block in self.blocks)
        rest = self.rest.tables
        return Segments(runs + rest.runs, rest.ragged, rest.ids)

    @property
    def regions(self) -> tuple[Segments, Segments]:
        """The clusters and the sepsets, in the order of `Beliefs`."""
        return self.clusters, self.sepsets

    def select(self, sepsets: Array) -> Array:
        """Each link's copy of its sepset's table."""
        return gather(self._in_rows(sepsets), self.sepset_rows).ravel()

    def collect(self, monoid: Monoid, sepsets: Array, links: Array) -> Array:
        """Each sepset's table combined with those of its links: the transpose of `select`."""
        rows = monoid.scatter(self._in_rows(sepsets), self.sepset_rows, self._in_rows(links))
        return rows.ravel()

    def marginalize(self, clusters: Array) -> Array:
        """Each link's marginal of its cluster's table."""
        parts = zip(self.maps, self.tables_by_group(clusters), strict=True)
        return _joined(own.marginalize(tables) for own, tables in parts)

    def absorb(self, domain: Domain, clusters: Array, links: Array) -> Array:
        """Each cluster's table times its links'. In logs, the transpose of `marginalize`."""
        parts = zip(
            self.maps, self.tables_by_group(clusters), self.links_by_group(links), strict=True
        )
        return jnp.concatenate([own.absorb(domain, *given) for own, *given in parts])

    def send(self, domain: Domain, groups: Sequence[ClusterGroup], links: Array) -> Array:
        """Each link's marginal of its cluster's table times those of the cluster's other links."""
        parts = zip(groups, self.links_by_group(links), strict=True)
        return _joined(group.send(domain, incoming) for group, incoming in parts)

    def sums_sent(self, links: Array, sent: Array) -> Array:
        """The plain sums that `send` formed on its way from `links` to `sent`.

        The ragged group sums over all its links' messages, and then divides one out.
        """
        in_blocks = jnp.arange(len(sent)) < len(sent) - self.rest.link_size
        return jnp.where(in_blocks, sent, sent * links)

    def sum_over_links(self, values: Array) -> Array:
        """For each sepset, the sum of one value for each of its links."""
        return SUM.segments(values, self.link_sepsets, self.sepsets.count)

    def dense_groups(self, clusters: Array) -> tuple[ClusterGroup, ...]:
        """The groups whose log tables are this cluster vector."""
        parts = zip(self.maps, self.tables_by_group(clusters), strict=True)
        return tuple(own.group(tables) for own, tables in parts)

    def tables_by_group(self, clusters: Array) -> list[Array]:
        """Each group's part of the cluster vector."""
        return _cut(clusters, [own.tables.size for own in self.maps])

    def values_by_group(self, values: Array) -> list[Array]:
        """Each group's part of a vector with one value for each cluster."""
        return _cut(values, [own.count for own in self.maps])

    def links_by_group(self, links: Array) -> list[list[Array]]:
        """Each group's part of the link vector, as its `send` takes it."""
        parts = _cut(links, [own.link_size for own in self.maps])
        return [own.split(part) for own, part in zip(self.maps, parts, strict=True)]

    def _in_rows(self, values: Array) -> Array:
        values = jnp.asarray(values)
        return values.reshape(-1, self.width) if self.width > 1 else values


def _cut(vector: Array, sizes: list[int]) -> list[Array]:
    return [vector[start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]


def _joined(groups: Iterable[Array]) -> Array:
    """The link vector, from each group's array or list of arrays."""
    arrays = (parts if isinstance(parts, list | tuple) else [parts] for parts in groups)
    return jnp.concatenate([jnp.ravel(part) for parts in arrays for part in parts])
