"""Derivatives of belief propagation's fixed point with respect to potentials that are 0.

A log cannot carry them, and pruning has removed the entries that they bring to life. But in plain
numbers the update is smooth at a zero. So it is written here once more, on the unpruned tables and
to first order in the zeros, and its fixed point is differentiated implicitly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from varinf._base.arrays import Array
from varinf.functionals.functional import Functional
from varinf.functionals.judge import default_tolerance
from varinf.functionals.point import Beliefs, Point
from varinf.functionals.regional import RegionFunctional
from varinf.functionals.stationarity import messages_from_multipliers
from varinf.models.zero_derivatives import times, undefined_at_zeros
from varinf.operator.domains import MAX, SUM, finite_or_zero, largest, log_or_zero
from varinf.operator.layout import Incidence, Placement
from varinf.operator.operator import Operator
from varinf.operator.segments import Segments
from varinf.solvers.implicit import Result, differentiable, linear_solve

_MAX_SWEEPS = 10_000
"""For the messages at dead entries, which settle along chains of implications."""


class Product(NamedTuple):
    """Products of numbers of which some are 0, in a form from which a factor can be divided out.

    Attributes:
        logs: the sum of the logs of the factors that are not 0.
        zeros: how many are 0.
        slopes: the sum of those. Its value is 0, but its derivative is not.
    """

    logs: Array
    zeros: Array
    slopes: Array

    @classmethod
    def of(cls, values: Array) -> "Product":
        zero = values == 0
        return cls(log_or_zero(values), zero.astype(values.dtype), jnp.where(zero, values, 0))

    def take(self, index: Array | slice) -> "Product":
        return Product(*(part[index] for part in self))

    def times(self, index: Array, factors: "Product") -> "Product":
        """With each factor multiplied into the entry that `index` names."""
        return Product(*map(SUM.scatter, self, [index] * 3, factors))

    def over(self, factors: "Product") -> "Product":
        return Product(*map(jnp.subtract, self, factors))

    def positive_logs(self) -> Array:
        return lax.stop_gradient(jnp.where(self.zeros == 0, self.logs, -jnp.inf))

    def value(self, shift: Array) -> Array:
        """Divided by exp(shift). A product of two zeros has no first derivative."""
        scale = jnp.exp(self.logs - shift)
        slope = times(jnp.where(self.zeros == 1, scale, 0), self.slopes)
        return jnp.where(self.zeros == 0, scale, 0) + slope


class _Network(NamedTuple):
    """Belief propagation on unpruned tables. Messages sum to 1 over their live entries."""

    operator: Operator
    incidence: Incidence
    clusters: Product
    sepsets: Product
    sepset_counts: Array
    live_links: Array

    def products(self, messages: Array) -> tuple[Product, Product, Product]:
        """b_a, b_s and the messages into the clusters, none of them normalised."""
        entries, link_entries, sepset_entries = self.incidence
        outgoing = Product.of(messages)
        sepsets = self.sepsets.times(sepset_entries, outgoing)
        incoming = sepsets.take(sepset_entries).over(outgoing)
        return self.clusters.times(entries, incoming.take(link_entries)), sepsets, incoming

    def sweep(self, messages: Array) -> Array:
        entries, link_entries, _ = self.incidence
        links = self.operator.links
        clusters, _, incoming = self.products(messages)
        terms = clusters.take(entries).over(incoming.take(link_entries))
        tops = MAX.segments(terms.positive_logs(), link_entries, links.size)
        shifts = links.expand(links.reduce(MAX, jnp.where(self.live_links, tops, -jnp.inf)))
        sums = SUM.segments(terms.value(shifts[link_entries]), link_entries, links.size)
        return sums / links.expand(links.sum(jnp.where(self.live_links, sums, 0)))

    def result(self, messages: Array) -> tuple[Beliefs, Array]:
        """The beliefs, and ln Z = Σ ln Z_a + Σ c_s ln Z_s."""
        clusters, sepsets, _ = self.products(messages)
        cluster_beliefs, cluster_totals = _normalized(self.operator.clusters, clusters)
        sepset_beliefs, sepset_totals = _normalized(self.operator.sepsets, sepsets)
        log_z = cluster_totals.sum() + jnp.sum(self.sepset_counts * sepset_totals)
        return Beliefs(cluster_beliefs, sepset_beliefs), log_z


def _normalized(tables: Segments, products: Product) -> tuple[Array, Array]:
    shifts = tables.reduce(MAX, products.positive_logs())
    values = products.value(tables.expand(shifts))
    totals = tables.sum(values)
    return values / tables.expand(totals), jnp.log(totals) + shifts


def differentiable_at_zeros(
    functional: RegionFunctional, point: Point, log_z: Array, valid: Array
) -> Result:
    """`differentiable`, for belief propagation on a model whose potentials are being traced.

    The point must have its cluster beliefs. Its multipliers are held fixed as the zeros move.
    """
    assert functional.potentials is not None
    logs, zeros, placed = functional.potentials
    clean = functional.bare().replace(
        groups=placed.groups, sepset_tables=placed.sepsets, constant=placed.constant
    )
    layout = functional.layout
    possible = jnp.asarray(valid) & (placed.constant > -jnp.inf)
    context = _Context(clean, layout.incidence, layout.factors, possible)
    return _corrected(differentiable(clean, point, log_z, valid), logs, zeros, context)


class _Context(NamedTuple):
    """The functional with its zeros held fixed, its index arrays, and whether it was solved."""

    functional: Functional
    incidence: Incidence
    factors: Placement
    valid: Array


@jax.custom_jvp
def _corrected(result: Result, logs: Array, zeros: Array, context: _Context) -> Result:
    return result


@_corrected.defjvp
def _correct(primals: tuple, tangents: tuple) -> tuple[Result, Result]:
    (point, _), logs, zeros, context = primals
    (point_change, log_z_change), _, zeros_change, _ = tangents
    point, context = lax.stop_gradient((point, context))
    beliefs, log_z = _change(context, point, logs, zeros_change)
    beliefs = Beliefs(*map(jnp.add, point_change.beliefs, beliefs))
    total = Point(beliefs, point_change.multipliers), log_z_change + log_z
    # This holds to first order in the zeros, so any further derivative in them is NaN.
    first_order = 1 + undefined_at_zeros(zeros, logs)
    return _corrected(*primals), jax.tree.map(lambda change: first_order * change, total)


@jax.jit
def _change(context: _Context, point: Point, logs: Array, tangent: Array) -> tuple[Beliefs, Array]:
    """How the beliefs and ln Z move when the potentials that are 0 move by `tangent`."""
    functional, incidence, factors, valid = context
    operator = functional.operator
    split = operator.clusters.size
    live = operator.select(functional.live_sepsets)

    def network(zeros: Array) -> _Network:
        entries = Product(finite_or_zero(logs), (logs == -jnp.inf).astype(logs.dtype), zeros)
        ones = Product.of(jnp.ones(split + operator.sepsets.size + 1, logs.dtype))
        tables = ones.times(factors.targets, entries.take(factors.sources))
        return _Network(
            operator,
            incidence,
            clusters=tables.take(slice(split)),
            sepsets=tables.take(slice(split, -1)),
            sepset_counts=functional.counts.sepsets,
            live_links=live,
        )

    at_rest = jnp.zeros_like(logs)
    known = jnp.exp(messages_from_multipliers(functional, point.multipliers))
    root, settled = _with_dead_entries(lax.stop_gradient(network(at_rest)), known)

    def follow(zeros: Array) -> tuple[Beliefs, Array]:
        moved = network(zeros)
        messages = lax.custom_root(lambda m: moved.sweep(m) - m, root, lambda _, m: m, linear_solve)
        return moved.result(messages)

    change = jax.jvp(follow, (at_rest,), (tangent,))[1]
    factor = jnp.where(valid & settled, 1, jnp.nan)
    return jax.tree.map(lambda part: times(factor, part), change)


def _with_dead_entries(network: _Network, known: Array) -> tuple[Array, Array]:
    """A message need not be 0 at a dead entry: another message may be what rules it out."""
    tolerance = default_tolerance(known.dtype)

    def sweep(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        old, _, count = carry
        new = jnp.where(network.live_links, known, network.sweep(old))
        return new, largest((new - old) / jnp.where(old == 0, 1, old)), count + 1

    def unsettled(carry: tuple[Array, Array, Array]) -> Array:
        return (carry[1] > tolerance) & (carry[2] < _MAX_SWEEPS)

    start = (jnp.where(network.live_links, known, 1), jnp.ones((), known.dtype), 0)
    messages, move, _ = lax.while_loop(unsettled, sweep, start)
    return messages, move <= tolerance
