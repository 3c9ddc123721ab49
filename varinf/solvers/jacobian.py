"""The linear system of one `SparseNewton` step, formed and solved on the host.

Each table's free constant is removed by measuring its entries against a reference entry r, that of
its sepset's likeliest state. With δn and δu the moves of the messages and the sepsets' logs,

    (R_a + damping) δn_a − δu = −gaps,       R_a[i, j] = b_a(j | i) − b_a(j | r)
    Σ_a c_a δn_a + curvatures × δu = slopes.

R has one small block for each cluster, and its entries lie in [−1, 1] however tiny the beliefs are.
Inverting the blocks leaves a sparse system on the sepsets alone. At consistent beliefs its matrix
is minus the Hessian of F, with the rows scaled: Watanabe and Fukumizu's (2009) Bethe Hessian.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from varinf._base.arrays import Array, Floats, Ints, offsets, ranges
from varinf.operator.layout import Incidence
from varinf.solvers.factorization import Factors, Ordering, factorize, sepset_ordering

if TYPE_CHECKING:
    from scipy import sparse

_SHIFT_FACTOR = 3.0
"""By which the shift is raised until the problem is concave. Each try costs a factorisation."""
_LEAST_RAISED_SHIFT = 1e-4
"""So that no step takes more than ten tries."""


class Links(NamedTuple):
    """For each link entry: its equation's value and damping, c_a, and its cluster."""

    gaps: Array
    damping: Array
    counts: Array
    clusters: Array


class Sepsets(NamedTuple):
    """For each sepset entry: its equation's value, its log belief, c_s, and its sepset.

    `barrier` is the barrier's part of the curvature.
    """

    slopes: Array
    logs: Array
    counts: Array
    barrier: Array
    tables: Array


class System(NamedTuple):
    """What the Jacobian is made of.

    Attributes:
        conditionals: for each pair of the incidence, b_a(entry | the link's entry).
        ends: each link's cluster, and each link's sepset.
        shift: the share of each negative entropy that is replaced by its tangent.
        ascend: whether to raise the shift until the step is one towards a maximum.
    """

    links: Links
    sepsets: Sepsets
    conditionals: Array
    ends: tuple[Array, Array]
    shift: Array
    ascend: Array


class _Unknowns(NamedTuple):
    """The live entries that are not references, and the reference of each."""

    entries: Ints
    references: Ints

    def relative(self, values: Floats) -> Floats:
        return values[self.entries].astype(float) - values[self.references]


def newton_move(system: System, incidence: Incidence) -> Floats:
    """δn, δu and the shift that was used, end to end. NaN if the system is singular."""
    from scipy import sparse

    links = system.links
    sepsets = system.sepsets
    move = np.zeros(len(links.gaps) + len(sepsets.slopes) + 1)
    move[-1] = system.shift
    unknowns = np.bincount(sepsets.tables, sepsets.logs > -np.inf).astype(int) - 1
    if unknowns.max() < 1:
        return move
    ordering = sepset_ordering(*system.ends, unknowns)
    on_links, on_sepsets, sides = _unknowns(system, incidence, ordering)

    position = np.zeros(len(sepsets.slopes), int)
    position[on_sepsets.entries] = np.arange(len(on_sepsets.entries))
    copied = position[incidence.sepset_entries[on_links.entries]]
    select = sparse.csr_array(
        (np.ones(len(copied)), copied, np.arange(len(copied) + 1)),
        shape=(len(copied), len(on_sepsets.entries)),
    )
    try:
        inverse = _inverse_of_blocks(_response(system, incidence, on_links), sides)
    except np.linalg.LinAlgError:
        return move * np.nan
    prices = select.T @ sparse.diags_array(links.counts[on_links.entries].astype(float)) @ inverse
    factors, shift = _shifted_factors(system, prices @ select, on_sepsets, ordering)
    if factors is None:
        return move * np.nan

    gaps = on_links.relative(links.gaps)
    sepset_move = factors.solve(on_sepsets.relative(sepsets.slopes) + prices @ gaps)
    move[on_links.entries] = inverse @ (select @ sepset_move - gaps)
    move[len(links.gaps) + on_sepsets.entries] = sepset_move
    move[-1] = shift
    return move


def _unknowns(
    system: System, incidence: Incidence, ordering: Ordering
) -> tuple[_Unknowns, _Unknowns, Ints]:
    """Those on the links and on the sepsets, and the side of each link unknown's block.

    The links' come cluster by cluster, small blocks first. The sepsets' are in their `ordering`.
    """
    links = system.links
    sepsets = system.sepsets
    by_belief = np.lexsort((-sepsets.logs, sepsets.tables))
    likeliest = by_belief[offsets(np.bincount(sepsets.tables))[:-1]]
    distances = likeliest[sepsets.tables] - np.arange(len(sepsets.tables))
    is_unknown = (distances != 0) & (sepsets.logs > -np.inf)

    own = np.flatnonzero(is_unknown)
    own = own[np.argsort(ordering.turns[sepsets.tables[own]], kind="stable")]

    copies = np.flatnonzero(is_unknown[incidence.sepset_entries])
    clusters = links.clusters[copies]
    sides = np.bincount(clusters)[clusters]
    order = np.lexsort((clusters, sides))
    copies = copies[order]
    on_links = _Unknowns(copies, copies + distances[incidence.sepset_entries[copies]])
    return on_links, _Unknowns(own, own + distances[own]), sides[order]


def _response(system: System, incidence: Incidence, unknowns: _Unknowns) -> "sparse.coo_array":
    """R + damping: how each log marginal answers each message into the same cluster."""
    from scipy import sparse

    possible = system.conditionals > 0
    pairs = (incidence.link_entries, incidence.entries)
    shape = (len(system.links.gaps), incidence.entries.max() + 1)
    values = system.conditionals[possible].astype(float)
    conditionals = sparse.csr_array((values, [part[possible] for part in pairs]), shape=shape)
    members = sparse.csr_array((np.ones(len(possible)), pairs), shape=shape)

    given = conditionals @ members[unknowns.entries].T
    damping = sparse.diags_array(system.links.damping[unknowns.entries].astype(float))
    return (given[unknowns.entries] - given[unknowns.references] + damping).tocoo()


def _inverse_of_blocks(matrix: "sparse.coo_array", sides: Ints) -> "sparse.csr_array":
    """For a matrix of diagonal blocks in rising size. `sides` has that of each row's block."""
    from scipy import sparse

    rows = np.arange(len(sides))
    first_columns = rows - (rows - np.searchsorted(sides, sides)) % sides
    row_starts = offsets(sides)
    values = np.zeros(row_starts[-1])
    values[row_starts[matrix.row] + matrix.col - first_columns[matrix.row]] = matrix.data
    for side in np.unique(sides):
        start, stop = row_starts[np.searchsorted(sides, [side, side + 1])]
        values[start:stop] = np.linalg.inv(values[start:stop].reshape(-1, side, side)).ravel()
    return sparse.csr_array((values, ranges(first_columns, sides), row_starts), shape=matrix.shape)


def _shifted_factors(
    system: System, clusters_part: "sparse.csr_array", unknowns: _Unknowns, ordering: Ordering
) -> tuple[Factors | None, float]:
    """The factors of the sepsets' matrix, and their shift. A shift of 1 is always concave."""
    from scipy import sparse

    counts = system.sepsets.counts[unknowns.entries].astype(float)
    barrier = system.sepsets.barrier[unknowns.entries]
    shift = float(system.shift)
    while True:
        curvatures = counts + barrier + shift * np.maximum(-counts, 0) + max(shift - 1, 0)
        matrix = (clusters_part + sparse.diags_array(curvatures)).tocsc()
        factors = factorize(matrix, ordering.complete)
        if shift >= 1 or (factors is not None and (factors.positive or not system.ascend)):
            return factors, shift
        shift = min(max(_SHIFT_FACTOR * shift, _LEAST_RAISED_SHIFT), 1)
