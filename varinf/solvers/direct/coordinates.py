"""Beliefs as one flat vector of unconstrained parameters."""

import jax.numpy as jnp
from jax import lax

from varinf._base.arrays import Array
from varinf.functionals.functional import Functional
from varinf.functionals.point import Beliefs
from varinf.operator.domains import LOG, PLAIN, SUM, least_belief, log_or_zero
from varinf.operator.operator import Operator
from varinf.operator.segments import Segments


def joined(beliefs: Beliefs) -> Array:
    """The clusters' entries, then the sepsets'."""
    return jnp.concatenate(beliefs)


def split(functional: Functional, vector: Array) -> Beliefs:
    """The inverse of `joined`."""
    size = functional.operator.clusters.size
    return Beliefs(vector[:size], vector[size:])


def degrees(operator: Operator, like: Array) -> Beliefs:
    """At each entry, the number of links of its region."""
    ones = jnp.ones(operator.links.count, like.dtype)
    ends = (operator.link_clusters, operator.link_sepsets)
    parts = zip(operator.regions, ends, strict=True)
    return Beliefs(*(tables.expand(SUM.segments(ones, end, tables.count)) for tables, end in parts))


def from_roots(tables: Segments, live: Array, roots: Array) -> Array:
    """b = t² / Σ t² in each table."""
    roots = _held_if_alone(tables, live, roots)
    squares = jnp.maximum(roots**2, least_belief(roots))
    return tables.normalize(PLAIN, jnp.where(live, squares, 0))


def from_logits(tables: Segments, live: Array, logits: Array) -> Array:
    """b = exp t / Σ exp t in each table."""
    return jnp.where(live, jnp.exp(log_softmax(tables, live, logits)), 0)


def log_softmax(tables: Segments, live: Array, logits: Array) -> Array:
    """ln b at the live entries, no lower than that of `least_belief`; and 0 at the others."""
    logits = _held_if_alone(tables, live, logits)
    logs = tables.normalize(LOG, jnp.where(live, logits, -jnp.inf))
    return jnp.where(live, jnp.maximum(logs, jnp.log(least_belief(logits))), 0)


def log_ratios(operator: Operator, marginals: Array, sepsets: Array) -> Array:
    """ln marg_s(b_a) − ln b_s on each link; 0 at the entries ruled out."""
    return log_or_zero(marginals) - operator.select(log_or_zero(sepsets))


def _held_if_alone(tables: Segments, live: Array, parameters: Array) -> Array:
    """A table with one live entry cannot move. Its gradient is made exactly 0, not rounding."""
    has_choice = tables.expand(tables.sum(jnp.asarray(live, parameters.dtype))) > 1
    return jnp.where(has_choice, parameters, lax.stop_gradient(parameters))
