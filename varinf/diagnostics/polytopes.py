"""Whether beliefs are consistent locally, and whether some distribution has them as marginals."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from varinf._base.arrays import Array, Floats
from varinf._base.errors import TooLargeError
from varinf._base.precision import compiled
from varinf.diagnostics.regions import flat, region_factors, split
from varinf.functionals import Beliefs, Functional, constraints

MAX_ASSIGNMENTS = 2**16


class Inequality(NamedTuple):
    """⟨coefficients, b⟩ ≤ bound throughout the polytope; at the beliefs given it is `value`."""

    coefficients: Beliefs
    bound: float
    value: float


class Membership(NamedTuple):
    """Whether beliefs lie in a polytope, how far they miss, and an inequality they break."""

    inside: bool
    violation: float
    witness: Inequality | None


def local_polytope(functional: Functional, beliefs: Beliefs, tol: float = 1e-7) -> Membership:
    """Whether the beliefs are non-negative, normalised and calibrated, to within `tol`."""
    whole = replace(functional, tables=jax.tree.map(np.zeros_like, functional.tables))
    violation, slope = _worst_constraint(*jax.tree.map(np.asarray, (whole, beliefs)))
    bound = np.round(flat(slope) @ flat(beliefs) - violation)
    return _judged(functional, beliefs, flat(slope), bound, tol)


@compiled
def _worst_constraint(functional: Functional, beliefs: Beliefs) -> tuple[Array, Beliefs]:
    def excess(b: Beliefs) -> Array:
        gaps = jnp.concatenate(constraints(functional, b))
        return jnp.concatenate([gaps, -gaps, -b.clusters, -b.sepsets, jnp.zeros(1)])

    worst = excess(beliefs).argmax()
    return jax.value_and_grad(lambda b: excess(b)[worst])(beliefs)  # type: ignore[no-any-return]


def marginal_polytope(functional: Functional, beliefs: Beliefs, tol: float = 1e-7) -> Membership:
    """Whether the beliefs are the marginals of one distribution, by a linear program over all
    assignments. `violation` is their distance from the polytope, in the largest entry.

    Raises:
        TooLargeError: past 2^16 assignments of the unobserved variables.
    """
    factors = region_factors(functional)
    if (bits := np.log2(factors.counts).sum()) > np.log2(MAX_ASSIGNMENTS) + 1e-9:
        raise TooLargeError(f"the model has 2^{bits:.1f} assignments; the limit here is 2^16")
    assignments = np.zeros((factors.counts.prod(), len(factors.counts)), np.int64)
    assignments[:, factors.free] = list(np.ndindex(*factors.counts[factors.free]))
    entries = np.array([factors.entries(assignment) for assignment in assignments])
    b, rows = flat(beliefs), np.repeat(np.arange(len(entries)), entries.shape[1])
    vertices = sparse.csr_array(
        (np.ones(entries.size), (rows, entries.ravel())), (len(entries), len(b))
    )

    # Maximise ⟨w, b⟩ − t, with w = w⁺ − w⁻ of unit 1-norm and ⟨w, vertex⟩ ≤ t. Only the vertices
    # that an earlier w broke are put in.
    chosen = np.zeros(1, np.int64)
    while True:
        own, ones = vertices[chosen], np.ones((1, len(b)))
        limits = sparse.block_array([[own, -own, -np.ones((len(chosen), 1))], [ones, ones, None]])
        found = linprog(
            np.concatenate([-b, b, [1]]),
            limits,
            np.append(np.zeros(len(chosen)), 1),
            bounds=[(0, None)] * (2 * len(b)) + [(None, None)],
        ).x
        heights = vertices @ (w := found[: len(b)] - found[len(b) : -1])
        fresh = np.setdiff1d(np.argsort(-heights)[: len(b)], chosen)
        if w @ b - found[-1] <= tol or not (heights[fresh] > found[-1] + 1e-9).any():
            return _judged(functional, beliefs, w, heights.max(), tol)
        chosen = np.append(chosen, fresh)


def _judged(
    functional: Functional, beliefs: Beliefs, coefficients: Floats, bound: float, tol: float
) -> Membership:
    value = float(coefficients @ flat(beliefs))
    witness = Inequality(split(functional, coefficients), float(bound), value)
    inside = bool(value - bound <= tol)
    return Membership(inside, max(value - float(bound), 0.0), None if inside else witness)
