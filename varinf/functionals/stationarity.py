"""What ∂J = 0 says: the message update, and the residual that judges every solver.

Each line holds up to a constant. n_as = −λ_as / c_a is the log message into a cluster, and m_as the
log message out of it.

    ln b_a = θ_a / c_a + Σ_s n_as
    m_as   = ln marg_s(b_a) − n_as
    ln b_s = (θ_s + Σ_a c_a m_as) / (c_s + Σ_a c_a)
    n_as   = ln b_s − m_as

On a cluster graph this is sum-product belief propagation. Any other term of F enters through its
tangent at the current beliefs, which adds to θ.
"""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf._base.errors import InputError
from varinf._base.precision import compiled, precise
from varinf.functionals.equations import constraints, value
from varinf.functionals.functional import LEAST_TOTAL, Beliefs, Functional, Multipliers, Point
from varinf.operator.domains import LOG, SUM, Domain, finite_or_zero, gather, log_or_zero
from varinf.operator.operator import Operator
from varinf.operator.segments import STATIC


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Update:
    """The four equations for one functional, in plain numbers or in logs.

    `tables` are θ_a / c_a and θ_s / (c_s + Σ c_a), as plain numbers scaled to a largest entry of 1.
    `powers` are c_a / (c_s + Σ c_a) on each link entry, or None if all are 1.
    """

    domain: Domain = field(metadata=STATIC)
    operator: Operator
    tables: Beliefs
    powers: Array | None

    @classmethod
    def of(cls, functional: Functional, domain: Domain = LOG) -> "Update":
        if not functional.closed:
            raise InputError("here the messages depend on the beliefs too: use `linearized` first")
        operator, (clusters, sepsets), powers = functional.operator, functional.tables, None
        if functional.weighted:
            totals = total_counts(functional)
            clusters = scaled(clusters, 1 / operator.clusters.expand(functional.counts.clusters))
            sepsets = scaled(sepsets, 1 / operator.sepsets.expand(totals))
            powers = link_counts(functional) / operator.select(operator.sepsets.expand(totals))
        if domain is not LOG:
            clusters = domain.from_logs(operator.clusters.shifted(clusters))
            sepsets = domain.from_logs(operator.sepsets.shifted(sepsets))
        return cls(domain, operator, Beliefs(clusters, sepsets), powers)

    def clusters(self, incoming: Array) -> Array:
        """b_a, not normalised."""
        return self.operator.absorb(self.domain, self.tables.clusters, incoming)

    def outgoing(self, incoming: Array) -> Array:
        """m, not normalised."""
        return self.operator.send(self.domain, self.tables.clusters, incoming)

    def sepsets(self, outgoing: Array) -> Array:
        """b_s, not normalised."""
        domain, operator = self.domain, self.operator
        if self.powers is None:
            return operator.collect(domain.product, self.tables.sepsets, outgoing)
        terms = scaled(domain.to_logs(outgoing), self.powers)
        return domain.from_logs(operator.collect(SUM, domain.to_logs(self.tables.sepsets), terms))

    def incoming(self, outgoing: Array) -> Array:
        """n. In plain numbers no entry is above 1, so a product that underflows stays small."""
        incoming = self.domain.over(self.operator.select(self.sepsets(outgoing)), outgoing)
        return (
            incoming
            if self.powers is None
            else self.operator.links.normalize(self.domain, incoming)
        )


def scaled(logs: Array, factor: Array) -> Array:
    """factor × logs, where a zero stays a zero whatever the power."""
    return jnp.where(logs == -jnp.inf, -jnp.inf, factor * finite_or_zero(logs))


def link_counts(functional: Functional) -> Array:
    """c_a at each entry of each link."""
    operator = functional.operator
    if not functional.weighted:
        return 1
    return operator.links.expand(
        gather(jnp.asarray(functional.counts.clusters), operator.link_clusters)
    )


def total_counts(functional: Functional) -> Array:
    """c_s + Σ_a c_a for each sepset."""
    operator, counts = functional.operator, jax.tree.map(jnp.asarray, functional.counts)
    return SUM.scatter(
        counts.sepsets, operator.link_sepsets, gather(counts.clusters, operator.link_clusters)
    )


def masses(functional: Functional, beliefs: Beliefs) -> Array:
    """The probability that each cluster entry's table is conditional on; usually 1."""
    conditionals = functional.conditionals
    return (
        1
        if conditionals is None
        else gather(conditionals.marginals(beliefs.clusters), conditionals.above)
    )


def with_tangents(functional: Functional, sepsets: Array, counts: Array) -> Functional:
    """Raise the sepsets' counting numbers to `counts`, and put the tangent at `sepsets` in the
    place of the entropy given up. The new functional lies below the old one, and touches it
    there."""
    raised = functional.operator.sepsets.expand(counts - functional.counts.sepsets)
    logs = jnp.log(jnp.maximum(sepsets, jnp.finfo(sepsets.dtype).tiny))
    return replace(
        functional,
        tables=functional.tables._replace(sepsets=functional.tables.sepsets + raised * logs),
        counts=functional.counts._replace(sepsets=counts),
        weighted=True,
        flat_sepsets=False,
    )


@precise
def linearized(functional: Functional, beliefs: Beliefs) -> Functional:
    """A functional of tables and counting numbers alone, with the same slope at these beliefs."""
    if functional.terms:
        slopes = jax.grad(value, 1)(functional, beliefs)
        mass, regions = masses(functional, beliefs), functional.operator.regions
        slopes = slopes._replace(clusters=slopes.clusters / jnp.where(mass > 0, mass, jnp.inf))
        tables = (
            jnp.where(live, slope + segments.expand(c) * (log_or_zero(b) + 1), -jnp.inf)
            for segments, c, b, slope, live in zip(
                regions, functional.counts, beliefs, slopes, functional.live, strict=True
            )
        )
        functional = replace(functional, tables=Beliefs(*tables), extra=(), own_entropy=None)
    if functional.flat_sepsets:
        counts = functional.counts.sepsets
        counts = jnp.where(total_counts(functional) < LEAST_TOTAL, jnp.maximum(counts, 0), counts)
        functional = with_tangents(functional, beliefs.sepsets, counts)
    return functional


def incoming_of(functional: Functional, multipliers: Multipliers) -> Array:
    """n = −λ / c_a, with -inf at the entries ruled out."""
    live = functional.operator.select(functional.live.sepsets)
    return jnp.where(live, -multipliers.links / link_counts(functional), -jnp.inf)


def point_of(functional: Functional, incoming: Array, outgoing: Array | None = None) -> Point:
    """The multipliers that these log messages into the clusters are, and the beliefs they imply.

    `outgoing` spares a sweep, if the messages that `incoming` gives rise to are known.
    """
    update, operator = Update.of(functional), functional.operator
    outgoing = update.outgoing(incoming) if outgoing is None else outgoing
    beliefs = Beliefs(
        operator.clusters.softmax(update.clusters(incoming)),
        operator.sepsets.softmax(update.sepsets(outgoing)),
    )
    return Point(beliefs, Multipliers(-link_counts(functional) * finite_or_zero(incoming)))


@compiled
def completed(functional: Functional, beliefs: Beliefs, multipliers: Multipliers) -> Multipliers:
    """The same λ_as, with the normalisation multipliers that best cancel ∂J/∂b."""
    slope, operator, links = (
        jax.grad(value, 1)(functional, beliefs),
        functional.operator,
        multipliers.links,
    )
    return Multipliers(
        links,
        operator.clusters.sum(beliefs.clusters * operator.absorb(LOG, slope.clusters, -links)),
        operator.sepsets.sum(beliefs.sepsets * operator.collect(SUM, slope.sepsets, links)),
    )


@compiled
def implied_beliefs(functional: Functional, multipliers: Multipliers) -> Beliefs:
    """The beliefs that the first and third equations give for these multipliers."""
    return point_of(functional, incoming_of(functional, multipliers)).beliefs


@compiled
def messages_from_multipliers(functional: Functional, multipliers: Multipliers) -> Array:
    """The normalised log messages m out of the clusters, one table for each link."""
    outgoing = Update.of(functional).outgoing(incoming_of(functional, multipliers))
    return functional.operator.links.normalize(LOG, outgoing)


@compiled
def multipliers_from_messages(functional: Functional, messages: Array) -> Multipliers:
    """λ_as = c_a (m_as − ln b_s): on a cluster graph, minus the log message *into* the cluster."""
    return completed(functional, *point_of(functional, Update.of(functional).incoming(messages)))


@compiled
def residual(functional: Functional, beliefs: Beliefs, multipliers: Multipliers) -> Array:
    """How far a point is from stationary, as a probability.

    It is the larger of the worst violated constraint and the worst distance of a belief from the
    one that the multipliers imply. It depends on no solver, step size or parameterisation.
    """
    implied = implied_beliefs(linearized(functional, beliefs), multipliers)
    clusters = masses(functional, beliefs) * (beliefs.clusters - implied.clusters)
    gaps = [*constraints(functional, beliefs), clusters, beliefs.sepsets - implied.sepsets]
    return largest(jnp.concatenate(gaps))


def largest(gaps: Array) -> Array:
    """The largest magnitude, or inf if any is NaN."""
    return jnp.where(jnp.isnan(gaps), jnp.inf, jnp.abs(gaps)).max(initial=0)
