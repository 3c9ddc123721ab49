"""A functional's data: what is optimised, with nothing about how."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from varinf.arrays import Array, Ints, namespace
from varinf.errors import InputError
from varinf.functionals.domains import SUM, gather
from varinf.functionals.layout import Layout, Placement
from varinf.functionals.operator import Operator
from varinf.functionals.precision import precise
from varinf.functionals.segments import STATIC
from varinf.graphs.scopes import Scopes, kept_entries
from varinf.model import Model
from varinf.results import Kind, Marginals, Tables


class Beliefs(NamedTuple):
    """The tables of all clusters, and of all sepsets, each laid end to end in one vector."""

    clusters: Array
    sepsets: Array


class Multipliers(NamedTuple):
    """λ_as for each entry of each link, then one multiplier for each region's normalisation."""

    links: Array
    clusters: Array = 0.0
    sepsets: Array = 0.0


class Point(NamedTuple):
    """The arguments of the Lagrangian."""

    beliefs: Beliefs
    multipliers: Multipliers


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Functional:
    """Log tables θ and counting numbers c on the regions of a graph. A pytree.

    Attributes:
        tables: θ, laid out like `Beliefs`. It is -inf at every entry that arc consistency rules
            out; such entries have belief zero and are not variables of the problem.
        counts: c, one for each cluster and sepset, in the operator's order.
        constant: the log of the factors that have no free variable; -inf if Z = 0 was proved.
        weighted: False if every c_a is 1 and every c_s is 1 − degree, which spares the powers.
        kind: what the value at the optimum says about ln Z.
    """

    tables: Beliefs
    counts: Beliefs
    constant: Array
    operator: Operator
    weighted: bool = field(metadata=STATIC)
    kind: Kind = field(metadata=STATIC)
    name: str = field(metadata=STATIC)
    layout: Layout = field(metadata=STATIC)

    @property
    def live(self) -> Beliefs:
        """Which entries may have a positive belief."""
        return Beliefs(*(table > -np.inf for table in self.tables))

    def bare(self) -> "Functional":
        """Without the labels, so that all models of one shape share a compiled program."""
        return replace(self, kind=Kind.ESTIMATE, name="", layout=None)  # type: ignore[arg-type]

    def marginals(self, beliefs: Beliefs) -> Marginals:
        """Each variable's distribution under these beliefs."""
        return Marginals(self.layout.structure, self.layout.marginals(*beliefs))

    def unpack(self, beliefs: Beliefs) -> tuple[Tables, Tables]:
        """Flat beliefs, or a gradient, as a table for each cluster and one for each sepset."""
        return self.layout.cluster_tables(beliefs.clusters), self.layout.sepset_tables(
            beliefs.sepsets
        )

    def link_tables(self, links: Array) -> Tables:
        """Multipliers or messages as a table for each row (cluster, sepset) of `self.links`."""
        return self.layout.link_tables(links)

    @property
    def links(self) -> Ints:
        """The pairs (cluster, sepset) that must agree."""
        return self.layout.graph.links

    def pack(self, clusters: Sequence[Array], sepsets: Sequence[Array]) -> Beliefs:
        """Flat beliefs from a table for each cluster and sepset."""
        layout = self.layout
        return Beliefs(
            self._pack(clusters, layout.graph.clusters, layout.cluster_order),
            self._pack(sepsets, layout.graph.sepsets, layout.sepset_order),
        )

    def _pack(self, tables: Sequence[Array], scopes: Scopes, order: Ints) -> Array:
        structure, tables = self.layout.structure, list(tables)
        counts, xp = structure.variables.cardinalities, namespace(*tables)
        shapes = [tuple(counts[list(scope)].tolist()) for scope in scopes]
        if (given := [np.shape(table) for table in tables]) != shapes:
            raise InputError(f"expected tables of shapes {shapes[:20]}, not {given[:20]}")
        flat = xp.concatenate([xp.ravel(tables[index]) for index in order] or [np.zeros(0)])
        return flat[kept_entries(scopes.take(order), counts, structure.allowed)]

    def __repr__(self) -> str:
        operator = self.operator
        return f"{self.name}({operator.clusters.count} clusters, {operator.sepsets.count} sepsets)"


def build(
    model: Model, layout: Layout, counts: Beliefs | None, kind: Kind, name: str
) -> Functional:
    """The functional of a model on a layout. Without `counts`, c_a = 1 and c_s = 1 − degree."""
    weighted, graph = counts is not None, layout.graph
    clusters, sepsets = counts or (np.ones(len(graph.clusters)), 1 - graph.degrees())
    counts = Beliefs(clusters[layout.cluster_order], sepsets[layout.sepset_order])
    tables, constant, counts = _place(layout.operator, layout.factors, model.flat(), counts)
    return Functional(tables, counts, constant, layout.operator, weighted, kind, name, layout)


@precise
@jax.jit
def _place(
    operator: Operator, factors: Placement, values: Array, counts: Beliefs
) -> tuple[Beliefs, Array, Beliefs]:
    split = operator.clusters.size
    flat = jnp.zeros(split + operator.sepsets.size + 1, values.dtype)
    if len(values):
        flat = SUM.scatter(flat, factors.targets, gather(values, factors.sources))
    tables = Beliefs(flat[:split], flat[split:-1])
    live = _arc_consistent(operator, Beliefs(*(table > -jnp.inf for table in tables)))
    possible = jnp.asarray(True)
    for segments, mask in zip(operator.regions, live, strict=True):
        possible &= (segments.sum(mask.astype(jnp.float32)) > 0).all()
    # If Z = 0 the constant says so, and the tables are left harmless.
    tables = jax.tree.map(
        lambda t, m: jnp.where(possible, jnp.where(m, t, -jnp.inf), 0), tables, live
    )
    return tables, jnp.where(possible, flat[-1], -jnp.inf), counts


def _arc_consistent(operator: Operator, live: Beliefs) -> Beliefs:
    """Rule out sepset entries that some cluster cannot support, and the entries that need them."""

    def prune(state: tuple[Beliefs, Array]) -> tuple[Beliefs, Array]:
        live, _ = state
        lost = operator.marginalize(live.clusters.astype(jnp.float32)) == 0
        dead = operator.collect(SUM, (~live.sepsets).astype(jnp.float32), lost.astype(jnp.float32))
        clusters = live.clusters & (operator.spread(operator.select(dead)) == 0)
        return Beliefs(clusters, dead == 0), (clusters != live.clusters).any()

    has_zero = ~(live.clusters.all() & live.sepsets.all())
    return lax.while_loop(lambda state: state[1], prune, (live, has_zero))[0]
