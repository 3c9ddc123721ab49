"""Extreme eigenvalues of a linear map that is known only by its products."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import linalg

from varinf._base.arrays import Floats

DENSE_SIZE = 400
"""Up to this many dimensions the matrix is formed, and its whole spectrum found."""
_BASIS = 40
_RESTARTS = 400
_TOLERANCE = 1e-7


class Eigenvalues(NamedTuple):
    """Eigenvalues, their vectors as columns, and whether the iteration settled."""

    values: Floats
    vectors: Floats
    converged: bool


def matrix_of(multiply: Callable[[Floats], Floats], size: int) -> Floats:
    """The matrix of a small map."""
    return np.array([multiply(column) for column in np.eye(size)]).reshape(size, size).T


def extreme(
    multiply: Callable[[Floats], Floats], start: Floats, count: int, symmetric: bool
) -> Eigenvalues:
    """By ARPACK: the largest of a symmetric map, or else the largest in magnitude."""
    operator = linalg.LinearOperator((len(start),) * 2, multiply, dtype=float)
    method, which = (linalg.eigsh, "LA") if symmetric else (linalg.eigs, "LM")
    settings = {"ncv": max(_BASIS, 2 * count + 2), "maxiter": _RESTARTS, "tol": _TOLERANCE}
    try:
        values, vectors = method(operator, count, which=which, v0=start, **settings)
    except linalg.ArpackNoConvergence as error:
        return Eigenvalues(error.eigenvalues, error.eigenvectors, False)
    return Eigenvalues(values, vectors, True)


def radius_of(multiply: Callable[[Floats], Floats], size: int) -> float:
    """The spectral radius; NaN if the iteration did not settle."""
    if size <= DENSE_SIZE:
        return float(np.abs(np.linalg.eigvals(matrix_of(multiply, size))).max(initial=0))
    if not np.any(start := multiply(np.random.default_rng(0).random(size))):
        return 0.0
    # Squared, since a bipartite graph's eigenvalues come in pairs ±λ that would compete.
    values, _, converged = extreme(lambda v: multiply(multiply(v)), start, 2, symmetric=False)
    return float(np.abs(values).max() ** 0.5) if converged else np.nan
