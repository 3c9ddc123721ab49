"""The energy functional and its Lagrangian. Differentiate them freely.

With clusters a, sepsets s, log tables θ and counting numbers c, over all regions r of both kinds:

    F(b)    = Σ_r ⟨b_r, θ_r⟩ + Σ_r c_r H(b_r)
    J(b, λ) = F(b) − Σ_r λ_r (Σ b_r − 1) − Σ_{a,s} ⟨λ_as, marg_s(b_a) − b_s⟩
"""

import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf._base.precision import compiled
from varinf.functionals.functional import Beliefs, Functional, Multipliers
from varinf.operator.domains import log_or_zero


@compiled
def energy(functional: Functional, beliefs: Beliefs) -> Array:
    """Σ_r ⟨b_r, θ_r⟩: the expected log weight, with any extra terms. It is -inf if a belief touches
    a zero."""
    extra = sum(term(_on_live(functional, beliefs)) for term in functional.extra)
    return (
        functional.constant
        + extra
        + sum(
            jnp.sum(b * jnp.where((b == 0) & (theta == -jnp.inf), 0, theta))
            for b, theta in zip(beliefs, functional.tables, strict=True)
        )
    )


@compiled
def entropy(functional: Functional, beliefs: Beliefs) -> Array:
    """Σ_r c_r H(b_r), with 0 ln 0 = 0; or the functional's own entropy, if it has one."""
    if functional.own_entropy is not None:
        return functional.own_entropy(_on_live(functional, beliefs))
    regions = functional.operator.regions
    return -sum(
        jnp.sum(segments.expand(c) * b * log_or_zero(b))
        for segments, c, b in zip(regions, functional.counts, beliefs, strict=True)
    )


@compiled
def value(functional: Functional, beliefs: Beliefs) -> Array:
    """F(b), the energy plus the entropy."""
    return energy(functional, beliefs) + entropy(functional, beliefs)


@compiled
def constraints(functional: Functional, beliefs: Beliefs) -> Multipliers:
    """marg_s(b_a) − b_s on each link and Σ b_r − 1 on each region, laid out like their
    multipliers."""
    operator = functional.operator
    b = _on_live(functional, beliefs)
    return Multipliers(
        operator.marginalize(b.clusters) - operator.select(b.sepsets),
        operator.clusters.sum(b.clusters) - 1,
        operator.sepsets.sum(b.sepsets) - 1,
    )


@compiled
def lagrangian(functional: Functional, beliefs: Beliefs, multipliers: Multipliers) -> Array:
    """J(b, λ) = F(b) − ⟨λ, constraints(b)⟩."""
    pairs = zip(multipliers, constraints(functional, beliefs), strict=True)
    return value(functional, beliefs) - sum(jnp.sum(price * gap) for price, gap in pairs)


def _on_live(functional: Functional, beliefs: Beliefs) -> Beliefs:
    """Entries that zeros rule out are not variables: they are 0, and no gradient reaches them."""
    return Beliefs(
        *(jnp.where(live, b, 0) for b, live in zip(beliefs, functional.live, strict=True))
    )
