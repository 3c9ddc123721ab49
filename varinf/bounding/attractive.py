"""The models on which the Bethe functional is a lower bound.

If every variable is binary and every edge favours agreement, θ(0,0) + θ(1,1) ≥ θ(0,1) + θ(1,0),
then the maximum of F_Bethe is at most ln Z, and so is its value at any consistent beliefs. Swapping
the two states of a variable changes neither F_Bethe nor Z, so it is enough that some swaps make
every edge favour agreement.

Source: Ruozzi (2012), The Bethe partition function of log-supermodular graphical models.
"""

import numpy as np
from scipy.sparse import coo_array, csgraph

from varinf.elimination.factors import Factors


def is_attractive(factors: Factors) -> bool:
    """Whether the model is binary and pairwise, and some swaps make every edge favour agreement."""
    scopes = factors.scopes
    if factors.counts.max(initial=0) != 2 or scopes.arities.max() != 2:
        return False
    is_edge = scopes.arities == 2
    tables = factors.logs[np.repeat(is_edge, factors.sizes)].reshape(-1, 4)
    agreeing = tables[:, 0] + tables[:, 3]
    differing = tables[:, 1] + tables[:, 2]
    coupled = agreeing != differing
    first, second = scopes.take(is_edge).members.reshape(-1, 2)[coupled].T
    repulsive = (agreeing < differing)[coupled]

    # Vertex v stands for "v is left as it is", and n + v for "v is swapped". Each edge joins the
    # choices that make it attractive. Good swaps exist unless a path joins v to n + v.
    n = len(factors.counts)
    if_left = np.where(repulsive, second + n, second)
    if_swapped = np.where(repulsive, second, second + n)
    ends = (np.append(first, first + n), np.append(if_left, if_swapped))
    graph = coo_array((np.ones(len(ends[0])), ends), shape=(2 * n, 2 * n))
    _, component = csgraph.connected_components(graph, directed=False)
    return bool((component[:n] != component[n:]).all())
