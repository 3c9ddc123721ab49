"""Mean field: the exact functional, restricted to a tractable family of Q."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, Bools, Ints, is_traced, namespace, scatter_add
from varinf._base.errors import InputError
from varinf.elimination.support import feasible_box
from varinf.functionals.conditionals import Conditionals, Recursion, compile_recursion
from varinf.functionals.factored import FactoredEnergy
from varinf.functionals.functional import Beliefs, Functional, Term
from varinf.graphs.clusters import ClusterGraph
from varinf.graphs.scopes import Scopes, kept_entries
from varinf.graphs.structure import Structure
from varinf.models.model import Model
from varinf.models.results import Kind
from varinf.operator.domains import gather, log_or_zero
from varinf.operator.layout import Layout
from varinf.operator.operator import Operator
from varinf.operator.segments import Segments


def MeanField(
    model: Model, tree: ClusterGraph | None = None, *, support: Bools | None = None
) -> Functional:
    """F(Q) = E_Q[ln P̃] + H(Q) ≤ ln Z, for Q that factorises over a clique tree or forest.

    Its variables are the tree's rooted conditionals, so there are no consistency constraints and
    every step of every solver gives a lower bound. With the model's own clique tree the maximum is
    ln Z. An evaluation costs the tree's size times its depth.

    Args:
        model: the model, with its evidence.
        tree: the cliques of Q, which need not hold the factors. A variable in none is independent;
            so by default all are, which is naive mean field.
        support: the states that Q may use, as `mean_field_support` finds them. Only needed if the
            tables are traced and have zeros outside the cliques.
    """
    structure, values = model.structure, model.flat()
    family, xp = _family(structure, tree), namespace(values)
    if support is None:
        support = structure.allowed if is_traced(values) else mean_field_support(model, tree)
    # The zeros inside the cliques, and the support, leave each conditional its live entries.
    inner = np.repeat(family.inside, structure.scopes.sizes(structure.variables.cardinalities))
    masks = xp.concatenate([values[inner] > -np.inf, support])
    scopes = structure.scopes.take(family.inside) + Scopes.singles(
        np.arange(len(structure.variables))
    )
    zeros = Model.from_flat(
        structure.variables, scopes, xp.where(masks, 0.0, -np.inf).astype(values.dtype)
    )
    base = FactoredEnergy(zeros.observe(model.evidence), family.tree)

    layout = base.layout
    recursion, row_sizes, colours = _recursion(structure, tree, layout)
    rows, nothing = Segments.of(row_sizes), np.zeros(0, np.int32)
    row_of = np.repeat(np.arange(len(row_sizes)), row_sizes)
    reached = (
        scatter_add(row_of, (base.tables.clusters > -np.inf).astype(values.dtype), len(row_sizes))
        > 0
    )
    tables = xp.where(
        reached[row_of], base.tables.clusters, 0
    )  # A row that Q never reaches is free.
    logs = values[
        kept_entries(structure.scopes, structure.variables.cardinalities, structure.allowed)
    ]
    conditionals, empty = recursion.conditionals, np.zeros(0, values.dtype)
    return replace(
        base,
        tables=Beliefs(tables, empty),
        counts=Beliefs(np.ones(len(row_sizes), values.dtype), empty),
        operator=Operator((), 1, rows, Segments.of(nothing), Segments.of(nothing), *[nothing] * 5),
        extra=(Term(_energy, (conditionals, recursion.wanted, logs)),),
        own_entropy=Term(_entropy, (conditionals,)),
        conditionals=conditionals,
        colours=colours,
        kind=Kind.LOWER,
        name="MeanField",
    )


def _energy(beliefs: Beliefs, conditionals: Conditionals, entries: Array, logs: Array) -> Array:
    """E_Q[ln P̃] = Σ_f ⟨Q(scope of f), θ_f⟩."""
    marginals = gather(conditionals.marginals(beliefs.clusters), entries)
    return jnp.sum(marginals * jnp.where((marginals == 0) & (logs == -jnp.inf), 0, logs))


def _entropy(beliefs: Beliefs, conditionals: Conditionals) -> Array:
    """H(Q) = −Σ_c ⟨Q(clique c), ln q_c⟩."""
    cliques = gather(conditionals.marginals(beliefs.clusters), conditionals.own)
    return -jnp.sum(cliques * log_or_zero(beliefs.clusters))


def mean_field_support(model: Model, tree: ClusterGraph | None = None) -> Bools:
    """Over the states of all variables, those that Q may use without touching a zero of a factor
    that no clique holds. They are grown around an assignment found by search; none if Z = 0."""
    return feasible_box(model, ~_family(model.structure, tree).inside)


class _Family(NamedTuple):
    """Q's cliques, parents first and sepset variables first; and which factors they hold."""

    tree: ClusterGraph
    shared: tuple[int, ...]
    inside: Bools


@lru_cache(maxsize=2)
def _family(structure: Structure, tree: ClusterGraph | None) -> _Family:
    tree = ClusterGraph([], []) if tree is None else tree
    if not tree.is_forest:
        raise InputError("mean field needs a clique tree or forest, but the graph has a loop")
    given = list(tree.scopes(structure)[0].within(structure.free))
    parents = tree.parents()
    number = {clique: index for index, clique in enumerate(parents)}
    cliques, shared = [], []
    for clique, parent in parents.items():
        above = [v for v in given[clique] if parent is not None and v in given[parent]]
        cliques.append(tuple(dict.fromkeys([*above, *given[clique]])))
        shared.append(len(above))
    loose = np.setdiff1d(np.flatnonzero(structure.free), Scopes.of(cliques).members).tolist()
    cliques += zip(loose)
    edges = [
        (number[child], number[parent]) for child, parent in parents.items() if parent is not None
    ]
    holders: dict[int, list[frozenset[int]]] = {}
    for members in map(frozenset, cliques):
        for variable in members:
            holders.setdefault(variable, []).append(members)
    inside = [
        len(scope) < 2
        or any(c.issuperset(scope) for c in min(map(holders.__getitem__, scope), key=len))
        for scope in structure.free_scopes
    ]
    graph = ClusterGraph(map(structure.variables.spell, cliques), edges)
    return _Family(graph, (*shared, *[0] * len(loose)), np.array(inside, bool))


@lru_cache(maxsize=2)
def _recursion(
    structure: Structure, tree: ClusterGraph | None, layout: Layout
) -> tuple[Recursion, Ints, Ints]:
    """The recursion, and the size and the colour of each row of each conditional."""
    cliques, order, counts = layout.graph.clusters, layout.cluster_order, structure.cardinalities
    shared = _family(structure, tree).shared
    recursion = compile_recursion(
        cliques, shared, layout.cluster_starts, order, structure.free_scopes, counts
    )
    rows = Scopes.of(scope[:count] for scope, count in zip(cliques, shared, strict=True)).sizes(
        counts
    )
    sizes, colours = (
        np.repeat(x[order], rows[order]) for x in (cliques.sizes(counts) // rows, recursion.colours)
    )
    return recursion, sizes, colours.astype(np.int32)
