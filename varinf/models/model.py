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

_MAX_RANK = 32


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Model:
    """Discrete variables and log-potential tables. A zero is -inf, and stays exact.

    A model is a pytree. Its leaves, `tables`, are the log tables stacked by shape.

    Args:
        variables: each variable's name, with its states' labels or their number.
        factors: pairs of a scope (variable names) and a log table with one axis for each.

    >>> coin = Model({"coin": ["heads", "tails"]}, [(["coin"], np.log([0.3, 0.7]))])
    >>> coin.observe({"coin": "tails"}).evidence
    {'coin': 'tails'}
    """

    structure: Structure
    tables: tuple[Array, ...]

    def __init__(self, variables: States, factors: Iterable[tuple[Sequence[Name], Array]]) -> None:
        self.__dict__.update(vars(_from_factors(Variables.named(variables), factors)))

    @classmethod
    def from_potentials(
        cls, variables: States, factors: Iterable[tuple[Sequence[Name], Array]]
    ) -> "Model":
        """Like the constructor, from non-negative tables in place of their logs."""
        return cls(variables, [(scope, log_weights(table, scope)) for scope, table in factors])

    @classmethod
    def pairwise(cls, unary: Array, edges: Array, pairwise: Array) -> "Model":
        """A pairwise model in bulk, with variables named 0..n-1.

        Args:
            unary: log tables `[n, k]`.
            edges: pairs of variables `[m, 2]`; a concrete array even under `jit`.
            pairwise: log tables `[m, k, k]`, whose rows are the states of an edge's first variable.
        """
        unary, pairwise = _logs(unary, "unary"), _logs(pairwise, "pairwise")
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
        if scopes.arities.max(initial=0) > _MAX_RANK:  # More axes than an array may have.
            scopes = scopes.within(counts > 1)
        kinds = Scopes(counts[scopes.members], scopes.arities).kinds()
        order, starts = np.argsort(kinds, kind="stable"), offsets(scopes.sizes(counts))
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
        hard, soft = self.resolve(evidence)
        observed = self.structure.observed.copy()
        observed[list(hard)] = list(hard.values())
        model = _assemble(replace(self.structure, observed=observed), self.tables)
        if not soft:
            return model
        likelihoods = namespace(*soft.values()).concatenate(list(soft.values()))
        return model.times(Scopes.of([variable] for variable in soft), likelihoods)

    def times(self, scopes: Scopes, log_values: Array) -> "Model":
        """This model with further factors, given as to `from_flat`."""
        ours = self.structure
        more = Model.from_flat(ours.variables, scopes, log_values)
        positions = np.concatenate([ours.positions, len(ours.scopes) + more.structure.positions])
        structure = replace(ours, scopes=ours.scopes + more.structure.scopes, positions=positions)
        return _assemble(structure, self.tables + more.tables)

    def resolve(self, evidence: Evidence) -> tuple[dict[int, int], dict[int, Array]]:
        """Evidence by variable index: the observed states, and the log likelihoods."""
        variables = self.structure.variables
        hard, likelihoods = split_evidence(variables, evidence)
        soft = {}
        for variable, weights in likelihoods.items():
            name = variables.names[variable]
            count = variables.cardinalities[variable]
            soft[variable] = log_weights(weights, [name])
            if soft[variable].shape != (count,):
                raise InputError(f"variable {name} needs {count} likelihoods, one for each state")
        return hard, soft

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
        variables, observed = self.structure.variables, self.structure.observed
        return {
            variables.names[v]: variables.states(v)[observed[v]]
            for v in np.flatnonzero(observed >= 0).tolist()
        }

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """The factors in the order given, whole, whatever the evidence."""
        stored = [table for stack in self.tables for table in stack]
        scopes, spell = list(self.structure.scopes), self.structure.variables.spell
        return tuple(Factor(spell(scopes[i]), stored[i]) for i in self.structure.positions.tolist())

    def flat(self) -> Array:
        """All log tables end to end, in the order of `structure.scopes`."""
        flat = _end_to_end(self.tables)
        if len(flat) != self.structure.scopes.sizes(self.structure.variables.cardinalities).sum():
            raise InputError("the model's tables do not fit its scopes; use vmap for a batch")
        return flat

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


def _assemble(structure: Structure, tables: Iterable[Array]) -> Model:
    model = object.__new__(Model)
    model.__dict__.update(structure=structure, tables=tuple(tables))
    return model


def _unobserved(variables: Variables, scopes: Scopes, positions: np.ndarray) -> Structure:
    return Structure(variables, scopes, positions, np.full(len(variables), -1))


def _from_factors(variables: Variables, factors: Iterable[tuple[Sequence[Name], Array]]) -> Model:
    scopes, tables = [], []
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


def log_weights(table: Array, scope: Sequence[Name]) -> Array:
    """The logs of a table of non-negative numbers."""
    table = _floats(table, what := f"the table over {scope}")
    if not is_traced(table) and (np.asarray(table) < 0).any():
        raise InputError(f"{what} holds {np.asarray(table).min()}; potentials cannot be negative")
    xp = namespace(table)  # The inner `where` keeps NaN out of the gradient at a zero.
    return _logs(xp.where(table == 0, -np.inf, log(xp.where(table == 0, 1.0, table))), what)


register_pytree(Model, lambda model: (model.tables, model.structure), _assemble)
