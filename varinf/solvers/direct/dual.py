"""The dual of a concave functional: a smooth convex function of the multipliers alone.

Each cluster gives a share α_as ≥ 0 of its counting number to each of its links, so that

    c'_a = c_a − Σ_s α_as > 0,    c'_s = c_s + Σ_a α_as > 0.

On the constraints the entropy is then Σ c'_r H(b_r) + Σ α_as H(b_a | s), and each term has a closed
conjugate. With ψ_a = exp((θ_a − Σ_s λ_as) / c_a) and Z_a its sum, for any λ,

    max F ≤ D(λ) = Σ_a c'_a ln Z_a + Σ_s c'_s ln Z_s,

where Z_s is the sum of ψ_s = exp((θ_s + Σ_a (λ_as + α_as ln marg_s ψ_a)) / c'_s). At the beliefs
b_r = ψ_r / Z_r, the Lagrangian is J = D + Σ α_as KL(b_s ‖ marg_s b_a), so it is an upper bound too.
"""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, cast

import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, Floats
from varinf._base.errors import InputError
from varinf._base.precision import any_traced
from varinf.functionals.functional import Functional
from varinf.functionals.point import Beliefs, Multipliers, Point
from varinf.functionals.regional import RegionFunctional
from varinf.functionals.stationarity import Update, incoming_of
from varinf.operator.domains import SUM, finite_or_zero, scaled
from varinf.solvers.base import Solver
from varinf.solvers.direct.unconstrained import Unconstrained

_LEAST_SLACK = 1e-7
"""A c' below this cannot be told from 0 by the linear programme that finds the shares."""


class _Terms(NamedTuple):
    """The value of D, and the logs of b_s before they are normalised."""

    value: Array
    log_sepsets: Array


@dataclass(frozen=True)
class Dual(Unconstrained):
    """Minimise the dual of a concave functional. There are no constraints, and no local minima.

        max F ≤ D(λ) ≤ run.log_z    at every step

    Args:
        optimizer: any optax optimiser, or a `solvers.NamedOptimizer`; by default L-BFGS.
        adapt: as for `Gradient`.

    Returns:
        A solver for functionals whose counting numbers show them to be strictly concave: clique
        trees, TRW, and Bethe on a forest. It refuses others.

    Example:
        >>> import varinf as vi
        >>> trw = vi.TreeReweighted(vi.examples.misconception())
        >>> early, last = vi.solve(trw, Dual(), max_steps=3), vi.solve(trw, Dual())
        >>> print(early.log_z > last.log_z, last.kind, round(last.log_z, 4))
        True upper 17.442

    Source:
        Globerson and Jaakkola (2007); Heskes (2006) for the shares.
    """

    shares: Array = field(default=None, init=False, repr=False, compare=False)

    leaves: ClassVar = ("optimizer", "shares")
    name: ClassVar[str] = "dual"

    @property
    def implies_clusters(self) -> bool:
        return True

    def prepare(self, functional: Functional) -> Solver:
        if not functional.has_messages:
            raise InputError("Dual needs a concave functional of tables and counting numbers alone")
        if self.shares is not None and any_traced(functional.counts):
            return self
        return self.replace(shares=_shares(cast(RegionFunctional, functional)))

    def loss(self, functional: Functional, parameters: Array) -> Array:
        """D(λ)."""
        return self._terms(cast(RegionFunctional, functional), parameters).value

    def encode(self, functional: Functional, start: Point) -> Array:
        return start.multipliers.links

    def decode(self, functional: Functional, parameters: Array) -> Point:
        logs = self._terms(cast(RegionFunctional, functional), parameters).log_sepsets
        sepsets = functional.operator.sepsets.softmax(logs)
        return Point(Beliefs(None, sepsets), Multipliers(parameters))

    def _terms(self, functional: RegionFunctional, multipliers: Array) -> _Terms:
        operator = functional.operator
        shares = jnp.asarray(self.shares, multipliers.dtype)
        given = SUM.segments(shares, operator.link_clusters, operator.clusters.count)
        cluster_counts = functional.counts.clusters - given
        sepset_counts = functional.counts.sepsets + operator.sum_over_links(shares)

        update = Update.of(functional)
        incoming = incoming_of(functional, Multipliers(multipliers))
        outgoing = update.outgoing(incoming)
        terms = multipliers + operator.links.expand(shares) * finite_or_zero(incoming + outgoing)
        logs = operator.collect(SUM, jnp.asarray(functional.sepset_tables), terms)
        logs = scaled(logs, operator.sepsets.expand(1 / sepset_counts))

        clusters = jnp.sum(cluster_counts * update.log_totals(incoming, outgoing))
        sepsets = jnp.sum(sepset_counts * operator.sepsets.log_sum(logs))
        return _Terms(functional.constant + clusters + sepsets, logs)


def _shares(functional: RegionFunctional) -> Floats:
    """α for each link, such that the least c' is as large as it can be."""
    from scipy.optimize import linprog
    from scipy.sparse import coo_array, hstack

    operator = functional.layout.operator
    clusters = operator.clusters.count
    links = operator.links.count
    if not functional.weighted:  # Known from the graph, even under a transformation.
        degrees = np.bincount(operator.link_sepsets, minlength=operator.sepsets.count)
        counts = np.concatenate([np.ones(clusters), 1 - degrees])
    elif any_traced(functional.counts):
        raise InputError("Dual must see the counting numbers: `prepare` it outside jit or vmap")
    else:
        counts = np.concatenate(functional.counts).astype(float)

    # c' = c − spent @ α. The last unknown is the least c'.
    rows = np.concatenate([operator.link_clusters, clusters + operator.link_sepsets])
    columns = np.tile(np.arange(links), 2)
    spent = coo_array((np.repeat([1.0, -1.0], links), (rows, columns)), (len(counts), links))
    if not len(counts):
        return np.zeros(0)
    costs = np.append(np.zeros(links), -1)
    found = linprog(costs, hstack([spent, np.ones((len(counts), 1))]), counts)
    shares = np.maximum(found.x[:-1], 0) if found.success else np.zeros(links)
    if (counts - spent.tocsr() @ shares).min() < _LEAST_SLACK:
        raise InputError(
            "Dual needs a strictly concave functional, such as a clique tree or TreeReweighted; "
            f"the counting numbers of this {functional.label} do not show it to be one"
        )
    return shares
