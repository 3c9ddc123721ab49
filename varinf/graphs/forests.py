"""How often each factor appears in a random spanning forest of the factor graph."""

import numpy as np
from scipy.sparse import coo_array, csgraph, diags_array

from varinf._base import deadline
from varinf._base.arrays import Floats, Ints
from varinf.graphs.clusters import Components
from varinf.graphs.scopes import Scopes

_MAX_BAND_WORK = 6e10
_LEAST_FORESTS = 12


def heaviest_forest(scopes: Scopes, scores: Floats) -> Floats:
    """1 for each scope taken, best score first, unless it would close a loop; 0 for the rest."""
    linked, taken, members = Components(), np.zeros(len(scopes)), list(scopes)
    for index in np.argsort(-scores, kind="stable").tolist():
        deadline.check()
        roots = {linked.find(variable) for variable in members[index]}
        if len(roots) == len(members[index]):
            taken[index], first = 1, roots.pop()
            for root in roots:
                linked.join(root, first)
    return taken


def appearance_probabilities(scopes: Scopes) -> Floats:
    """Positive weights that are an average of spanning forests, as the TRW bound needs.

    On a graph they are the effective resistances, which average all spanning trees alike. With
    wider factors, or where that would take too long, they average greedy forests that cover the
    factors.
    """
    if len(scopes) and (scopes.arities == 2).all():
        resistances = _effective_resistances(scopes.members.reshape(-1, 2))
        if resistances is not None:
            return resistances
    used, forests = np.zeros(len(scopes)), 0
    while forests < _LEAST_FORESTS or not used.all():
        used, forests = used + heaviest_forest(scopes, -used), forests + 1
    return used / forests


def _effective_resistances(edges: Ints) -> Floats | None:
    """From the band of the inverse Laplacian, block by block; None if the band is too wide."""
    n = edges.max() + 1
    joined = coo_array((np.ones(len(edges)), edges.T), shape=(n, n)).tocsr()
    order = csgraph.reverse_cuthill_mckee(joined := joined + joined.T, symmetric_mode=True)
    low, high = np.sort(np.argsort(order)[edges], axis=1).T
    if n * float(band := max((high - low).max(), 32)) ** 2 > _MAX_BAND_WORK / 4 or n * band > 1e8:
        return None
    joined, degrees = joined[order][:, order], joined.sum(1)[order]
    grounded = np.unique(csgraph.connected_components(joined)[1], return_index=True)[1]
    degrees[grounded] += 1
    laplacian = (diags_array(degrees) - joined).tocsr()
    blocks = [slice(start, start + band) for start in range(0, n, band)]
    inverses, carried = [], 0.0
    for own, after in zip(blocks, [*blocks[1:], slice(0, 0)], strict=True):
        deadline.check()
        inverses.append(np.linalg.inv(laplacian[own, own].toarray() - carried))
        carried = laplacian[after, own] @ (laplacian[after, own] @ inverses[-1]).T
    diagonal, between, later = np.zeros(n), np.zeros(len(edges)), np.zeros((0, 0))
    by_block = np.argsort(low, kind="stable")
    for own in reversed(blocks):
        deadline.check()
        inverse, after = inverses.pop(), slice(own.stop, own.stop + len(later))
        reach = (laplacian[after, own] @ inverse).T
        rows = np.hstack([inverse + reach @ later @ reach.T, -reach @ later])
        later = rows[:, : len(inverse)]
        diagonal[own] = later.diagonal()
        here = by_block[slice(*np.searchsorted(low, [own.start, own.stop], sorter=by_block))]
        between[here] = rows[low[here] - own.start, high[here] - own.start]
    return np.minimum(diagonal[low] + diagonal[high] - 2 * between, 1)
