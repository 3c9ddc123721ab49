"""Sparse linear systems on the sepsets: by LU factors, or by GMRES where those would fill in."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from varinf._base.arrays import Floats, Ints

if TYPE_CHECKING:
    from scipy import sparse

_ORDERINGS_KEPT = 4
"""The members of a batch take their steps in turn, and may differ in their zeros."""
_FREE_OPERATIONS = 2e8
"""A factorisation of this many operations takes about a fifth of a second."""
_OPERATIONS_PER_ENTRY = 1e4
"""Beyond those, for each entry of the matrix. It admits grids of a million variables."""
_DROPPED = 0.03
_MOST_FILL = 3
"""Incomplete factors drop entries below that share of their column, and hold at most this many
times the matrix's entries. They keep the strong couplings, which are what slows GMRES."""
_KRYLOV_VECTORS = 60
_KRYLOV_RESTARTS = 3
_KRYLOV_ERROR = 1e-6
"""Newton's next step mends what this one's solve leaves."""
_ON_DIAGONAL = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
"""Pivots on the diagonal keep the order, and show whether the matrix is positive definite."""


class Ordering(NamedTuple):
    """Each sepset's turn to be eliminated, and whether the complete factors are affordable."""

    turns: Ints
    complete: bool


class Factors(NamedTuple):
    """A function from b to the x with A x = b, and whether every pivot of A was positive."""

    solve: Callable[[Floats], Floats]
    positive: bool


def sepset_ordering(link_clusters: Ints, link_sepsets: Ints, unknowns: Ints) -> Ordering:
    """The minimum-degree order for the matrix that joins the sepsets of each cluster.

    `unknowns` has the number in each sepset. Every step asks, so the last answers are kept.
    """
    return _ordering(
        *(part.astype(np.int32).tobytes() for part in (link_clusters, link_sepsets, unknowns))
    )


@lru_cache(maxsize=_ORDERINGS_KEPT)
def _ordering(*arrays: bytes) -> Ordering:
    from scipy import sparse
    from scipy.sparse.linalg import spilu

    clusters, sepsets, unknowns = (np.frombuffer(array, np.int32) for array in arrays)
    used = unknowns[sepsets] > 0
    links = sparse.csr_array(
        (np.ones(used.sum()), (clusters[used], sepsets[used])),
        shape=(clusters.max() + 1, len(unknowns)),
    )
    pattern = (links.T @ links + sparse.eye_array(len(unknowns))).tocsc()

    # SciPy gives out an order only with factors, so ask for ones that drop everything.
    turns = spilu(pattern, np.inf, 1, permc_spec="MMD_AT_PLUS_A", **_ON_DIAGONAL).perm_c
    order = np.argsort(turns)
    later = sparse.triu(pattern[order][:, order], 1, format="csr")
    side = unknowns[unknowns > 0].mean()
    allowed = _FREE_OPERATIONS + _OPERATIONS_PER_ENTRY * pattern.nnz * side**2
    return Ordering(turns.copy(), _is_eliminated_within(later, allowed / side**3))


def factorize(matrix: "sparse.csc_array", complete: bool) -> Factors | None:
    """For a matrix that is already in its order of elimination. None if a pivot is 0."""
    from scipy.sparse.linalg import LinearOperator, gmres, spilu, splu

    try:
        if complete:
            factors = splu(matrix, "NATURAL", **_ON_DIAGONAL)
        else:
            factors = spilu(matrix, _DROPPED, _MOST_FILL, permc_spec="NATURAL", **_ON_DIAGONAL)
    except RuntimeError:
        return None

    def iterate(target: Floats) -> Floats:
        return gmres(  # type: ignore[no-any-return]
            matrix,
            target,
            rtol=_KRYLOV_ERROR,
            restart=_KRYLOV_VECTORS,
            maxiter=_KRYLOV_RESTARTS,
            M=LinearOperator(matrix.shape, factors.solve, dtype=float),
        )[0]

    positive = bool((factors.U.diagonal() > 0).all())
    return Factors(factors.solve if complete else iterate, positive)


def _is_eliminated_within(later: "sparse.csr_array", operations: float) -> bool:
    """Count the operations of an elimination, given each vertex's later neighbours.

    Eliminating a vertex joins its neighbours. It is enough to hand them to the first among them.
    """
    size = later.shape[0]
    if size**3 / 3 <= operations:
        return True
    inherited: dict[int, set[int]] = {}
    for vertex in range(size):
        neighbours = inherited.pop(vertex, set())
        neighbours.update(later.indices[later.indptr[vertex] : later.indptr[vertex + 1]].tolist())
        neighbours.discard(vertex)
        operations -= len(neighbours) ** 2
        if operations < 0:
            return False
        if neighbours:
            inherited.setdefault(min(neighbours), set()).update(neighbours)
    return True
