"""Beliefs on a forest that are consistent by construction, as products of conditionals.

b_a = q_a(x_a | x_s) × b_s,    where s is the sepset towards the root;    b_s = marg_s(its parent)
"""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from varinf._base.arrays import Array, Bools
from varinf._base.errors import InputError
from varinf.functionals.equations import value
from varinf.functionals.functional import Functional
from varinf.functionals.point import Beliefs, Multipliers, Point
from varinf.operator.domains import LOG, PLAIN, SUM
from varinf.operator.operator import Operator
from varinf.solvers.base import Solver
from varinf.solvers.direct import coordinates
from varinf.solvers.direct.coordinates import joined, split
from varinf.solvers.direct.unconstrained import Unconstrained


class _Rooting(NamedTuple):
    """Which links join a cluster to its parent sepset, and the most clusters above a leaf."""

    upward: Bools
    depth: int


@dataclass(frozen=True)
class ConditionalAscent(Unconstrained):
    """Climb F over the rooted conditionals of a clique tree, so that no constraint is left.

    Every iterate is a distribution, so on a clique tree every ln Z on the way is a lower bound. An
    evaluation takes one pass over the tables for each level of the tree.

    Args:
        optimizer: any optax optimiser, or a `NamedOptimizer`; by default L-BFGS.
        adapt: as for `Gradient`.
    """

    upward: Array = field(default=None, init=False, repr=False, compare=False)
    depth: int = field(default=0, init=False, repr=False, compare=False)

    leaves: ClassVar = ("optimizer", "upward")
    name: ClassVar[str] = "conditional-ascent"

    def prepare(self, functional: Functional) -> Solver:
        if not (functional.holds_joints and functional.layout.graph.is_forest):
            raise InputError("ConditionalAscent needs regions that form a forest: a clique tree")
        return self.replace(**_rooted(functional.layout.operator)._asdict())

    def loss(self, functional: Functional, parameters: Array) -> Array:
        """−F."""
        return -value(functional, self._beliefs(functional, parameters))

    def encode(self, functional: Functional, start: Point) -> Array:
        return jnp.sqrt(joined(start.beliefs))

    def decode(self, functional: Functional, parameters: Array) -> Point:
        beliefs = self._beliefs(functional, parameters)
        return Point(beliefs, Multipliers(self._multipliers(functional, beliefs)))

    def _beliefs(self, functional: Functional, parameters: Array) -> Beliefs:
        operator = functional.operator
        upward = operator.links.expand(self.upward)
        roots = split(functional, parameters)
        own = Beliefs(*map(coordinates.from_roots, operator.regions, functional.live, roots))
        own_marginals = operator.marginalize(own.clusters)
        linked = coordinates.degrees(operator, parameters).sepsets > 0

        def sepsets_of(clusters: Array) -> Array:
            from_parents = jnp.where(upward, 0, operator.marginalize(clusters))
            return operator.collect(SUM, jnp.where(linked, 0, own.sepsets), from_parents)

        def from_parent(links: Array) -> Array:
            """At each cluster entry, that of the link to its parent; 0 in a root."""
            return operator.absorb(LOG, jnp.zeros_like(own.clusters), jnp.where(upward, links, 0))

        is_root = from_parent(jnp.ones_like(own_marginals)) == 0

        def one_level(_: Array, clusters: Array) -> Array:
            ratios = PLAIN.over(operator.select(sepsets_of(clusters)), own_marginals)
            return own.clusters * jnp.where(is_root, 1, from_parent(ratios))

        clusters = lax.fori_loop(0, self.depth - 1, one_level, own.clusters)
        return Beliefs(clusters, sepsets_of(clusters))

    def _multipliers(self, functional: Functional, beliefs: Beliefs) -> Array:
        """From the leaves inward, each region's slope is cancelled on the link to its parent."""
        operator = functional.operator
        upward = operator.links.expand(self.upward)
        slopes = functional.on_live(jax.grad(value, 1)(functional, beliefs))
        marginals = operator.marginalize(beliefs.clusters)

        def one_level(_: Array, links: Array) -> Array:
            left = operator.absorb(LOG, slopes.clusters, jnp.where(upward, 0, -links))
            means = PLAIN.over(operator.marginalize(beliefs.clusters * left), marginals)
            totals = operator.collect(SUM, slopes.sepsets, jnp.where(upward, means, 0))
            return jnp.where(upward, means, -operator.select(totals))

        return lax.fori_loop(0, self.depth, one_level, jnp.zeros_like(marginals))


def _rooted(operator: Operator) -> _Rooting:
    """Root each tree of the forest at its first cluster."""
    from scipy.sparse import coo_array, csgraph

    clusters = operator.clusters.count
    if not operator.links.count:
        return _Rooting(np.zeros(0, bool), 1)
    size = clusters + operator.sepsets.count
    ends = (operator.link_clusters, clusters + operator.link_sepsets)
    graph = coo_array((np.ones(operator.links.count), ends), shape=(size, size)).tocsr()
    _, trees = csgraph.connected_components(graph, directed=False)
    _, roots = np.unique(trees, return_index=True)
    distances = csgraph.dijkstra(graph, directed=False, indices=roots, min_only=True)
    return _Rooting(distances[ends[1]] < distances[ends[0]], int(distances.max()) // 2 + 1)
