"""Bounds from message passing that hold wherever the messages are, converged or not.

Above, `certificate` gives the argument for TRW. Below, `attractive` gives it for Bethe.
"""

import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, Floats
from varinf._base.errors import InputError
from varinf._base.precision import compiled
from varinf.bounding.bound import Bound, margin
from varinf.elimination.factors import Factors
from varinf.functionals import Beliefs, Functional, Multipliers, value
from varinf.functionals.stationarity import Update, incoming_of, link_counts
from varinf.models.results import Kind
from varinf.operator.domains import LOG, MAX, SUM, finite_or_zero

# Sums and differences of probabilities that are multiples of this are exact in float64.
_GRID = 2.0**-50


def certificate(functional: Functional, multipliers: Multipliers) -> Array:
    """An upper bound on ln Z from any multipliers of `TreeReweighted`, converged or not.

    With the beliefs b that they imply, θ ≤ C + Σ_i ln b_i + Σ_a ρ_a ln(b_a / Π_{i∈a} b_i). Summing
    each forest from its leaves, Jensen's inequality gives

        ln Z ≤ C + Σ_a ρ_a max_{i∈a} max_{x_i} ln(marg_i(b_a) / b_i),

    which at a fixed point is the TRW value. Rounding is allowed for.
    """
    if functional.kind != Kind.UPPER:
        raise InputError("a certificate needs TreeReweighted with weights known to be valid")
    return _certificate(functional, multipliers)


@compiled
def _certificate(functional: Functional, multipliers: Multipliers) -> Array:
    operator, update, counts = functional.operator, Update.of(functional), functional.counts
    clusters, sepsets, links = operator.clusters, operator.sepsets, operator.links
    incoming = incoming_of(functional, multipliers)
    outgoing = update.outgoing(incoming)
    beliefs = finite_or_zero(sepsets.normalize(LOG, update.sepsets(outgoing)))
    prices = -link_counts(functional) * finite_or_zero(incoming)
    own = sepsets.expand(counts.sepsets) * beliefs
    spare = sepsets.reduce(MAX, operator.collect(SUM, functional.tables.sepsets, prices) - own)
    # A cluster's normaliser would enter C and leave its marginals, so it is never taken.
    ratios = links.reduce(MAX, incoming + outgoing - operator.select(beliefs))
    worst = MAX.segments(ratios, operator.link_clusters, clusters.count)
    size = sum(jnp.abs(x).sum() for x in (worst, spare, prices, own)) + links.count
    bound = functional.constant + jnp.sum(counts.clusters * worst) + spare.sum()
    return bound + 1000 * jnp.finfo(bound.dtype).eps * size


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
