"""Natural-gradient ascent and multipliers in one loop, with extrapolation from the last steps.

Each sepset's belief is defined as the mean of its clusters' marginals m_as, so only the clusters
are variables. With an error of agreement in each sepset penalised by its Jensen-Shannon divergence,

    L(b, λ) = F(b) − Σ ⟨λ_as, m_as⟩ − weight × Σ KL(m_as ‖ b_s),    Σ_a λ_as = 0,

one step, from one gradient by autodiff, is

    ln b_a ← ln b_a + (∂L/∂b_a) / (c_a + weight × links of a)
    λ_as   ← λ_as + rate × weight × (ln m_as − its mean over a).

Both lines are in logs, so a belief of 1e-30 moves as fast as one of ½. The divisor is the most that
the entropy and the penalty can bend, so a region functional needs no learning rate.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf.functionals.equations import value
from varinf.functionals.functional import Functional
from varinf.functionals.point import Beliefs, Multipliers, Point
from varinf.functionals.tangents import per_unit_mass
from varinf.operator.domains import LOG, SUM, gather, log_or_zero
from varinf.solvers.base import Solver, when
from varinf.solvers.direct import coordinates, extrapolation
from varinf.solvers.direct.coordinates import joined, log_ratios, split
from varinf.solvers.direct.descent import adapted
from varinf.solvers.direct.extrapolation import History

_RATE = 0.5
"""At 1, beliefs and multipliers circle each other with little damping."""
_STEPS_BETWEEN_EXTRAPOLATIONS = 5
"""Plain steps in between damp the fast errors, which leaves the memory for the slow ones."""
_LEAST_IMPORTANCE = 1e-4
"""In the fit of an extrapolation an entry counts by its probability plus this."""


class State(NamedTuple):
    """ln b of the clusters and then the sepsets, and the multipliers, which sum to 0 on a sepset.

    A sepset's own logs are used only if it has no link.

    Attributes:
        scale: the scalar on the step. It falls below 1 only where F bends more than its entropy.
        last_move: the last plain step of the logs; 0 after an extrapolation.
    """

    logs: Array
    multipliers: Array
    scale: Array
    last_move: Array
    history: History | None
    steps: Array


@dataclass(frozen=True)
class NaturalAscent(Solver[State]):
    """What `Gradient` runs when it has no optimiser. With no `memory` it never extrapolates."""

    weight: Array
    memory: int

    leaves: ClassVar = ("weight",)

    def init(self, functional: Functional, start: Point) -> State:
        operator = functional.operator
        clusters, sepsets = start.beliefs
        # The sepsets are not variables, so what the start says of them is moved into the clusters.
        tilts = -log_ratios(operator, operator.marginalize(clusters), sepsets)
        logs = Beliefs(operator.absorb(LOG, log_or_zero(clusters), tilts), log_or_zero(sepsets))
        logs = _normalized(functional, joined(logs))
        multipliers = _about_sepset_mean(functional, start.multipliers.links)
        unknowns = jnp.concatenate([logs, multipliers])
        return State(
            logs=logs,
            multipliers=multipliers,
            scale=jnp.ones((), logs.dtype),
            last_move=jnp.zeros_like(logs),
            history=History.empty(self.memory, unknowns) if self.memory else None,
            steps=jnp.zeros((), jnp.int32),
        )

    def point(self, functional: Functional, state: State) -> Point:
        """The multipliers of J also hold the penalty's slope, and that of the sepsets' terms."""
        operator = functional.operator
        beliefs, marginals = _with_sepsets(functional, _probabilities(functional, state.logs))
        slopes = jax.grad(value, 1)(functional, beliefs).sepsets
        degrees = coordinates.degrees(operator, slopes).sepsets
        shares = jnp.where(functional.live_sepsets, slopes, 0) / jnp.maximum(degrees, 1)
        penalties = self.weight * log_ratios(operator, marginals, beliefs.sepsets)
        return Point(beliefs, Multipliers(state.multipliers + penalties - operator.select(shares)))

    def scale(self, state: State) -> Array:
        return state.scale

    def step(self, functional: Functional, state: State) -> State:
        operator = functional.operator
        own = _probabilities(functional, state.logs)
        beliefs, marginals = _with_sepsets(functional, own)
        probabilities = joined(own._replace(clusters=functional.masses(beliefs) * own.clusters))
        curvature = self._curvature(functional)
        full_move = self._natural_gradient(functional, own, state.multipliers) / curvature

        scale = state.scale
        if not functional.has_messages:
            scale = adapted(scale, _overshot(state.last_move, scale * full_move, probabilities))
        logs = _normalized(functional, state.logs + scale * full_move)

        gaps = operator.links.centred(log_ratios(operator, marginals, beliefs.sepsets), marginals)
        gaps = jnp.where(marginals > 0, _about_sepset_mean(functional, gaps), 0)
        dual_rate = _RATE * scale * self.weight
        multipliers = state.multipliers + dual_rate * gaps

        after = State(logs, multipliers, scale, logs - state.logs, None, state.steps + 1)
        if state.history is None:
            return after
        step = jnp.concatenate([after.last_move, dual_rate * gaps])
        history = state.history.with_step(state.steps, jnp.concatenate([logs, multipliers]), step)
        in_logs = (probabilities + _LEAST_IMPORTANCE) * curvature / scale
        in_multipliers = (marginals + _LEAST_IMPORTANCE) / dual_rate

        def extrapolated(after: State) -> State:
            metric = jnp.concatenate([in_logs, in_multipliers])
            target = history.end + extrapolation.leap(history, metric)
            return after._replace(
                logs=_normalized(functional, target[: len(logs)]),
                multipliers=target[len(logs) :],
                last_move=jnp.zeros_like(logs),
            )

        due = after.steps % _STEPS_BETWEEN_EXTRAPOLATIONS == 0
        return when(due, extrapolated, after)._replace(history=history)

    def _natural_gradient(self, functional: Functional, own: Beliefs, multipliers: Array) -> Array:
        """∂L/∂b, less its mean in each table: the gradient in logs, under the Fisher metric."""
        operator = functional.operator

        def augmented(own: Beliefs) -> Array:
            beliefs, marginals = _with_sepsets(functional, own)
            penalties = self.weight * log_ratios(operator, marginals, beliefs.sepsets)
            return value(functional, beliefs) - jnp.sum(marginals * (multipliers + penalties))

        slopes = per_unit_mass(functional, own, jax.grad(augmented)(own))
        parts = zip(operator.regions, functional.on_live(slopes), own, strict=True)
        centred = Beliefs(*(tables.centred(slope, b) for tables, slope, b in parts))
        return joined(functional.on_live(centred))

    def _curvature(self, functional: Functional) -> Array:
        """At each entry, the most that the concave terms of L bend along it."""
        operator = functional.operator
        counts = functional.counts
        degrees = coordinates.degrees(operator, functional.constant)
        # A concave sepset bends its clusters too, each by an equal share.
        links = operator.sum_over_links(jnp.ones(operator.links.count, degrees.sepsets.dtype))
        shares = jnp.maximum(counts.sepsets, 0) / jnp.maximum(links, 1)
        shares = gather(shares, operator.link_sepsets)
        from_sepsets = SUM.segments(shares, operator.link_clusters, operator.clusters.count)
        clusters = operator.clusters.expand(counts.clusters + from_sepsets)
        sepsets = operator.sepsets.expand(jnp.maximum(counts.sepsets, 1))
        return joined(Beliefs(clusters + self.weight * degrees.clusters, sepsets))


def _overshot(last_move: Array, next_move: Array, probabilities: Array) -> Array:
    """Whether the next step would take back more than half of the last."""
    # An entry counts by the larger of its probabilities, before the last step and after it.
    importance = probabilities * jnp.exp(jnp.maximum(-last_move, 0))
    undone = -jnp.sum(importance * last_move * next_move)
    return undone > jnp.sum(importance * last_move**2) / 2


def _normalized(functional: Functional, logs: Array) -> Array:
    regions = functional.operator.regions
    parts = map(coordinates.log_softmax, regions, functional.live, split(functional, logs))
    return joined(Beliefs(*parts))


def _probabilities(functional: Functional, logs: Array) -> Beliefs:
    return functional.on_live(split(functional, jnp.exp(logs)))


def _with_sepsets(functional: Functional, own: Beliefs) -> tuple[Beliefs, Array]:
    """The beliefs, in which each linked sepset has its clusters' mean; and those marginals."""
    operator = functional.operator
    marginals = operator.marginalize(own.clusters)
    linked = coordinates.degrees(operator, marginals).sepsets > 0
    sepsets = jnp.where(linked, _sepset_mean(functional, marginals), own.sepsets)
    return Beliefs(own.clusters, sepsets), marginals


def _sepset_mean(functional: Functional, links: Array) -> Array:
    operator = functional.operator
    degrees = coordinates.degrees(operator, links).sepsets
    return operator.collect(SUM, jnp.zeros_like(degrees), links) / jnp.maximum(degrees, 1)


def _about_sepset_mean(functional: Functional, links: Array) -> Array:
    return links - functional.operator.select(_sepset_mean(functional, links))
