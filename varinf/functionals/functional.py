"""A functional's data: what is optimised, with nothing about how."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, Ints, is_jax, namespace, scatter_add
from varinf._base.errors import InputError
from varinf._base.precision import any_traced, precise
from varinf.functionals.conditionals import Conditionals
from varinf.graphs.scopes import Scopes, kept_entries
from varinf.models.model import Model
from varinf.models.results import Kind, Marginals, Tables
from varinf.operator.domains import SUM, gather
from varinf.operator.layout import Layout, Placement
from varinf.operator.operator import Operator
from varinf.operator.pruning import Incidence, incidence, live_entries
from varinf.operator.segments import STATIC

LEAST_TOTAL = 1e-6
"""Below this, c_s + Σ c_a counts as not positive."""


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
@dataclass(frozen=True, eq=False)
class Term:
    """weight × function(beliefs, *arguments). The arguments are leaves, so they may be traced."""

    function: Callable[..., Array] = field(metadata=STATIC)
    arguments: tuple[Any, ...]
    weight: Array = 1.0

    def __call__(self, beliefs: Beliefs) -> Array:
        return self.weight * self.function(beliefs, *self.arguments)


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
        extra: terms added to the energy.
        own_entropy: a term that takes the place of Σ c H.
        flat_sepsets: whether some c_s + Σ c_a is not positive, so that b_s has no closed form.
        conditionals: if given, the beliefs are the rows of a tree's conditionals, not marginals.
        colours: classes of sepsets, or of those rows, that can be updated together.
        incidence: `marginalize` as index pairs, for a solver that forms the Jacobian.
    """

    tables: Beliefs
    counts: Beliefs
    constant: Array
    operator: Operator
    weighted: bool = field(metadata=STATIC)
    kind: Kind = field(metadata=STATIC)
    name: str = field(metadata=STATIC)
    layout: Layout = field(metadata=STATIC)
    extra: tuple[Term, ...] = ()
    own_entropy: Term | None = None
    flat_sepsets: bool = field(default=False, metadata=STATIC)
    conditionals: Conditionals | None = None
    colours: Array | None = None
    incidence: Any = None

    @property
    def terms(self) -> bool:
        """Whether F holds anything but tables and counting numbers."""
        return bool(self.extra or self.own_entropy)

    @property
    def closed(self) -> bool:
        """Whether the messages alone determine the beliefs."""
        return not (self.terms or self.flat_sepsets)

    def plus(self, function: Callable[..., Array], *arguments: Any) -> "Functional":
        """This functional plus `function(beliefs, *arguments)`, a JAX function of the `Beliefs`."""
        return replace(self, extra=(*self.extra, Term(function, arguments)), kind=Kind.ESTIMATE)

    def with_entropy(self, function: Callable[..., Array], *arguments: Any) -> "Functional":
        """This functional with `function(beliefs, *arguments)` as its entropy."""
        return replace(self, own_entropy=Term(function, arguments), kind=Kind.ESTIMATE)

    @property
    def counting_numbers(self) -> Beliefs:
        """c_a for each cluster and c_s for each sepset, in the graph's order."""
        orders = (self.layout.cluster_order, self.layout.sepset_order)
        return Beliefs(
            *(c[np.argsort(order)] for c, order in zip(self._own_counts, orders, strict=True))
        )

    @property
    def _own_counts(self) -> Beliefs:
        if self.conditionals is not None:
            raise InputError("mean field has its exact entropy, and no counting numbers")
        return self.counts

    def with_counts(self, clusters: Array, sepsets: Array) -> "Functional":
        """This functional with other counting numbers, in the graph's order. An estimate."""
        layout, xp, counts = self.layout, namespace(clusters, sepsets), []
        orders = (layout.cluster_order, layout.sepset_order)
        for given, old, order in zip((clusters, sepsets), self._own_counts, orders, strict=True):
            if np.shape(given) not in ((), old.shape):
                raise InputError(
                    f"expected one counting number or {len(old)}, not {np.shape(given)}"
                )
            counts.append(xp.broadcast_to(xp.asarray(given) * 1.0, old.shape)[order])
        flat = False
        if not any_traced(counts):
            outer, inner = map(np.asarray, counts)
            if not ((outer > 0).all() and np.isfinite(outer).all() and np.isfinite(inner).all()):
                raise InputError("counting numbers must be finite, and a cluster's positive")
            links = layout.operator
            totals = inner + np.bincount(links.link_sepsets, outer[links.link_clusters], len(inner))
            flat = bool((totals < LEAST_TOTAL).any())
        return replace(
            self, counts=Beliefs(*counts), weighted=True, flat_sepsets=flat, kind=Kind.ESTIMATE
        )

    def tempered(self, strength: Array) -> "Functional":
        """With the clusters' tables and the extra terms times `strength`. Zeros stay zeros."""
        tables, xp = self.tables.clusters, namespace(self.tables.clusters, strength)
        tables = xp.where(dead := tables == -np.inf, -np.inf, strength * xp.where(dead, 0, tables))
        extra = tuple(replace(term, weight=strength * term.weight) for term in self.extra)
        return replace(
            self, tables=self.tables._replace(clusters=tables), extra=extra, kind=Kind.ESTIMATE
        )

    @property
    def live(self) -> Beliefs:
        """Which entries may have a positive belief."""
        return Beliefs(*(table > -np.inf for table in self.tables))

    def bare(self) -> "Functional":
        """Without the labels, so that all models of one shape share a compiled program."""
        return replace(self, kind=Kind.ESTIMATE, name="", layout=None)  # type: ignore[arg-type]

    def marginals(self, beliefs: Beliefs) -> Marginals:
        """Each variable's distribution under these beliefs."""
        return Marginals(self.layout.structure, self.layout.marginals(*joints(self, beliefs)))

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


def joints(functional: Functional, beliefs: Beliefs) -> Beliefs:
    """The distribution on each region of the layout: the beliefs, unless those are conditionals."""
    if functional.conditionals is None:
        return beliefs
    return _joints(functional.conditionals, functional.layout.operator, beliefs.clusters)  # type: ignore[no-any-return]


@precise
@jax.jit
def _joints(conditionals: Conditionals, tree: Operator, q: Array) -> Beliefs:
    cliques = gather(conditionals.marginals(q), conditionals.own)
    both_ends = tree.collect(SUM, jnp.zeros(tree.sepsets.size, q.dtype), tree.marginalize(cliques))
    return Beliefs(cliques, both_ends / 2)


def build(model: Model, layout: Layout, name: str) -> Functional:
    """The functional of a model on a layout, with c_a = 1 and c_s = 1 − degree."""
    graph = layout.graph
    counts = Beliefs(np.ones(len(graph.clusters)), 1 - graph.degrees()[layout.sepset_order])
    values, operator = model.flat(), layout.operator
    if is_jax(values):
        tables, constant, counts = _on_device(operator, layout.factors, values, counts)
    else:
        zeros = values.min(initial=0) == -np.inf
        tables, constant = _place(
            operator, layout.factors, values, incidence(layout) if zeros else None
        )
    kind = Kind.EXACT if graph.is_forest else Kind.ESTIMATE
    return Functional(tables, counts, constant, layout.operator, False, kind, name, layout)


def _place(
    operator: Operator, factors: Placement, values: Array, maps: Operator | Incidence | None
) -> tuple[Beliefs, Array]:
    """θ on the regions, pruned through `maps` if it may have zeros; and the constant."""
    split, xp = operator.clusters.size, namespace(values)
    flat = scatter_add(factors.targets, values[factors.sources], split + operator.sepsets.size + 1)
    tables = Beliefs(flat[:split], flat[split:-1])
    if maps is None:
        return tables, flat[-1]
    *live, possible = live_entries(maps, *(table > -np.inf for table in tables))
    # If Z = 0 the constant says so, and the tables are left harmless.
    pruned = (
        xp.where(possible, xp.where(m, t, -np.inf), 0) for t, m in zip(tables, live, strict=True)
    )
    return Beliefs(*pruned), xp.where(possible, flat[-1], -np.inf)[()]


@precise
@jax.jit
def _on_device(
    operator: Operator, factors: Placement, values: Array, counts: Beliefs
) -> tuple[Beliefs, Array, Beliefs]:
    return *_place(operator, factors, values, operator), counts
