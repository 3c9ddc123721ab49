"""Messages as a solver's state: where they start, and which functionals have them."""

from typing import NamedTuple, cast

import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf._base.errors import InputError
from varinf.functionals.functional import Functional
from varinf.functionals.mean_field import MeanField
from varinf.functionals.point import Point
from varinf.functionals.regional import RegionFunctional
from varinf.functionals.stationarity import incoming_of
from varinf.operator.domains import LOG, SUM, least_belief, log_or_minus_inf, scaled

_LEAST_COUNT = 1e-3
"""Dividing by a counting number smaller than this would magnify the multipliers' errors."""


class Messages(NamedTuple):
    """The damped messages out of the clusters, and what the last sweep took in and gave out."""

    damped: Array
    incoming: Array
    outgoing: Array


def require_messages(functional: Functional, solver: str) -> RegionFunctional:
    """Refuse a functional for which stationarity gives no message update."""
    if isinstance(functional, MeanField):
        raise InputError(f"{solver} cannot take mean field, which has no messages")
    if not functional.has_messages:
        raise InputError(
            f"{solver} needs an entropy of counting numbers and a linear energy, whose "
            "stationarity has a closed form; a term of your own runs under Gradient or Newton"
        )
    return cast(RegionFunctional, functional)


def require_closed(functional: Functional, solver: str) -> RegionFunctional:
    """Refuse a functional whose messages do not determine its beliefs."""
    functional = require_messages(functional, solver)
    if not functional.closed:
        raise InputError(
            f"{solver} needs c_s + Σ c_a > 0 for every sepset, since the update divides by it; "
            "use DoubleLoop, Gradient or Newton"
        )
    return functional


def log_sepsets(functional: RegionFunctional, point: Point) -> Array:
    """ln b_s at a point. Where the belief underflowed, the multipliers still tell its log:

    c_s ln b_s = θ_s + Σ_a λ_as, up to a constant.
    """
    operator = functional.operator
    beliefs = point.beliefs.sepsets
    counts = operator.sepsets.expand(functional.counts.sepsets)
    priced = operator.collect(SUM, functional.sepset_tables, point.multipliers.links)
    usable = jnp.abs(counts) > _LEAST_COUNT
    implied = operator.sepsets.shifted(scaled(priced, 1 / jnp.where(usable, counts, jnp.inf)))
    held = log_or_minus_inf(beliefs)
    underflowed = beliefs < 2 * least_belief(beliefs)
    return jnp.where(underflowed, jnp.minimum(held, implied), held)


def log_messages(functional: RegionFunctional, sepsets: Array, point: Point) -> Array:
    """m = ln b_s − n: the messages out of the clusters that fit log beliefs and multipliers."""
    operator = functional.operator
    incoming = incoming_of(functional, point.multipliers)
    return operator.links.shifted(LOG.over(operator.select(sepsets), incoming))
