"""A functional's regions as plain factors, for the diagnostics that work on the host."""

import numpy as np

from varinf._base.arrays import Bools, Floats
from varinf._base.errors import ImpossibleError, InputError
from varinf.elimination.factors import Factors
from varinf.functionals import Beliefs, Functional, RegionFunctional


def require_possible(functional: Functional) -> None:
    """With Z = 0 a functional's tables are placeholders, about which nothing should be said."""
    if functional.constant == -np.inf:
        raise ImpossibleError


def require_regions(functional: Functional) -> None:
    """Refuse mean field, whose beliefs are conditionals."""
    require_possible(functional)
    if not functional.holds_joints:
        raise InputError("mean field's beliefs are a distribution, consistent by construction")


def flat(beliefs: Beliefs) -> Floats:
    """The clusters, then the sepsets, as one float64 vector."""
    return np.concatenate([np.asarray(part, float) for part in beliefs])


def flat_tables(functional: Functional) -> Floats:
    """θ on every region, laid out like `flat`, without any terms that were added."""
    regions = functional.unwrapped
    if not isinstance(regions, RegionFunctional):
        raise InputError(f"this needs tables on regions, which {functional.label} does not have")
    return flat(regions.tables)


def is_propagation(functional: Functional) -> bool:
    """Whether the functional's update is plain sum-product belief propagation."""
    return (
        isinstance(functional, RegionFunctional) and functional.closed and not functional.weighted
    )


def split(functional: Functional, values: Floats) -> Beliefs:
    """The inverse of `flat`."""
    return Beliefs(*np.split(values, [functional.operator.clusters.size]))


def links_on_loops(functional: Functional) -> Bools:
    """Which links are left when the graph's tree-like branches are cut off.

    A message passes along a branch only once, so branches add only zeros to a Jacobian's spectrum.
    But rounding lifts a zero of multiplicity k to the k-th root of 1e-16.
    """
    graph = functional.layout.graph
    ends = graph.links + np.array([0, len(graph.clusters)])
    degrees = np.bincount(ends.ravel())
    # The exclusive or of a node's link numbers is its last link's, once the others are gone.
    last_link = np.zeros(len(degrees), int)
    np.bitwise_xor.at(last_link, ends.ravel(), np.arange(len(ends)).repeat(2))
    kept = np.ones(len(ends), bool)
    leaves = np.flatnonzero(degrees == 1).tolist()
    while leaves:
        leaf = leaves.pop()
        if degrees[leaf] == 0:
            continue
        link = last_link[leaf]
        kept[link] = False
        for node in ends[link].tolist():
            degrees[node] -= 1
            last_link[node] ^= link
            if degrees[node] == 1:
                leaves.append(node)
    return kept


def region_factors(functional: Functional) -> Factors:
    """θ on every region, laid out like `flat`."""
    require_regions(functional)
    layout = functional.layout
    structure = layout.structure
    graph = layout.graph
    scopes = graph.clusters.take(layout.cluster_order) + graph.sepsets.take(layout.sepset_order)
    return Factors(scopes.within(structure.free), structure.cardinalities, flat_tables(functional))
