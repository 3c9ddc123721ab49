"""Bounds from message passing that hold at every step: TRW above, and attractive Bethe below."""

import time
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, Floats
from varinf._base.errors import InputError
from varinf._base.precision import compiled
from varinf.bounding.side import Bound, Track
from varinf.elimination.factors import Factors
from varinf.functionals import Beliefs, Bethe, Functional, Multipliers, TreeReweighted, value
from varinf.functionals.stationarity import Update, incoming_of, link_counts
from varinf.models.results import Kind
from varinf.operator.domains import LOG, MAX, SUM, finite_or_zero
from varinf.solvers import FixedPoint, Solution, solve

_ROUND_SECONDS = 0.2
_MAX_SWEEPS = 20_000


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


def reweighted_track(factors: Factors) -> Track:
    """The certificate of TRW's messages as they settle."""
    functional = TreeReweighted(factors.model)
    for run in _rounds(functional):
        bound = float(certificate(functional, run.multipliers)) + factors.rounding
        yield Bound(Kind.UPPER, bound, "tree-reweighted")


def bethe_track(factors: Factors) -> Track:
    """On a binary attractive model, F_Bethe ≤ ln Z at any consistent beliefs (Ruozzi 2012)."""
    functional = Bethe(factors.model)
    for run in _rounds(functional):
        bound = float(value(functional, _consistent(functional, run.beliefs))) - factors.rounding
        yield Bound(Kind.LOWER, bound, "attractive Bethe")


def _rounds(functional: Functional) -> Iterator[Solution]:
    run, sweeps, total = None, 20, 0
    while total < _MAX_SWEEPS and (run is None or run.status in ("max-steps", "oscillating")):
        began = time.perf_counter()
        run = solve(functional, FixedPoint(), start=run, max_steps=sweeps)
        total, quick = total + sweeps, time.perf_counter() - began < _ROUND_SECONDS
        sweeps *= 2 if quick else 1
        yield run


def _consistent(functional: Functional, beliefs: Beliefs) -> Beliefs:
    """Binary pairwise beliefs with the same sepsets, and the nearest b(1, 1) that fits them."""
    operator = functional.operator
    # On this grid, sums and differences of probabilities are exact.
    ones: Floats = np.round(beliefs.sepsets[1::2] * 2.0**50) / 2.0**50
    first, second = (
        ones[operator.link_sepsets[np.argsort(operator.link_clusters, kind="stable")]]
        .reshape(-1, 2)
        .T
    )
    least, most = np.maximum(first + second - 1, 0), np.minimum(first, second)
    both = np.clip(np.round(beliefs.clusters[3::4] * 2.0**50) / 2.0**50, least, most)
    dead = ~functional.live.clusters.reshape(-1, 4)
    both = np.select([dead[:, 1] | dead[:, 2], dead[:, 0] | dead[:, 3]], [most, least], both)
    pairs = np.stack([1 - first - second + both, second - both, first - both, both], 1)
    return Beliefs(pairs.ravel(), np.stack([1 - ones, ones], 1).ravel())
