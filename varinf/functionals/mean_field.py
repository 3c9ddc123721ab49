"""Mean field: the exact functional, restricted to a tractable family of Q."""

from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, Bools, Ints, is_traced, namespace, scatter_add
from varinf._base.errors import InputError
from varinf._base.precision import precise
from varinf._base.programs import Program
from varinf.elimination.support import feasible_box
from varinf.functionals.conditionals import Conditionals, Recursion, compile_recursion
from varinf.functionals.factored import LAYOUTS_KEPT, FactoredEnergy
from varinf.functionals.functional import Functional, Premises
from varinf.functionals.point import Beliefs
from varinf.functionals.regional import expectation
from varinf.graphs.clusters import ClusterGraph
from varinf.graphs.scopes import Scopes, kept_entries
from varinf.graphs.structure import Structure
from varinf.models.model import Model
from varinf.models.results import Kind
from varinf.operator.domains import SUM, gather, log_or_zero, scaled
from varinf.operator.layout import Layout
from varinf.operator.operator import Operator
from varinf.operator.segments import Segments


class MeanField(Functional):
    """The exact functional of a distribution Q that factorises over a clique tree or forest.

        F(Q) = E_Q[ln P̃] + H(Q) ≤ ln Z

    Its variables are the tree's rooted conditionals, so there are no consistency constraints. An
    evaluation costs the tree's size times its depth.

    Args:
        model: the model, with its evidence.
        tree: the cliques of Q, which need not hold the factors. A variable in none is independent;
            so by default all are, which is naive mean field.
        support: the states that Q may use, as `mean_field_support` finds them. Only needed if the
            tables are traced and have zeros outside the cliques.

    Returns:
        A functional. Every step of every solver gives a lower bound. With the model's own clique
        tree, the maximum is ln Z.

    Example:
        >>> import varinf as vi
        >>> run = vi.solve(MeanField(vi.examples.misconception()))
        >>> print(run.kind, run.log_z < vi.exact(vi.examples.misconception()).log_z)
        lower True

    Source:
        Koller and Friedman (2009), section 11.5.
    """

    live_conditionals: Array
    """Which entries of the conditionals are variables."""
    conditionals: Conditionals
    """The recursion from the conditionals to Q's marginals."""
    independent_rows: Array
    """A colour for each row of the conditionals. F is concave in all the rows of one colour."""
    log_factors: Array
    """The model's tables, at the entries that the evidence allows."""
    factor_marginals: Array
    """For each of those entries, its place among Q's marginals."""

    def __init__(
        self, model: Model, tree: ClusterGraph | None = None, *, support: Bools | None = None
    ) -> None:
        structure = model.structure
        values = model.flat()
        if support is None:
            support = structure.allowed if is_traced(values) else mean_field_support(model, tree)
        cliques = _zeros_on_cliques(model, tree, support)
        rows = _conditional_rows(structure, tree, cliques.layout)
        allowed = kept_entries(
            structure.scopes, structure.variables.cardinalities, structure.allowed
        )

        self.layout = cliques.layout
        self.operator = Operator.unlinked(Segments.of(rows.sizes))
        self.counts = Beliefs(np.ones(len(rows.sizes), values.dtype), np.zeros(0, values.dtype))
        self.constant = cliques.constant
        self.live_conditionals = _live_conditionals(cliques.live.clusters, rows.sizes)
        self.conditionals = rows.recursion.conditionals
        self.independent_rows = rows.colours
        self.log_factors = model.undefined_at_zeros(values[allowed])
        self.factor_marginals = rows.recursion.wanted
        if not self.redefines(MeanField):
            self.premises = Premises(exact_value=True)
            self.kind = Kind.LOWER

    def energy(self, beliefs: Beliefs) -> Array:
        """E_Q[ln P̃] = Σ_f ⟨Q(scope of f), θ_f⟩."""
        marginals = self.conditionals.marginals(self.on_live(beliefs).clusters)
        expected = expectation(gather(marginals, self.factor_marginals), self.log_factors)
        on_a_zero = (~self.live_conditionals & (beliefs.clusters != 0)).any()
        return self.constant + expected + jnp.where(on_a_zero, -jnp.inf, 0)

    def entropy(self, beliefs: Beliefs) -> Array:
        """H(Q) = −Σ_c ⟨Q(clique c), ln q_c⟩."""
        q = self.on_live(beliefs).clusters
        cliques = gather(self.conditionals.marginals(q), self.conditionals.own)
        return -jnp.sum(cliques * log_or_zero(q))

    @property
    def live(self) -> Beliefs:
        return Beliefs(self.live_conditionals, np.zeros(0, bool))

    @property
    def holds_joints(self) -> bool:
        return False

    def masses(self, beliefs: Beliefs) -> Array:
        return gather(self.conditionals.marginals(beliefs.clusters), self.conditionals.above)

    def joints(self, beliefs: Beliefs) -> Beliefs:
        return _joints(self.conditionals, self.layout.operator, beliefs.clusters)

    def tempered(self, strength: Array) -> "MeanField":
        """With all the tables times `strength`. Zeros stay zeros."""
        return self.replace(log_factors=precise(scaled)(self.log_factors, strength)).as_estimate()

    def bare(self) -> Functional:
        if self.redefines(MeanField):
            return self
        return self.replace(layout=None, kind=Kind.ESTIMATE)


@precise
@Program
def _joints(conditionals: Conditionals, tree: Operator, q: Array) -> Beliefs:
    cliques = gather(conditionals.marginals(q), conditionals.own)
    both_ends = tree.collect(SUM, jnp.zeros(tree.sepsets.size, q.dtype), tree.marginalize(cliques))
    return Beliefs(cliques, both_ends / 2)


def mean_field_support(model: Model, tree: ClusterGraph | None = None) -> Bools:
    """The states that Q may use without touching a zero of a factor that no clique holds.

    The mask runs over the states of all variables. It is grown around an assignment found by
    search, and is empty if Z = 0.
    """
    return feasible_box(model, ~_family(model.structure, tree).holds_factor)


def _zeros_on_cliques(model: Model, tree: ClusterGraph | None, support: Bools) -> FactoredEnergy:
    """Q's cliques with just the zeros that they hold, and those of the support, propagated."""
    structure = model.structure
    variables = structure.variables
    family = _family(structure, tree)
    values = model.flat()
    xp = namespace(values)
    held = np.repeat(family.holds_factor, structure.scopes.sizes(variables.cardinalities))
    possible = xp.concatenate([values[held] > -np.inf, support])
    scopes = structure.scopes.take(family.holds_factor) + Scopes.singles(np.arange(len(variables)))
    logs = xp.where(possible, 0.0, -np.inf).astype(values.dtype)
    zeros = Model.from_flat(variables, scopes, logs)
    return FactoredEnergy(zeros.observe(model.evidence), family.tree)


def _live_conditionals(live_cliques: Array, row_sizes: Ints) -> Array:
    """A row that Q never reaches is left free, so that it is a distribution all the same."""
    rows = np.repeat(np.arange(len(row_sizes)), row_sizes)
    reached = scatter_add(rows, live_cliques.astype(np.float32), len(row_sizes)) > 0
    return live_cliques | ~reached[rows]


class _Family(NamedTuple):
    """Q's cliques, parents first. Each starts with the `shared` variables of its sepset."""

    tree: ClusterGraph
    shared: tuple[int, ...]
    holds_factor: Bools


@lru_cache(maxsize=LAYOUTS_KEPT)
def _family(structure: Structure, tree: ClusterGraph | None) -> _Family:
    if tree is None:
        tree = ClusterGraph([], [])
    if not tree.is_forest:
        raise InputError("mean field needs a clique tree or forest, but the graph has a loop")
    given = list(tree.scopes(structure)[0].within(structure.free))
    parents = tree.parents()
    position = {clique: index for index, clique in enumerate(parents)}
    cliques = []
    shared = []
    edges = []
    for clique, parent in parents.items():
        sepset = []
        if parent is not None:
            sepset = [variable for variable in given[clique] if variable in given[parent]]
            edges.append((position[clique], position[parent]))
        cliques.append(tuple(dict.fromkeys([*sepset, *given[clique]])))
        shared.append(len(sepset))
    for variable in np.setdiff1d(np.flatnonzero(structure.free), Scopes.of(cliques).members):
        cliques.append((int(variable),))
        shared.append(0)
    graph = ClusterGraph(map(structure.variables.spell, cliques), edges)
    return _Family(graph, tuple(shared), _held(structure.free_scopes, cliques))


def _held(scopes: Scopes, cliques: list[tuple[int, ...]]) -> Bools:
    """Which scopes lie within some clique."""
    holders: dict[int, list[frozenset[int]]] = {}
    for members in map(frozenset, cliques):
        for variable in members:
            holders.setdefault(variable, []).append(members)

    def is_held(scope: tuple[int, ...]) -> bool:
        if len(scope) < 2:
            return True
        candidates = min((holders[variable] for variable in scope), key=len)
        return any(clique.issuperset(scope) for clique in candidates)

    return np.array(list(map(is_held, scopes)), bool)


class _ConditionalRows(NamedTuple):
    """The recursion for Q's marginals, and the size and the colour of each conditional's rows."""

    recursion: Recursion
    sizes: Ints
    colours: Ints


@lru_cache(maxsize=LAYOUTS_KEPT)
def _conditional_rows(
    structure: Structure, tree: ClusterGraph | None, layout: Layout
) -> _ConditionalRows:
    """For a model's structure, and the layout of Q's cliques."""
    cliques = layout.graph.clusters
    order = layout.cluster_order
    cardinalities = structure.cardinalities
    shared = _family(structure, tree).shared
    recursion = compile_recursion(
        cliques, shared, layout.cluster_starts, order, structure.free_scopes, cardinalities
    )
    sepsets = Scopes.of(scope[:count] for scope, count in zip(cliques, shared, strict=True))
    rows = sepsets.sizes(cardinalities)
    sizes = cliques.sizes(cardinalities) // rows
    return _ConditionalRows(
        recursion,
        sizes=np.repeat(sizes[order], rows[order]),
        colours=np.repeat(recursion.colours[order], rows[order]).astype(np.int32),
    )
