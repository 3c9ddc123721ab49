"""Belief optimisation: on a binary pairwise model, the pairs' beliefs follow from the variables'.

Given its two marginals, a pair's best belief keeps the odds ratio of its table,

    b(0, 0) b(1, 1) / (b(0, 1) b(1, 0)) = exp((θ(0, 0) + θ(1, 1) − θ(0, 1) − θ(1, 0)) / c),

which is a quadratic equation in any one entry.
"""

from dataclasses import dataclass, field
from typing import ClassVar, cast

import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, Ints
from varinf._base.errors import InputError
from varinf._base.precision import any_traced
from varinf.functionals.equations import value
from varinf.functionals.functional import Functional
from varinf.functionals.point import Beliefs, Multipliers, Point
from varinf.functionals.regional import RegionFunctional
from varinf.operator.domains import gather
from varinf.operator.layout import Layout
from varinf.solvers.base import Solver
from varinf.solvers.direct import coordinates
from varinf.solvers.direct.unconstrained import Unconstrained

_AGREEMENT = np.array([[1, -1], [-1, 1]], np.int8)
_REFUSAL = "BeliefOptimization needs Bethe or TRW on a binary pairwise model with no zeros"


@dataclass(frozen=True)
class BeliefOptimization(Unconstrained):
    """Climb F over the variables' own beliefs, with each pair's belief at its best given those.

    Every iterate is consistent, so no constraint is left. It takes Bethe, TRW and other counting
    numbers on binary pairwise models with no zeros. See Welling and Teh (2001).

    Args:
        optimizer: any optax optimiser, or a `NamedOptimizer`; by default L-BFGS.
        adapt: as for `Gradient`.
    """

    links: Array = field(default=None, init=False, repr=False, compare=False)

    leaves: ClassVar = ("optimizer", "links")
    name: ClassVar[str] = "belief-optimization"

    def prepare(self, functional: Functional) -> Solver:
        if not (functional.has_messages and functional.has_dense):
            raise InputError(_REFUSAL)
        links = _links_by_axis(functional.layout)
        if not any_traced(functional) and not np.all(functional.live.clusters):
            raise InputError(_REFUSAL)
        return self.replace(links=links)

    def loss(self, functional: Functional, parameters: Array) -> Array:
        """−F."""
        return -value(functional, self._beliefs(functional, parameters))

    def encode(self, functional: Functional, start: Point) -> Array:
        return jnp.sqrt(start.beliefs.sepsets)

    def decode(self, functional: Functional, parameters: Array) -> Point:
        beliefs = self._beliefs(functional, parameters)
        counts = functional.counts.clusters[:, None, None]
        # θ − c ln b is a sum of one term for each variable, and those are the multipliers.
        prices = _tables(functional) - counts * jnp.log(beliefs.clusters.reshape(-1, 2, 2))
        by_axis = jnp.stack([prices.mean(2), prices.mean(1)], axis=1)
        links = jnp.zeros((self.links.size, 2), prices.dtype).at[self.links].set(by_axis)
        return Point(beliefs, Multipliers(links.ravel()))

    def _beliefs(self, functional: Functional, parameters: Array) -> Beliefs:
        operator = functional.operator
        sepsets = coordinates.from_roots(operator.sepsets, functional.live_sepsets, parameters)
        singles = gather(operator.select(sepsets).reshape(-1, 2), self.links)
        first = singles[:, 0, :, None]
        second = singles[:, 1, None, :]
        couplings = (_AGREEMENT[None] * _tables(functional)).sum(
            (1, 2)
        ) / functional.counts.clusters
        log_odds = _AGREEMENT[None] * couplings[:, None, None]
        pairs = _joint(first, first[:, ::-1], second, second[:, :, ::-1], jnp.exp(log_odds))
        return Beliefs(pairs.ravel(), sepsets)


def _joint(p: Array, not_p: Array, q: Array, not_q: Array, odds: Array) -> Array:
    """The probability of both of two events, from that of each and their odds ratio.

    It solves (odds − 1) x² − linear × x + odds × p q = 0, in forms that do not cancel.
    """
    excess = odds - 1
    linear = not_p - q + odds * (p + q)
    discriminant = jnp.where(
        excess > 0,
        1 + 2 * excess * (p * not_q + q * not_p) + (excess * (p * not_q - q * not_p)) ** 2,
        linear**2 - 4 * excess * odds * p * q,
    )
    total = jnp.abs(linear) + jnp.sqrt(discriminant)
    repulsion = jnp.where(linear < 0, -excess, 1)
    return jnp.where(linear < 0, total / (2 * repulsion), 2 * odds * p * q / total)


def _tables(functional: Functional) -> Array:
    return cast(RegionFunctional, functional).tables.clusters.reshape(-1, 2, 2)


def _links_by_axis(layout: Layout) -> Ints:
    """For each cluster, its link to its first variable and its link to its second."""
    operator = layout.operator
    clusters = operator.clusters.count
    sizes = layout.region_sizes
    is_binary = (sizes[:clusters] == 4).all() and (
        sizes[clusters + operator.link_sepsets] == 2
    ).all()
    if not is_binary or operator.links.count != 2 * clusters:
        raise InputError(_REFUSAL)
    incidence = layout.incidence
    # Entry (0, 1) of a table sums into entry 0 of the first variable's link, and 1 of the second's.
    chosen = incidence.entries % 4 == 1
    link, axis = np.divmod(incidence.link_entries[chosen], 2)
    links = np.full((clusters, 2), -1, np.int32)
    links[incidence.entries[chosen] // 4, axis] = link
    if (links < 0).any():
        raise InputError(_REFUSAL)
    return links
