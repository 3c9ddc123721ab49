"""The largest eigenvalues of a Hessian H on the null space of a constraint matrix C.

They solve H v = λ W v + Cᵀ p with C v = 0, where the diagonal W is the metric. A small problem is
solved whole. A large one is solved by shift and invert if its sparse factors are small, and by
projected Lanczos iteration if not.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from varinf._base.arrays import Floats, Ints
from varinf.diagnostics.spectra import DENSE_SIZE, Eigenvalues, LinearMap, extreme, matrix_of

# An eigenvalue that two ways of computing it do not give to this share is reported as NaN.
_RESOLVED = 1e-4
# Past this length of v, rounding in its large beliefs hides a unit change of its tiny ones.
_LONGEST_CHANGE = 1e10
# Limits on the clusters' dense blocks: about 250 MB, and some seconds of arithmetic.
_MAX_BLOCK_ENTRIES = 3e7
_MAX_BLOCK_WORK = 1e10
# A band this wide is cheap at any size. One of 20 √size takes in planar graphs, but not expanders.
_NARROW_BAND = 1500
_BAND_PER_ROOT_SIZE = 20
# The shifts tried in turn, until one lies above the spectrum. The first does so at a maximum.
_SHIFTS = 0.01 * 8.0 ** np.arange(16)
# A rough eigenvalue is good to this share of its distance from the shift, which then closes in.
_ROUGH = 0.01
_PROJECTION_STEPS = 5000
_PROJECTION_ERROR = 1e-10


@dataclass(frozen=True, eq=False)
class Problem:
    """One such eigenproblem. The clusters' entries come first, then the sepsets'.

    Attributes:
        constraints: C, with rows of about unit length.
        owners: for each row, the cluster that it belongs to, or else its sepset.
        cluster_entries: the number of entries that belong to clusters.
        hessian: the diagonal of H if that is all of it, or else the product with H.
        slack: the error of C. A constraint whose squared singular value is below it is not
            imposed, since it may be no more than rounding in one that is redundant.
    """

    constraints: sparse.csr_array
    owners: Ints
    cluster_entries: int
    hessian: Floats | LinearMap
    slack: float

    @property
    def size(self) -> int:
        """The number of entries."""
        return int(self.constraints.shape[1])

    def bend(self, v: Floats) -> Floats:
        """H v."""
        return self.hessian(v) if callable(self.hessian) else self.hessian * v


def largest_eigenvalues(problem: Problem, count: int, metric: Floats | None = None) -> Eigenvalues:
    """Up to `count` eigenvalues, largest first, with vectors of unit length in the metric.

    With no `metric`, W is the identity. With one, an eigenvalue that rounding hides is NaN.
    """
    if problem.size <= max(DENSE_SIZE, 2 * count + 2):
        found = _dense(problem, metric)
    elif _has_small_factors(problem):
        found = _shift_and_invert(problem, count, metric)
    else:
        found = _projected(problem, count, metric)
    values = found.values[:count]
    vectors = found.vectors[:, :count]
    if metric is None:
        return Eigenvalues(values, vectors, found.converged)

    with np.errstate(over="ignore", invalid="ignore"):
        squares = (vectors**2).sum(0)
        quotients = np.array([v @ problem.bend(v) for v in vectors.T])
        errors = np.abs(quotients - values) + problem.slack * squares
        resolved = errors <= _RESOLVED * np.maximum(np.abs(values), 1)
        resolved &= np.abs(metric @ vectors**2 - 1) <= _RESOLVED
        resolved &= squares <= _LONGEST_CHANGE**2
    return Eigenvalues(
        np.where(resolved, values, np.nan), np.where(resolved, vectors, np.nan), found.converged
    )


def _dense(problem: Problem, metric: Floats | None) -> Eigenvalues:
    _, singular, right = np.linalg.svd(problem.constraints.toarray())
    basis = right[np.count_nonzero(singular**2 > problem.slack) :].T
    values, vectors = np.linalg.eigh(basis.T @ matrix_of(problem.bend, problem.size) @ basis)
    vectors = basis @ vectors
    if metric is None:
        return Eigenvalues(values[::-1], vectors[:, ::-1], True)

    # A tiny weight makes a huge λ, whose rounding would hide the others. So find 1/λ.
    values = np.where(values == 0, -np.finfo(float).eps, values)
    root = np.asarray(np.linalg.qr(np.sqrt(metric)[:, None] * vectors, mode="r"))
    inverses, turns = np.linalg.eigh(root / values @ root.T)
    # The metric changes no sign. Within each sign, λ falls as 1/λ rises.
    order = np.roll(np.arange(len(values)), np.count_nonzero(values > 0))
    with np.errstate(all="ignore"):
        vectors = vectors / values @ root.T @ turns / inverses
        return Eigenvalues(1 / inverses[order], vectors[:, order], True)


def _has_small_factors(problem: Problem) -> bool:
    """Whether the clusters can be eliminated, and the matrix left on the sepsets factorised."""
    sides = np.bincount(problem.owners).astype(float)
    if callable(problem.hessian):
        return False
    if (sides**2).sum() > _MAX_BLOCK_ENTRIES or (sides**3).sum() > _MAX_BLOCK_WORK:
        return False
    rows, entries = problem.constraints[:, problem.cluster_entries :].tocoo().coords
    if len(rows) <= _NARROW_BAND:
        return True
    touches = sparse.csr_array((np.ones(len(rows)), (problem.owners[rows], entries)))
    graph = (touches.T @ touches).tocsr()
    order = csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True)
    band = linalg.spbandwidth(graph[order][:, order])[0]
    return bool(band <= max(_NARROW_BAND, _BAND_PER_ROOT_SIZE * np.sqrt(len(order))))


def _shift_and_invert(problem: Problem, count: int, metric: Floats | None) -> Eigenvalues:
    """Lanczos iteration on (σ W − H)⁻¹, whose largest eigenvalues 1 / (σ − λ) stand well apart."""
    weights = np.ones(problem.size) if metric is None else metric
    root = np.sqrt(weights)

    def inverse_at(shift: float) -> LinearMap | None:
        solve = _constrained_inverse(problem, shift * weights - problem.bend(np.ones(problem.size)))
        return None if solve is None else lambda v: root * solve(root * v)

    for shift in _SHIFTS:
        inverse = inverse_at(shift)
        if inverse is not None:
            break
    else:
        return _unsettled(problem)

    start = inverse(np.random.default_rng(0).normal(size=problem.size))
    if not start.any():
        return _unsettled(problem)
    rough = extreme(inverse, start, 1, symmetric=True, tol=_ROUGH)
    if rough.converged and rough.values[0] > 0:
        nearer = shift - (1 - 2 * _ROUGH) / rough.values[0]
        nearer_inverse = inverse_at(nearer)
        if nearer_inverse is not None:
            shift, inverse = nearer, nearer_inverse

    found = extreme(inverse, start, count, symmetric=True)
    order = np.argsort(-found.values)
    # Changes that break the constraints have eigenvalues of about the slack, in place of 0.
    real = found.values[order] > np.sqrt(problem.slack) / (1 + abs(shift))
    with np.errstate(all="ignore"):
        vectors = found.vectors[:, order] / root[:, None]
        # The vectors' errors enter these quotients only in the second order.
        quotients = np.array([v @ problem.bend(v) for v in vectors.T])
        errors = np.abs(quotients - (shift - 1 / found.values[order]))
    if metric is None:
        return Eigenvalues(quotients[real], vectors[:, real], found.converged)
    resolved = real & (errors <= _RESOLVED * np.maximum(np.abs(quotients), 1))
    return Eigenvalues(np.where(resolved, quotients, np.nan), vectors, found.converged)


def _constrained_inverse(problem: Problem, diagonal: Floats) -> LinearMap | None:
    """The map from r to the v with D v + Cᵀ p = r and C v = 0; None unless D is positive there.

    Write C = [A, E] over the clusters' and the sepsets' entries. G = A D⁻¹ Aᵀ has a small block for
    each cluster. Eliminating those leaves S = D + Eᵀ G⁻¹ E on the sepsets, which is sparse, and is
    Watanabe and Fukumizu's (2009) Bethe Hessian when σ is 0.
    """
    split = problem.cluster_entries
    outer, inner = diagonal[:split], diagonal[split:]
    if not (outer > 0).all():
        return None
    on_clusters = problem.constraints[:, :split]
    on_sepsets = problem.constraints[:, split:]
    gram = on_clusters @ sparse.diags_array(1 / outer) @ on_clusters.T
    # G⁻¹ is applied as Rᵀ R. Formed whole, its huge entries would spread their rounding.
    root = _inverse_root(gram, problem.owners, problem.slack / outer.max())
    whitened = root @ on_sepsets
    schur = sparse.diags_array(inner) + whitened.T @ whitened
    try:
        factors = linalg.splu(
            schur.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
    except RuntimeError:  # S is singular.
        return None
    # With every pivot on the diagonal, the pivots have the signs of S's eigenvalues.
    if (factors.perm_r != factors.perm_c).any() or not (factors.U.diagonal() > 0).all():
        return None

    def solve(target: Floats) -> Floats:
        gaps = root @ (on_clusters @ (target[:split] / outer))
        sepsets = factors.solve(target[split:] - whitened.T @ gaps)
        prices = root.T @ (gaps + whitened @ sepsets)
        return np.append((target[:split] - on_clusters.T @ prices) / outer, sepsets)

    return solve


def _inverse_root(matrix: sparse.csr_array, blocks: Ints, ridge: float) -> sparse.csr_array:
    """R with Rᵀ R = (matrix + ridge I)⁻¹, for a semidefinite matrix made of diagonal blocks."""
    order = np.argsort(blocks, kind="stable")
    sides = np.bincount(blocks)[blocks[order]]
    root = sparse.csr_array(matrix.shape)
    for side in np.unique(sides):
        members = order[sides == side].reshape(-1, side)
        rows = np.repeat(members, side, axis=1).ravel()
        columns = np.tile(members, side).ravel()
        values, vectors = np.linalg.eigh(matrix[rows, columns].reshape(-1, side, side))
        dense = vectors.swapaxes(1, 2) / np.sqrt(np.maximum(values, 0) + ridge)[..., None]
        root += sparse.csr_array((dense.ravel(), (rows, columns)), shape=matrix.shape)
    return root


def _projected(problem: Problem, count: int, metric: Floats | None) -> Eigenvalues:
    """Lanczos iteration on H, with each product projected back by conjugate gradients."""
    scale = np.ones(problem.size) if metric is None else np.maximum(metric, 1e-100) ** -0.5
    matrix = problem.constraints @ sparse.diags_array(scale)
    lengths = linalg.norm(matrix, axis=1)
    matrix = sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ matrix
    gram = linalg.aslinearoperator(matrix) @ linalg.aslinearoperator(matrix.T.tocsr())

    def project(v: Floats) -> Floats:
        enough = _PROJECTION_ERROR * np.linalg.norm(v)
        prices, failed = linalg.cg(gram, matrix @ v, rtol=0, atol=enough, maxiter=_PROJECTION_STEPS)
        if failed:
            raise np.linalg.LinAlgError
        return v - matrix.T @ prices  # type: ignore[no-any-return]

    def bend(v: Floats) -> Floats:
        return scale * problem.bend(scale * v)

    try:
        start = project(np.random.default_rng(0).normal(size=problem.size))
        if start @ start < 1e-12:  # The constraints leave no direction.
            return Eigenvalues(np.zeros(0), np.zeros((problem.size, 0)), True)
        # The projection's null space has eigenvalue 0; the shift lifts what is wanted above it.
        shift = 1 + 2 * abs(start @ bend(start)) / (start @ start)

        def lifted(v: Floats) -> Floats:
            inside = project(v)
            return project(bend(inside) + shift * inside)

        found = extreme(lifted, start, count, symmetric=True)
    except np.linalg.LinAlgError:
        return _unsettled(problem)
    order = np.argsort(-found.values)
    order = order[found.values[order] > 1e-6 * shift]
    values = found.values[order] - shift
    if metric is not None:  # The iteration's tolerance is a share of the shift.
        values[_PROJECTION_ERROR * shift > _RESOLVED * np.maximum(np.abs(values), 1)] = np.nan
    return Eigenvalues(values, scale[:, None] * found.vectors[:, order], found.converged)


def _unsettled(problem: Problem) -> Eigenvalues:
    return Eigenvalues(np.full(1, np.nan), np.full((problem.size, 1), np.nan), False)
