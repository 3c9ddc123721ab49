"""Bounds on ln Z that hold for any messages, when the counting numbers come from forests.

Any multipliers reparameterise the model. With b_a the cluster beliefs that they imply and b_s any
distributions on the sepsets,

    θ(x) = C(x) + Σ_s ln b_s + Σ_a c_a ln(b_a / Π_{s ∈ a} b_s),

where C(x) is a sum of one term for each sepset. It is constant if b_s fits the multipliers too.

Above: sum each forest from its leaves. A cluster contributes at most the largest marg_s(b_a) / b_s
on the link to its parent, and Jensen's inequality averages over the forests. So

    ln Z ≤ max C + Σ_a c_a max_{s ∈ a} max_{x_s} ln(marg_s(b_a) / b_s).

Below, on one forest: pass mass from the roots outward, and drop whatever exceeds the next region's
belief. A link loses at most the total variation between marg_s(b_a) and b_s. So

    ln Z ≥ min C + ln(1 − Σ_links total variation).

Both are tight at a fixed point. The first sees a growing belief however small it is.
"""

from typing import NamedTuple

import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf.functionals.regional import RegionFunctional
from varinf.functionals.stationarity import Update, multipliers_of
from varinf.operator.domains import LOG, MAX, SUM, finite_or_zero, log_or_minus_inf


class Certificate(NamedTuple):
    """The two bounds, and the magnitude of the terms behind them, which sets their rounding."""

    lower: Array
    upper: Array
    magnitude: Array


def certify(functional: RegionFunctional, messages: Array) -> Certificate:
    """From any log messages out of the clusters. Each side holds only on its `Premises`."""
    operator = functional.operator
    sepsets = operator.sepsets
    links = operator.links
    counts = functional.counts
    update = Update.of(functional)

    # These sepset beliefs fit the multipliers, so only messages that grow raise the upper bound.
    messages = links.shifted(messages)
    beliefs = sepsets.normalize(LOG, update.sepsets(messages))
    incoming = LOG.over(operator.select(beliefs), messages)
    outgoing = update.outgoing(incoming)
    totals = update.log_totals(incoming, outgoing)
    marginals = links.normalize(LOG, incoming + outgoing)

    prices = multipliers_of(functional, incoming).links
    own = sepsets.expand(counts.sepsets) * finite_or_zero(beliefs)
    remainders = operator.collect(SUM, functional.sepset_tables, prices) - own
    most = sepsets.reduce(MAX, remainders)
    least = -sepsets.reduce(MAX, jnp.where(functional.live_sepsets, -remainders, -jnp.inf))
    base = functional.constant + jnp.sum(counts.clusters * totals)

    # Both tables sum to 1, so the largest log ratio is at least 0, as it is with no link.
    ratios = links.reduce(MAX, LOG.over(marginals, operator.select(beliefs)))
    worst = MAX.scatter(jnp.zeros_like(totals), operator.link_clusters, ratios)
    variation = jnp.abs(jnp.exp(marginals) - operator.select(jnp.exp(beliefs))).sum() / 2
    return Certificate(
        lower=base + least.sum() + log_or_minus_inf(jnp.maximum(1 - variation, 0)),
        upper=base + most.sum() + jnp.sum(counts.clusters * worst),
        magnitude=sum(
            jnp.abs(x).sum() for x in (open_links(functional), base, totals, most, prices, own)
        ),
    )


def open_links(functional: RegionFunctional) -> Array:
    """How many links have more than one live entry. The others are certain, and add no error."""
    operator = functional.operator
    live = operator.select(functional.live_sepsets).astype(functional.constant.dtype)
    return jnp.sum(operator.links.sum(live) > 1, dtype=live.dtype)
