"""Bounds from message passing that hold wherever the messages are, converged or not.

Above, `certificate` gives the argument for TRW. Below, `attractive` gives it for Bethe.
"""

from typing import cast

import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, Floats
from varinf._base.errors import InputError
from varinf._base.precision import compiled
from varinf.bounding.bound import Bound, margin
from varinf.elimination.factors import Factors
from varinf.functionals import (
    Beliefs,
    Functional,
    Multipliers,
    RegionFunctional,
    messages_from_multipliers,
    value,
)
from varinf.functionals.certificates import certify

# Sums and differences of probabilities that are multiples of this are exact in float64.
_GRID = 2.0**-50
# Far more roundings than any term of the certificate goes through.
_ROUNDINGS = 1000


def certificate(functional: Functional, multipliers: Multipliers) -> Array:
    """An upper bound on ln Z from any multipliers of `TreeReweighted`, converged or not.

    `functionals.certificates` gives the argument. At a fixed point the bound is the TRW value.
    Rounding is allowed for.
    """
    if not functional.premises.forest_average:
        raise InputError("a certificate needs TreeReweighted with weights known to be valid")
    return _certificate(functional, multipliers)


@compiled
def _certificate(functional: Functional, multipliers: Multipliers) -> Array:
    messages = messages_from_multipliers(functional, multipliers)
    found = certify(cast(RegionFunctional, functional), messages)
    return found.upper + _ROUNDINGS * jnp.finfo(messages.dtype).eps * found.magnitude


def trw_bound(factors: Factors, functional: Functional, multipliers: Multipliers) -> Bound:
    """An upper bound from any multipliers of `TreeReweighted(factors.model)`."""
    upper = float(certificate(functional, multipliers))
    return Bound("tree-reweighted", upper=upper + margin(factors))


def bethe_bound(factors: Factors, functional: Functional, beliefs: Beliefs) -> Bound:
    """A lower bound from any beliefs of `Bethe(factors.model)`, if the model `is_attractive`.

    The theorem is about consistent beliefs, so they are first made consistent.
    """
    lower = float(value(functional, _consistent(functional, beliefs)))
    return Bound("attractive Bethe", lower=lower - margin(factors))


def _consistent(functional: Functional, beliefs: Beliefs) -> Beliefs:
    """Binary pairwise beliefs with the same sepsets, and the nearest b(1, 1) that fits them."""
    operator = functional.operator
    ones = _on_grid(beliefs.sepsets[1::2])
    edges = operator.link_sepsets[np.argsort(operator.link_clusters, kind="stable")].reshape(-1, 2)
    first, second = ones[edges].T

    # Given its two marginals, an edge's belief is fixed by b(1, 1), which has this range.
    least = np.maximum(first + second - 1, 0)
    most = np.minimum(first, second)
    both = np.clip(_on_grid(beliefs.clusters[3::4]), least, most)
    # A zero in the table must get no mass, which is possible only at one end of the range.
    zero_00, zero_01, zero_10, zero_11 = ~functional.live.clusters.reshape(-1, 4).T
    both = np.select([zero_01 | zero_10, zero_00 | zero_11], [most, least], both)

    clusters = np.stack([1 - first - second + both, second - both, first - both, both], 1)
    sepsets = np.stack([1 - ones, ones], 1)
    return Beliefs(clusters.ravel(), sepsets.ravel())


def _on_grid(probabilities: Array) -> Floats:
    return np.round(np.asarray(probabilities) / _GRID) * _GRID
