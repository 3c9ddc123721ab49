"""What a fixed point says beyond its beliefs: the loop series, and linear response."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, Floats, Ints, log
from varinf._base.errors import InputError, TooLargeError
from varinf._base.precision import precise
from varinf.functionals import Beliefs, Functional, Point
from varinf.graphs.variables import Name
from varinf.models.results import Marginals
from varinf.solvers import Solution
from varinf.solvers.implicit import differentiable

_MAX_CELLS = 2e8


class LoopSeries(NamedTuple):
    """Z = Z_Bethe × (1 + Σ terms), largest term first.

    `loops[term, link]` says which of the functional's links a generalised loop takes. `log_z` is
    the sum of the whole series: exact, but for the fixed point's residual and cancellation.
    """

    log_z: float
    terms: Floats
    loops: Ints


def loop_series(functional: Functional, at: Solution) -> LoopSeries:
    """The series of Chertkov and Chernyak (2006), at a Bethe fixed point of a small binary model.

    A generalised loop is a set of links in which no node has just one. With σ_i the standardised
    x_i, its term is Π_a E_a[Π_{i in the loop} σ_i] × Π_i E_i[σ_i^degree].
    """
    graph, counts = functional.layout.graph, functional.layout.structure.cardinalities
    if functional.name != "Bethe" or functional.weighted or functional.terms or (counts > 2).any():
        raise InputError("the loop series needs the Bethe functional of a binary model")
    _require_converged(at)
    means = np.array(list(at.sepset_beliefs), float).reshape(-1, 2)
    deviations = np.sqrt(means.prod(1, keepdims=True))
    spins = means[:, ::-1] * [-1, 1] / np.where(deviations > 0, deviations, np.inf)
    variables, starts = graph.links[:, 1], graph.clusters.offsets
    last = np.zeros(len(means), np.int64)
    last[variables] = graph.links[:, 0]
    terms, loops = np.ones(1), np.zeros((1, 0), bool)
    degrees = np.zeros((1, len(means)), np.int16)
    for cluster, belief in enumerate(at.cluster_beliefs):
        own = variables[starts[cluster] : starts[cluster + 1]]
        if len(terms) * 2.0 ** len(own) * (len(variables) + 2 * len(means)) > _MAX_CELLS:
            raise TooLargeError("this model has too many generalised loops to list")
        moments = np.asarray(belief, float)
        for variable in own:
            moments = np.tensordot(moments, np.stack([np.ones(2), spins[variable]]), (0, 1))
        taken = np.array(list(product([False, True], repeat=len(own))))
        old, new = np.nonzero(np.tile(taken.sum(1) != 1, (len(terms), 1)))
        degrees = degrees[old]
        degrees[:, own] += taken[new]
        whole = (degrees[:, own[last[own] == cluster]] != 1).all(1)
        old, new, degrees = old[whole], new[whole], degrees[whole]
        terms, loops = terms[old] * moments.ravel()[new], np.hstack([loops[old], taken[new]])
    for mean, spin, degree in zip(means, spins, degrees.T, strict=True):
        terms = terms * (spin ** degree[:, None] @ mean)
    order = 1 + np.argsort(-np.abs(terms[1:]), kind="stable")
    return LoopSeries(float(at.log_z + log(max(terms.sum(), 0))), terms[order], loops[order])


def covariances(functional: Functional, at: Solution, variable: Name) -> Marginals:
    """By linear response: `result[other][s, t]` estimates Cov([variable = s], [other = t]).

    It is the derivative of the other's belief in a field on the variable, so it reaches pairs that
    share no cluster. It is exact on a clique tree.
    """
    _require_converged(at)
    structure = functional.layout.structure
    index, starts = structure.variables.index(variable), structure.variables.offsets
    fields = np.arange(starts[index], starts[index + 1])[:, None] == np.arange(starts[-1])
    return Marginals(
        structure, _response(functional, Point(at.beliefs, at.multipliers), 1.0 * fields)
    )


@precise
@jax.jit
def _response(functional: Functional, point: Point, fields: Array) -> Array:
    """How the marginals move with each field, which has a value for every variable's states."""

    def energy(beliefs: Beliefs, field: Array) -> Array:
        return jnp.sum(field * functional.marginals(beliefs).flat)

    def marginals(field: Array) -> Array:
        moved = functional.plus(energy, field)
        if functional.conditionals is None:  # The field is linear in the beliefs: just more tables.
            tables = jax.tree.map(
                jnp.add, functional.tables, jax.grad(energy)(point.beliefs, field)
            )
            moved = replace(functional, tables=tables)
        return functional.marginals(differentiable(moved.bare(), point, field[0])[0].beliefs).flat

    return jax.lax.map(lambda field: jax.jvp(marginals, (0 * field,), (field,))[1], fields)


def _require_converged(run: Solution) -> None:
    if not run.converged:
        raise InputError(f"this needs a fixed point, but the run's status is {run.status}")
