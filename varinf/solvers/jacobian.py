"""The linear system of one `SparseNewton` step, formed and solved on the host."""

from typing import NamedTuple

import numpy as np

from varinf._base.arrays import Array, Floats, Ints
from varinf.operator.layout import Incidence

NEGLIGIBLE = 1e-12
"""A belief below this no longer shows in the residual."""
_FADED_SHIFT = 1e-3
_MESSAGE_DAMPING = 0.3


class System(NamedTuple):
    """The equations' values, and what their Jacobian is made of.

    Attributes:
        gaps: the equations, on the link entries and then the sepset entries.
        conditionals: for each pair of the incidence, b_a(entry | the link's entry).
        marginals: on the link entries, as are `link_counts` (c_a) and `link_tables` (their link).
        beliefs: on the sepset entries, as are `sepset_counts`, `sepset_tables` and `live`.
    """

    gaps: Array
    conditionals: Array
    marginals: Array
    link_counts: Array
    link_tables: Array
    beliefs: Array
    sepset_counts: Array
    sepset_tables: Array
    live: Array


def newton_move(system: System, incidence: Incidence, shift: float) -> Floats:
    """Solve the shifted linear system; NaN if it is singular."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    def matrix(
        values: Floats, rows: Ints, columns: Ints, shape: tuple[int, int]
    ) -> sparse.csr_array:
        return sparse.csr_array((values.astype(float), (rows, columns)), shape=shape)

    def averaging(table: Ints, weights: Floats) -> sparse.csr_array:
        """Replaces each entry by the weighted mean of its table."""
        members = matrix(
            np.ones(len(table)), np.arange(len(table)), table, (len(table), table[-1] + 1)
        )
        return members @ (members.T @ sparse.diags_array(weights.astype(float)))

    (entries, slots, copies), sepsets = incidence, len(system.live)
    links = len(copies)
    shape, shift = (links, entries.max() + 1), float(shift)
    response = (
        matrix(system.conditionals, slots, entries, shape)
        @ matrix(np.ones(len(slots)), slots, entries, shape).T
    )
    link_mean = averaging(system.link_tables, system.marginals)
    sepset_mean = averaging(system.sepset_tables, system.beliefs)
    select = matrix(system.live[copies], np.arange(links), copies, (links, sepsets))
    centre, counts = sparse.eye_array(sepsets) - sepset_mean, system.sepset_counts.astype(float)
    counts = counts + min(shift, 1) * np.maximum(-counts, 0)
    # Entries that no longer matter stay damped, since their equations may have no solution.
    damping = _MESSAGE_DAMPING * shift + _FADED_SHIFT * (system.beliefs < NEGLIGIBLE)
    counts += damping
    # The means pin each table's free constant; a dead entry's row is the identity.
    own = (
        response
        - link_mean @ response
        + link_mean
        + sparse.diags_array((damping + 1 - system.live)[copies])
    )
    inner = centre @ sparse.diags_array(np.where(system.live > 0, counts, 1)) + sepset_mean
    prices = centre @ select.T @ sparse.diags_array(system.link_counts.astype(float))
    try:
        factors = splu(
            sparse.block_array([[own, -select @ centre], [-prices, -inner]], format="csc")
        )
    except RuntimeError:
        return np.full(links + sepsets, np.nan)
    return factors.solve(-system.gaps.astype(float)) * np.append(system.live[copies], system.live)  # type: ignore[no-any-return]
