"""Extreme eigenvalues of a linear map that is known only by its products."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array, diags_array, linalg

from varinf._base.arrays import Floats

LinearMap = Callable[[Floats], Floats]

DENSE_SIZE = 400
"""Up to this many dimensions the matrix is formed, and its whole spectrum found."""
# ARPACK's default basis of 20 restarts too often on the crowded spectra of large grids.
_BASIS = 40
_RESTARTS = 400
_TOLERANCE = 1e-7
# Balancing factorises a Laplacian at each step, which is cheap on any graph of this size.
_BALANCED_SIZE = 1000
# A step takes about half a nat off the entries that are too large.
_BALANCING_STEPS = 200
# Rows and columns are balanced once their squares differ by this share of the largest square.
_BALANCED = 1e-3
# A Laplacian is singular; this much on its diagonal fixes the free constant.
_RIDGE = 1e-9


class Eigenvalues(NamedTuple):
    """Eigenvalues, their vectors as columns, and whether the iteration settled."""

    values: Floats
    vectors: Floats
    converged: bool


def matrix_of(multiply: LinearMap, size: int) -> Floats:
    """The matrix of a small map."""
    return np.array([multiply(column) for column in np.eye(size)]).reshape(size, size).T


def extreme(
    multiply: LinearMap, start: Floats, count: int, symmetric: bool, tol: float = _TOLERANCE
) -> Eigenvalues:
    """By ARPACK: the largest of a symmetric map, or else the largest in magnitude."""
    operator = linalg.LinearOperator((len(start),) * 2, multiply, dtype=float)
    method, which = (linalg.eigsh, "LA") if symmetric else (linalg.eigs, "LM")
    settings = {"ncv": max(_BASIS, 2 * count + 2), "maxiter": _RESTARTS, "tol": tol}
    try:
        values, vectors = method(operator, count, which=which, v0=start, **settings)
    except linalg.ArpackNoConvergence as error:
        return Eigenvalues(error.eigenvalues, error.eigenvectors, False)
    return Eigenvalues(values, vectors, True)


def on_cycles(matrix: csr_array) -> csr_array:
    """A matrix with the same nonzero eigenvalues, from one whose diagonal is 0.

    It keeps only the entries that lie on a cycle, since rounding lifts the zero eigenvalue of a
    path of k entries to the k-th root of 1e-16. And it is balanced, for the same reason: one tiny
    entry on a cycle of large ones is spread along it.
    """
    entries = matrix.tocoo()
    entries.eliminate_zeros()
    _, parts = csgraph.connected_components(entries, connection="strong")
    kept = np.flatnonzero(np.bincount(parts)[parts] > 1)
    entries.data *= parts[entries.row] == parts[entries.col]
    entries.eliminate_zeros()
    return _balanced(entries.tocsr()[kept][:, kept])


def _balanced(matrix: csr_array) -> csr_array:
    """D⁻¹ A D, with the diagonal D that makes the entries' squares sum to about the least.

    Each step is Newton's for that sum, a convex function of ln D whose Hessian is a Laplacian.
    """
    entries = matrix.tocoo()
    size = matrix.shape[0]
    if not 0 < size <= _BALANCED_SIZE:
        return matrix
    logs = np.log(np.abs(entries.data))
    for _ in range(_BALANCING_STEPS):
        squares = csr_array((np.exp(2 * (logs - logs.max())), entries.coords), matrix.shape)
        excess = squares.sum(1) - squares.sum(0)
        if np.abs(excess).max() < _BALANCED:
            break
        laplacian = csgraph.laplacian(squares + squares.T) + diags_array(np.full(size, _RIDGE))
        step = linalg.spsolve(laplacian.tocsc(), excess / 2)
        moves = step[entries.col] - step[entries.row]
        # Only the entries that are large, or that the step would make so, can overshoot.
        overshoot = (logs + moves - logs.max()).max()
        logs += moves / (moves.max() if overshoot > 1 else 1)
    return csr_array((np.sign(entries.data) * np.exp(logs), entries.coords), matrix.shape)


def radius_of(multiply: LinearMap, size: int) -> float:
    """The spectral radius; NaN if the map overflows, or the iteration did not settle."""
    start = multiply(np.random.default_rng(0).random(size))
    if not np.isfinite(start).all():
        return np.nan
    if not start.any():
        return 0.0
    if size <= DENSE_SIZE:
        return float(np.abs(np.linalg.eigvals(matrix_of(multiply, size))).max())
    # Squared, since a bipartite graph's eigenvalues come in pairs ±λ that would compete.
    values, _, converged = extreme(lambda v: multiply(multiply(v)), start, 2, symmetric=False)
    return float(np.abs(values).max() ** 0.5) if converged else np.nan
