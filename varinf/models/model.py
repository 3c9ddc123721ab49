"""The model: P̃(x) = Π φ(x), held as log tables, with its evidence."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from varinf._base.arrays import (
    Array,
    Floats,
    is_jax,
    is_traced,
    log,
    namespace,
    offsets,
    register_pytree,
)
from varinf._base.errors import InputError
from varinf.graphs.scopes import Scopes
from varinf.graphs.structure import Structure
from varinf.graphs.variables import Name, Variables
from varinf.models.evidence import Evidence, split_evidence
from varinf.models.factor import Factor

States: TypeAlias = Mapping[Any, int | Iterable[Name]]

# Tables with more axes than this drop their variables of one state, to stay within NumPy's limit.
_MAX_RANK = 32


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Model:
    """Discrete variables, and a product of factors over them.

    Each factor φ_a is held as its log table θ_a. A zero is -inf, and stays exact.

        P(x) = (1/Z) Π_a φ_a(x_a) = (1/Z) exp Σ_a θ_a(x_a)

    Args:
        variables: each variable's name, with its states' labels or their number.
        factors: pairs of a scope (variable names) and a log table with one axis for each.
            `Model.from_potentials` takes the tables themselves in place of their logs.

    Returns:
        A pytree whose leaves, `tables`, are the log tables stacked by shape. While potentials or
        likelihoods are being traced, one more leaf carries `zero_potentials`.

    Example:
        >>> coin = Model({"coin": ["heads", "tails"]}, [(["coin"], np.log([0.3, 0.7]))])
        >>> coin.observe({"coin": "tails"}).evidence
        {'coin': 'tails'}

    Source:
        Koller and Friedman, chapter 4: a Gibbs distribution.
    """

    structure: Structure
    tables: tuple[Array, ...]
    _zeros: Array | None  # The leaf behind `zero_potentials`.

    def __init__(self, variables: States, factors: Iterable[tuple[Sequence[Name], Array]]) -> None:
        self.__dict__.update(vars(_from_factors(Variables.named(variables), factors)))

    @classmethod
    def from_potentials(
        cls, variables: States, factors: Iterable[tuple[Sequence[Name], Array]]
    ) -> "Model":
        """Like the constructor, from non-negative tables in place of their logs."""
        potentials = [(scope, _potentials(table, scope)) for scope, table in factors]
        if not any(is_traced(table) for _, table in potentials):
            return cls(variables, [(scope, _log(table)) for scope, table in potentials])
        # The traced tables' logs are taken all at once, which keeps the compiled program small.
        mixed = cls(variables, [(s, t if is_traced(t) else _log(t)) for s, t in potentials])
        marks = [(scope, np.full(table.shape, is_traced(table))) for scope, table in potentials]
        traced = _from_factors(mixed.structure.variables, marks).flat() == 1
        values = mixed.flat()
        xp = namespace(values)
        weights = xp.where(traced, values, 1)
        logs = xp.where(traced, _log(weights), values)
        model = _assemble(mixed.structure, mixed.stacked(logs))
        return model.with_zero_potentials(_at_zeros(weights))

    @classmethod
    def pairwise(cls, unary: Array, edges: Array, pairwise: Array) -> "Model":
        """A pairwise model in bulk, with variables named 0..n-1.

        Args:
            unary: log tables `[n, k]`.
            edges: pairs of variables `[m, 2]`; a concrete array even under `jit`.
            pairwise: log tables `[m, k, k]`, whose rows are the states of an edge's first variable.
        """
        unary = _logs(unary, "unary")
        pairwise = _logs(pairwise, "pairwise")
        if is_traced(edges):
            raise InputError("edges are structure and cannot be traced: pass a NumPy array")
        edges = np.asarray(edges) if len(edges) else np.zeros((0, 2), int)
        if unary.ndim != 2 or edges.shape[1:] != (2,) or edges.dtype.kind not in "iu":
            raise InputError(
                f"unary must be [n, k] and edges integers [m, 2], not {unary.shape} "
                f"and {edges.dtype} {edges.shape}"
            )
        n, k = unary.shape
        if pairwise.shape != (len(edges), k, k):
            raise InputError(f"pairwise must have shape {(len(edges), k, k)}, not {pairwise.shape}")
        wrong = (edges < 0) | (edges >= n) | (edges == edges[:, ::-1])
        if wrong.any():
            edge = edges[wrong.any(1)][0].tolist()
            raise InputError(f"edge {edge} must join two different variables of 0..{n - 1}")
        scopes = Scopes.singles(np.arange(n)) + Scopes.rows(edges)
        variables = Variables.numbered(np.full(n, k))
        return _assemble(_unobserved(variables, scopes, np.arange(len(scopes))), (unary, pairwise))

    @classmethod
    def from_flat(cls, variables: Variables, scopes: Scopes, log_values: Array) -> "Model":
        """From checked scopes and their row-major log tables end to end, as readers have them."""
        counts = variables.cardinalities
        if scopes.arities.max(initial=0) > _MAX_RANK:
            scopes = scopes.within(counts > 1)
        kinds = Scopes(counts[scopes.members], scopes.arities).kinds()
        order = np.argsort(kinds, kind="stable")
        starts = offsets(scopes.sizes(counts))
        tables = []
        for group in np.split(order, offsets(np.bincount(kinds))[1:])[:-1]:
            shape = counts[list(scopes[group[0]])]
            entries = starts[group][:, None] + np.arange(shape.prod())
            tables.append(log_values[entries].reshape(len(group), *shape))
        return _assemble(_unobserved(variables, scopes.take(order), np.argsort(order)), tables)

    def observe(self, evidence: Evidence) -> "Model":
        """This model given more evidence. Its Z is the weight of that evidence.

        A value is a state (hard evidence), or one likelihood for each state (soft evidence), which
        joins the model as a factor. Observing a variable again replaces its hard evidence.
        """
        hard, soft = self._checked(evidence)
        observed = self.structure.observed.copy()
        observed[list(hard)] = list(hard.values())
        model = _assemble(replace(self.structure, observed=observed), self.tables, self._zeros)
        if not soft:
            return model
        scopes = Scopes.of([variable] for variable in soft)
        logs = _end_to_end([_log(weights) for weights in soft.values()])
        if not is_traced(logs):
            return model.times(scopes, logs)
        return model.times(scopes, logs, _end_to_end(list(map(_at_zeros, soft.values()))))

    def times(self, scopes: Scopes, log_values: Array, zeros: Array | None = None) -> "Model":
        """This model with further factors, given as to `from_flat`.

        `zeros`, laid out like `log_values`, are the new factors' `zero_potentials`.
        """
        ours = self.structure
        more = Model.from_flat(ours.variables, scopes, log_values)
        positions = np.concatenate([ours.positions, len(ours.scopes) + more.structure.positions])
        structure = replace(ours, scopes=ours.scopes + more.structure.scopes, positions=positions)
        model = _assemble(structure, self.tables + more.tables)
        our_zeros = self.zero_potentials()
        if our_zeros is None and zeros is None:
            return model
        if our_zeros is None:
            our_zeros = np.zeros(sum(stack.size for stack in self.tables))
        if zeros is None:
            zeros = np.zeros(len(log_values))
        more_zeros = Model.from_flat(ours.variables, scopes, zeros).flat()
        return model.with_zero_potentials(_end_to_end([our_zeros, more_zeros]))

    def resolve(self, evidence: Evidence) -> tuple[dict[int, int], dict[int, Array]]:
        """Evidence by variable index: the observed states, and the log likelihoods."""
        hard, soft = self._checked(evidence)
        return hard, {variable: _log(weights) for variable, weights in soft.items()}

    def _checked(self, evidence: Evidence) -> tuple[dict[int, int], dict[int, Array]]:
        """Evidence by variable index: the observed states, and the likelihoods as arrays."""
        variables = self.structure.variables
        hard, likelihoods = split_evidence(variables, evidence)
        soft = {}
        for variable, weights in likelihoods.items():
            name = variables.names[variable]
            count = variables.cardinalities[variable]
            soft[variable] = _potentials(weights, [name])
            if soft[variable].shape != (count,):
                raise InputError(f"variable {name} needs {count} likelihoods, one for each state")
        return hard, soft

    def zero_potentials(self) -> Array | None:
        """ε in φ = exp(θ) + ε, laid out like `flat`; None unless potentials are being traced.

        Its value is 0. Its tangent is that of each potential or likelihood that is 0, which the
        log table cannot carry.
        """
        if self._zeros is None:
            return None
        from varinf.models.zero_derivatives import from_leaf

        return from_leaf(self._zeros, self.flat())

    def with_zero_potentials(self, zeros: Array) -> "Model":
        """This model with these `zero_potentials`."""
        from varinf.models.zero_derivatives import as_leaf

        return _assemble(self.structure, self.tables, as_leaf(zeros))

    def undefined_at_zeros(self, figure: Array) -> Array:
        """The same figure, with a derivative of NaN with respect to each potential that is 0.

        For what is computed from the log tables alone, where that derivative would be a false 0.
        """
        zeros = self.zero_potentials()
        if zeros is None:
            return figure
        from varinf.models.zero_derivatives import undefined_at_zeros

        return figure + undefined_at_zeros(zeros, self.flat())

    @property
    def variables(self) -> Sequence[Name]:
        """The variables' names."""
        return self.structure.variables.names

    def states(self, name: Name) -> Sequence[Name]:
        """A variable's states, in the order of its marginal."""
        return self.structure.variables.states(self.structure.variables.index(name))

    @property
    def evidence(self) -> dict[Name, Name]:
        """The hard evidence, by name."""
        variables = self.structure.variables
        observed = self.structure.observed
        return {
            variables.names[v]: variables.states(v)[observed[v]]
            for v in np.flatnonzero(observed >= 0).tolist()
        }

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """The factors in the order given, whole, whatever the evidence.

        They hold logs, so a derivative through them with respect to a zero potential is NaN.
        """
        stacks = [self.undefined_at_zeros(t) if is_traced(t) else t for t in self.tables]
        return self.factors_from(stacks)

    def factors_from(self, stacks: Iterable[Array]) -> tuple[Factor, ...]:
        """Arrays that are stacked like `tables`, as factors in the order given."""
        stored = [table for stack in stacks for table in stack]
        scopes = list(self.structure.scopes)
        spell = self.structure.variables.spell
        return tuple(Factor(spell(scopes[i]), stored[i]) for i in self.structure.positions.tolist())

    def flat(self) -> Array:
        """All log tables end to end, in the order of `structure.scopes`."""
        flat = _end_to_end(self.tables)
        if len(flat) != self.structure.scopes.sizes(self.structure.variables.cardinalities).sum():
            raise InputError("the model's tables do not fit its scopes; use vmap for a batch")
        return flat

    def stacked(self, flat: Array) -> list[Array]:
        """A vector that is laid out like `flat`, as arrays that are stacked like `tables`."""
        starts = offsets(np.array([stack.size for stack in self.tables]))[:-1].tolist()
        return [
            flat[start : start + stack.size].reshape(stack.shape)
            for start, stack in zip(starts, self.tables, strict=True)
        ]

    def host_flat(self) -> Floats:
        """`flat` as float64 NumPy, for the routines that must look at the numbers."""
        if any(map(is_traced, self.tables)):
            raise InputError("this needs the tables' values, so it cannot run under jit or grad")
        return _assemble(self.structure, [np.asarray(t, float) for t in self.tables]).flat()

    def __repr__(self) -> str:
        structure = self.structure
        return (
            f"Model({len(structure.variables)} variables, {len(structure.scopes)} factors, "
            f"{(structure.observed >= 0).sum()} observed)"
        )


def _assemble(structure: Structure, tables: Iterable[Array], zeros: Array | None = None) -> Model:
    model = object.__new__(Model)
    model.__dict__.update(structure=structure, tables=tuple(tables), _zeros=zeros)
    return model


def _unobserved(variables: Variables, scopes: Scopes, positions: np.ndarray) -> Structure:
    return Structure(variables, scopes, positions, np.full(len(variables), -1))


def _from_factors(variables: Variables, factors: Iterable[tuple[Sequence[Name], Array]]) -> Model:
    scopes = []
    tables = []
    for names, table in factors:
        names = [names] if isinstance(names, str) else list(names)
        scopes.append(variables.indices(names))
        tables.append(_logs(table, f"the table over {names}"))
        shape = tuple(variables.cardinalities[list(scopes[-1])].tolist())
        if tables[-1].shape != shape:
            raise InputError(f"the table over {names} has shape {tables[-1].shape}, not {shape}")
    return Model.from_flat(variables, Scopes.of(scopes), _end_to_end(tables))


def _end_to_end(tables: Sequence[Array]) -> Array:
    """One flat vector: NumPy float64, unless some tables are JAX arrays, whose dtype it takes."""
    xp = namespace(*tables)
    dtype = xp.result_type(*filter(is_jax, tables), float)
    return xp.concatenate([np.zeros(0), *(table.ravel() for table in tables)], dtype=dtype)


def _floats(table: Array, what: str) -> Array:
    """JAX arrays keep their dtype; anything else becomes the model's own float64 copy."""
    if isinstance(table, list | tuple) and any(map(is_jax, table)):
        table = namespace(*table).asarray(table)
    if is_jax(table):
        return table if table.dtype.kind == "f" else table.astype(float)
    try:
        return np.array(table, float)
    except ValueError as error:
        raise InputError(f"{what} is not an array of numbers: {error}") from None


def _logs(table: Array, what: str) -> Array:
    table = _floats(table, what)
    if not is_traced(table) and not (np.asarray(table) < np.inf).all():
        raise InputError(f"{what} holds NaN or +inf; log potentials are finite, or -inf for a zero")
    return table


def _potentials(table: Array, scope: Sequence[Name]) -> Array:
    what = f"the table over {scope}"
    table = _floats(table, what)
    if is_traced(table):
        return table
    values = np.asarray(table)
    if (values < 0).any():
        raise InputError(f"{what} holds {values.min()}; potentials cannot be negative")
    if not (values < np.inf).all():
        raise InputError(f"{what} holds NaN or +inf; potentials must be finite")
    return table


def _log(potentials: Array) -> Array:
    xp = namespace(potentials)
    zero = potentials == 0
    # The inner `where` keeps NaN out of the gradient at a zero.
    return xp.where(zero, -np.inf, log(xp.where(zero, 1.0, potentials)))


def _at_zeros(potentials: Array) -> Array:
    """One table's share of `zero_potentials`."""
    if not is_traced(potentials):
        return np.zeros(potentials.shape)
    return namespace(potentials).where(potentials == 0, potentials, 0)


def log_weights(table: Array, scope: Sequence[Name]) -> Array:
    """The logs of a table of non-negative numbers. Their derivative at a zero is NaN."""
    potentials = _potentials(table, scope)
    logs = _log(potentials)
    if not is_traced(potentials):
        return logs
    from varinf.models.zero_derivatives import undefined_at_zeros

    return logs + undefined_at_zeros(_at_zeros(potentials), logs)


def _flatten(model: Model) -> tuple[tuple[Array, ...], tuple[Structure, bool]]:
    if model._zeros is None:
        return model.tables, (model.structure, False)
    return (*model.tables, model._zeros), (model.structure, True)


def _unflatten(static: tuple[Structure, bool], leaves: Sequence[Array]) -> Model:
    structure, has_zeros = static
    if not has_zeros:
        return _assemble(structure, leaves)
    *tables, zeros = leaves
    # Once a model has left the transformation there is no tangent to carry.
    concrete = all(is_jax(leaf) and not is_traced(leaf) for leaf in leaves)
    return _assemble(structure, tables, None if concrete else zeros)


register_pytree(Model, _flatten, _unflatten)
