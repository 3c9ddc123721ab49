"""The linear operator of a region graph: `marginalize`, `select` and their transposes.

It moves between three flat vectors: the entries of all clusters, those of all sepsets, and those of
all links, each of which has a table over its sepset. All speed lives here. Large groups of like
clusters are dense blocks; the rest share one pair of index arrays. So the size of the compiled
program does not grow with the model.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from varinf._base.arrays import Array
from varinf.operator.domains import PLAIN, Domain, Monoid, gather
from varinf.operator.segments import STATIC, Segments

# Past this many terms a sum of plain products is faster as a matrix product.
_UNROLLED_TERMS = 16


class Block(NamedTuple):
    """`count` clusters of one shape, whose links take the same axes: one port for each link."""

    count: int  # type: ignore[assignment]
    shape: tuple[int, ...]
    ports: tuple[tuple[int, ...], ...]

    def broadcast(self, values: Array, port: tuple[int, ...]) -> Array:
        """A port's tables, with their axes placed to broadcast over the clusters'."""
        values = values.reshape(self.count, *(self.shape[axis] for axis in port))
        values = values.transpose(0, *(1 + port.index(axis) for axis in sorted(port)))
        return jnp.expand_dims(values, [1 + axis for axis in self._others(port)])

    def sum_to(self, domain: Domain, tables: Array, port: tuple[int, ...]) -> Array:
        """The clusters' tables summed over the axes that a port does not take."""
        tables = tables.transpose(0, *(1 + axis for axis in (*port, *self._others(port))))
        tables = tables.reshape(self.count, self.size(port), -1)
        return domain.sum(tables, Monoid.fold, lambda top: top[..., None]).ravel()

    def send(self, domain: Domain, tables: Array, incoming: list[Array], to: int) -> Array:
        """The sum, onto one port, of the tables times what comes in at all the other ports."""
        port = self.ports[to]
        others = [pair for i, pair in enumerate(zip(incoming, self.ports, strict=True)) if i != to]
        terms = self.size(self._others(port))
        if domain is PLAIN and len(others) == 1 and terms > _UNROLLED_TERMS:
            (values, axes), row = others[0], len(self.shape)
            values = values.reshape(self.count, *(self.shape[axis] for axis in axes))
            operands = (tables, [row, *range(row)], values, [row, *axes], [row, *port])
            return jnp.einsum(*operands, precision="highest").ravel()
        factors = [tables, *(self.broadcast(*pair) for pair in others)]
        if domain is PLAIN and len(others) == 1:
            return self._sum_of_products(factors, port)
        return self.sum_to(domain, reduce(domain.times, factors), port)

    def _sum_of_products(self, factors: list[Array], port: tuple[int, ...]) -> Array:
        """Term by term, which makes one kernel that reads the tables once and stores no product."""
        summed, terms = self._others(port), []
        for states in product(*(range(self.shape[axis]) for axis in summed)):
            parts = factors
            for axis, state in zip(summed, states, strict=True):
                parts = [
                    lax.index_in_dim(part, state % part.shape[1 + axis], 1 + axis) for part in parts
                ]
            terms.append(reduce(jnp.multiply, parts))
        return reduce(jnp.add, terms).transpose(0, *(1 + a for a in (*port, *summed))).ravel()

    def size(self, axes: tuple[int, ...]) -> int:
        """The entries of a table over these axes."""
        return math.prod(self.shape[axis] for axis in axes)

    def _others(self, port: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in port)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Operator:
    """Blocks come first in the cluster and link vectors, and the ragged rest last.

    Among the rest, cluster entry `entries[i]` agrees with link entry `slots[i]`. The link and
    sepset vectors are both read in rows of `width`, and link row i copies sepset row `rows[i]`.
    """

    blocks: tuple[Block, ...] = field(metadata=STATIC)
    width: int = field(metadata=STATIC)
    clusters: Segments
    sepsets: Segments
    links: Segments
    link_clusters: Array
    link_sepsets: Array
    rows: Array
    entries: Array
    slots: Array

    @property
    def regions(self) -> tuple[Segments, Segments]:
        """The clusters and the sepsets, in the order of `Beliefs`."""
        return self.clusters, self.sepsets

    def select(self, sepsets: Array) -> Array:
        """Each link's copy of its sepset's table."""
        return gather(self._in_rows(sepsets), self.rows).ravel()

    def collect(self, monoid: Monoid, sepsets: Array, links: Array) -> Array:
        """Each sepset's table combined with those of its links: the transpose of `select`."""
        return monoid.scatter(self._in_rows(sepsets), self.rows, self._in_rows(links)).ravel()

    def marginalize(self, clusters: Array) -> Array:
        """Each link's marginal of its cluster's table."""
        parts = [
            block.sum_to(PLAIN, tables, port)
            for block, tables in self._tables(clusters)
            for port in block.ports
        ]
        return jnp.concatenate([*parts, self._sum_rest(PLAIN, self._rest(clusters))])

    def absorb(self, domain: Domain, clusters: Array, links: Array) -> Array:
        """Each cluster's table times those of its links; in logs, the transpose of
        `marginalize`."""
        parts = [
            reduce(domain.times, map(block.broadcast, ports, block.ports), tables).ravel()
            for (block, tables), ports in zip(
                self._tables(clusters), self._ports(links), strict=True
            )
        ]
        return jnp.concatenate([*parts, self._absorb_rest(domain, clusters, links)])

    def send(self, domain: Domain, clusters: Array, links: Array) -> Array:
        """Each link's marginal of its cluster's table times those of the cluster's other links."""
        parts = [
            block.send(domain, tables, ports, to)
            for (block, tables), ports in zip(
                self._tables(clusters), self._ports(links), strict=True
            )
            for to in range(len(ports))
        ]
        # Dividing is safe: arc consistency has left a zero only where every message has one.
        sums = self._sum_rest(domain, self._absorb_rest(domain, clusters, links))
        return jnp.concatenate([*parts, domain.over(sums, links[self._dense_slots :])])

    def sums_sent(self, links: Array, sent: Array) -> Array:
        """The plain sums that `send` formed on its way from `links` to `sent`."""
        return jnp.where(jnp.arange(len(sent)) < self._dense_slots, sent, sent * links)

    def _in_rows(self, values: Array) -> Array:
        values = jnp.asarray(values)
        return values.reshape(-1, self.width) if self.width > 1 else values

    def _tables(self, clusters: Array) -> Iterator[tuple[Block, Array]]:
        start = 0
        for block in self.blocks:
            stop = start + block.count * math.prod(block.shape)
            yield block, jnp.reshape(clusters[start:stop], (block.count, *block.shape))
            start = stop

    def _ports(self, links: Array) -> Iterator[list[Array]]:
        start = 0
        for block in self.blocks:
            ports = []
            for port in block.ports:
                ports.append(links[start : (start := start + block.count * block.size(port))])
            yield ports

    @property
    def _dense_slots(self) -> int:
        return sum(block.count * block.size(port) for block in self.blocks for port in block.ports)

    def _rest(self, clusters: Array) -> Array:
        return jnp.asarray(clusters)[sum(b.count * math.prod(b.shape) for b in self.blocks) :]

    def _absorb_rest(self, domain: Domain, clusters: Array, links: Array) -> Array:
        rest, links = self._rest(clusters), jnp.asarray(links)[self._dense_slots :]
        if not len(links):
            return rest
        return domain.product.scatter(rest, self.entries, gather(links, self.slots))

    def _sum_rest(self, domain: Domain, rest: Array) -> Array:
        if not (count := self.links.size - self._dense_slots):
            return rest[:0]
        return domain.sum(
            gather(rest, self.entries),
            lambda monoid, values: monoid.segments(values, self.slots, count),
            lambda top: gather(top, self.slots),
        )
