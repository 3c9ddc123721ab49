"""A functional's regions as plain factors, for the diagnostics that work on the host."""

import numpy as np

from varinf._base.arrays import Floats
from varinf._base.errors import ImpossibleError, InputError
from varinf.elimination.factors import Factors
from varinf.functionals import Beliefs, Functional


def require_possible(functional: Functional) -> None:
    """With Z = 0 a functional's tables are placeholders, about which nothing should be said."""
    if functional.constant == -np.inf:
        raise ImpossibleError


def require_regions(functional: Functional) -> None:
    """Refuse mean field, whose beliefs are conditionals."""
    require_possible(functional)
    if functional.conditionals is not None:
        raise InputError("mean field's beliefs are a distribution, consistent by construction")


def flat(beliefs: Beliefs) -> Floats:
    """The clusters, then the sepsets, as one float64 vector."""
    return np.concatenate([np.asarray(part, float) for part in beliefs])


def split(functional: Functional, values: Floats) -> Beliefs:
    """The inverse of `flat`."""
    return Beliefs(*np.split(values, [functional.operator.clusters.size]))


def region_factors(functional: Functional) -> Factors:
    """θ on every region, laid out like `flat`."""
    require_regions(functional)
    layout, structure = functional.layout, functional.layout.structure
    graph = layout.graph
    scopes = graph.clusters.take(layout.cluster_order) + graph.sepsets.take(layout.sepset_order)
    return Factors(scopes.within(structure.free), structure.cardinalities, flat(functional.tables))
