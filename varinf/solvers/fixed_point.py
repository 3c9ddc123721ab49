"""Message passing: the stationarity conditions, iterated."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import lax

from varinf.arrays import Array
from varinf.errors import InputError
from varinf.functionals.domains import LOG, PLAIN, log_or_minus_inf
from varinf.functionals.functional import Beliefs, Functional, Point
from varinf.functionals.stationarity import Update, incoming_of, largest, point_of
from varinf.solvers.base import Solver, when


class Messages(NamedTuple):
    """The damped messages out of the clusters, and what the last sweep took in and gave out."""

    damped: Array
    incoming: Array
    outgoing: Array


class State(NamedTuple):
    """Messages are plain numbers while that is safe, and logs from then on."""

    messages: Messages
    in_logs: Array
    plain_tables: Beliefs

    def logs(self) -> Messages:
        return Messages(*(jnp.where(self.in_logs, m, log_or_minus_inf(m)) for m in self.messages))


@dataclass(frozen=True)
class FixedPoint(Solver):
    """Damped parallel message passing: on a cluster graph, sum-product belief propagation.

    A step is one sweep, which updates every message once: δ ← damping × δ + (1 − damping) × δ_new,
    on normalised messages.

    Args:
        damping: the share of the old message that is kept, in [0, 1).
    """

    damping: float = 0.5

    unit: ClassVar[str] = "sweeps"

    @property
    def name(self) -> str:
        return "fixed-point"

    def prepare(self, functional: Functional) -> Functional:
        if not 0 <= self.damping < 1:
            raise InputError(f"damping must be at least 0 and below 1, not {self.damping}")
        return functional

    def init(self, functional: Functional, start: Point) -> State:
        operator = functional.operator
        logs = operator.select(log_or_minus_inf(start.beliefs.sepsets))
        logs = operator.links.shifted(LOG.over(logs, incoming_of(functional, start.multipliers)))
        plain = operator.links.normalize(PLAIN, jnp.exp(logs))
        in_logs = ~_safe(functional, plain).all()
        values = jnp.where(in_logs, logs, plain)
        return State(Messages(values, values, values), in_logs, Update.of(functional, PLAIN).tables)

    def step(self, functional: Functional, state: State) -> State:
        return self.run(functional, state, 1)[0]

    def point(self, functional: Functional, state: State) -> Point:
        _, incoming, outgoing = state.logs()
        return point_of(functional, incoming, outgoing)

    def run(self, functional: Functional, state: State, count: Array) -> tuple[State, Array]:
        """Try plain numbers. If any came near underflow, do the same sweeps again in logs."""

        def plainly(tried: tuple[Messages, Array]) -> tuple[Messages, Array]:
            update = replace(Update.of(functional, PLAIN), tables=state.plain_tables)
            messages = self._sweeps(update, tried[0], count)
            gaps, beliefs = _inconsistency(update, messages)
            sums = update.operator.sums_sent(messages.incoming, messages.outgoing)
            return messages, largest(
                jnp.where(_safe(functional, jnp.minimum(beliefs, sums)), gaps, jnp.inf)
            )

        def in_logs(tried: tuple[Messages, Array]) -> tuple[Messages, Array]:
            update = Update.of(functional)
            messages = self._sweeps(update, tried[0]._replace(damped=state.logs().damped), count)
            return messages, largest(_inconsistency(update, messages)[0])

        untried = (state.messages, jnp.full((), jnp.inf, functional.constant.dtype))
        tried = when(~state.in_logs, plainly, untried)
        messages, residual = when(unsafe := tried[1] == jnp.inf, in_logs, tried)
        return state._replace(messages=messages, in_logs=unsafe), residual

    def _sweeps(self, update: Update, messages: Messages, count: Array) -> Messages:
        """The messages after some sweeps. No sweeps are one that moves nothing."""
        domain, operator = update.domain, update.operator
        kept = jnp.where(count > 0, self.damping, 1).astype(messages.damped.dtype)

        def sweep(_: Array, old: Messages) -> Messages:
            incoming = update.incoming(old.damped)
            outgoing = update.outgoing(incoming)
            new = operator.links.normalize(domain, outgoing)
            return Messages(domain.mix(new, old.damped, kept), incoming, outgoing)

        return lax.fori_loop(0, jnp.maximum(count, 1), sweep, messages)  # type: ignore[no-any-return]


def _inconsistency(update: Update, messages: Messages) -> tuple[Array, Array]:
    """marg_s(b_a) − b_s on each link, and those marginals before they were normalised.

    The beliefs are the ones that the messages imply, so this is the whole of the residual.
    """
    domain, operator = update.domain, update.operator
    outgoing = operator.links.normalize(domain, messages.outgoing)
    marginals = domain.times(messages.incoming, outgoing)
    ours = domain.to_plain(operator.links.normalize(domain, marginals))
    theirs = domain.to_plain(operator.sepsets.normalize(domain, update.sepsets(outgoing)))
    return ours - operator.select(theirs), marginals


def _safe(functional: Functional, links: Array) -> Array:
    """Which entries are dead, or so far above underflow that no lost term could show in them."""
    limits, dead = jnp.finfo(links.dtype), ~functional.operator.select(functional.live.sepsets)
    return dead | (links > limits.tiny / limits.eps)
