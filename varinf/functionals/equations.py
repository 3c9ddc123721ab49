"""The energy functional and its Lagrangian. Differentiate them freely.

With clusters a, sepsets s, log tables θ and counting numbers c, over all regions r of both kinds:

    F(b)    = Σ_r ⟨b_r, θ_r⟩ + Σ_r c_r H(b_r)
    J(b, λ) = F(b) − Σ_r λ_r (Σ b_r − 1) − Σ_{a,s} ⟨λ_as, marg_s(b_a) − b_s⟩
"""

import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf._base.errors import InputError
from varinf._base.precision import compiled
from varinf.functionals.functional import Functional
from varinf.functionals.point import Beliefs, Multipliers


@compiled
def energy(functional: Functional, beliefs: Beliefs) -> Array:
    """The expected log weight of an assignment under the beliefs.

        Σ_r ⟨b_r, θ_r⟩

    Args:
        functional: holds the log tables θ.
        beliefs: flat, as a `Solution` has them.

    Returns:
        A scalar, with any terms that `plus` added. It is -inf if a belief touches a zero.

    Example:
        >>> import varinf as vi
        >>> tree = vi.FactoredEnergy(vi.examples.misconception())
        >>> print(round(energy(tree, vi.solve(tree).beliefs), 4))
        14.6845

    Source:
        Koller and Friedman (2009), section 11.1.2.
    """
    require_shapes(functional, beliefs)
    return functional.energy(beliefs)


@compiled
def entropy(functional: Functional, beliefs: Beliefs) -> Array:
    """The entropy that the functional assigns to the beliefs. On a clique tree it is the true one.

        Σ_r c_r H(b_r),    H(b) = −Σ b ln b,    0 ln 0 = 0

    Args:
        functional: holds the counting numbers c, or an entropy of its own.
        beliefs: flat, as a `Solution` has them.

    Returns:
        A scalar, in nats.

    Example:
        >>> import varinf as vi
        >>> tree = vi.FactoredEnergy(vi.examples.misconception())
        >>> print(round(entropy(tree, vi.solve(tree).beliefs), 4))
        1.1054

    Source:
        Koller and Friedman (2009), section 11.2.
    """
    require_shapes(functional, beliefs)
    return functional.entropy(beliefs)


@compiled
def value(functional: Functional, beliefs: Beliefs) -> Array:
    """The energy functional, whose maximum over consistent beliefs stands for ln Z.

        F(b) = energy + entropy

    Args:
        functional: what is evaluated.
        beliefs: flat. They need not be consistent, but F says nothing about ln Z unless they are.

    Returns:
        A scalar.

    Example:
        >>> import varinf as vi
        >>> tree = vi.FactoredEnergy(vi.examples.misconception())
        >>> print(round(value(tree, vi.solve(tree).beliefs), 4))
        15.7898

    Source:
        Koller and Friedman (2009), sections 11.1.2 and 11.2.
    """
    require_shapes(functional, beliefs)
    return functional.energy(beliefs) + functional.entropy(beliefs)


@compiled
def constraints(functional: Functional, beliefs: Beliefs) -> Multipliers:
    """How far the beliefs are from being calibrated and normalised.

        marg_s(b_a) − b_s    on each link,    Σ b_r − 1    on each region

    Args:
        functional: holds the links.
        beliefs: flat, as a `Solution` has them.

    Returns:
        The gaps, laid out like their multipliers.

    Example:
        >>> import varinf as vi
        >>> bethe = vi.Bethe(vi.examples.misconception())
        >>> print(abs(constraints(bethe, vi.solve(bethe).beliefs).links).max() < 1e-9)
        True

    Source:
        Koller and Friedman (2009), section 11.2.
    """
    require_shapes(functional, beliefs)
    return functional.constraints(beliefs)


@compiled
def lagrangian(functional: Functional, beliefs: Beliefs, multipliers: Multipliers) -> Array:
    """The functional with a price on each constraint. Solvers look for its stationary points.

        J(b, λ) = F(b) − ⟨λ, constraints(b)⟩

    Args:
        functional: what is evaluated.
        beliefs: flat, as a `Solution` has them.
        multipliers: one for each constraint.

    Returns:
        A scalar. At consistent beliefs it is F(b).

    Example:
        >>> import varinf as vi
        >>> bethe = vi.Bethe(vi.examples.misconception())
        >>> run = vi.solve(bethe)
        >>> print(round(lagrangian(bethe, run.beliefs, run.multipliers), 6))
        16.867026

    Source:
        Koller and Friedman (2009), section 11.2.1.
    """
    require_shapes(functional, beliefs, multipliers)
    pairs = zip(multipliers, functional.constraints(beliefs), strict=True)
    prices = sum(jnp.sum(price * gap) for price, gap in pairs)
    return functional.energy(beliefs) + functional.entropy(beliefs) - prices


def require_shapes(
    functional: Functional, beliefs: Beliefs, multipliers: Multipliers | None = None
) -> None:
    """Refuse vectors that are not laid out for this functional's regions."""
    import chex  # It takes 0.1 s, which a plain solve is spared.

    operator = functional.operator
    expected = {"sepset beliefs": (beliefs.sepsets, operator.sepsets.size)}
    if beliefs.clusters is not None:
        expected["cluster beliefs"] = (beliefs.clusters, operator.clusters.size)
    if multipliers is not None:
        expected["multipliers"] = (multipliers.links, operator.links.size)
    for name, (vector, size) in expected.items():
        chex.assert_shape(
            vector,
            (size,),
            custom_message=f"these {name} are from other regions",
            exception_type=InputError,
        )
