"""Message passing: the stationarity conditions, iterated."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import lax

from varinf._base.arrays import Array
from varinf._base.errors import InputError
from varinf.functionals.functional import Beliefs, Functional, Point
from varinf.functionals.stationarity import Update, incoming_of, largest, point_of
from varinf.models.results import Kind
from varinf.operator.domains import LOG, PLAIN, finite_or_zero, log_or_minus_inf
from varinf.solvers.anderson import History, extrapolate
from varinf.solvers.base import Solver, when
from varinf.solvers.coordinate import CoordinateAscent
from varinf.solvers.schedules import SCHEDULES, coloured, make_schedule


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


def require_messages(functional: Functional, solver: str) -> None:
    """Refuse a functional for which stationarity gives no message update."""
    if functional.conditionals is not None:
        raise InputError(
            f"{solver} cannot take this mean field: it has no messages, and its coordinate ascent "
            "is FixedPoint with no schedule, acceleration or added term"
        )
    if functional.terms:
        raise InputError(
            f"{solver} needs an entropy of counting numbers and a linear energy, whose "
            "stationarity has a closed form; a term of your own runs under Gradient or Newton"
        )


@dataclass(frozen=True)
class FixedPoint(Solver):
    """Damped message passing: on a cluster graph, sum-product belief propagation.

    A step is one sweep, which makes as many updates as there are messages:
    δ ← damping × δ + (1 − damping) × δ_new, on normalised messages. For mean field it is coordinate
    ascent.

    Args:
        damping: the share of the old message that is kept, in [0, 1).
        schedule: `"parallel"`, the default; `"sequential"`, by classes of sepsets that share no
            cluster; or `"residual"`, always the messages that would move furthest.
        share: the part of all messages that the residual schedule updates at a time; 0 for one.
        anderson: extrapolate from this many earlier sweeps. Like `Newton`, it may stop at a saddle.
    """

    damping: float = 0.5
    schedule: str | None = None
    _: KW_ONLY
    share: float = 0.05
    anderson: int = 0

    name: ClassVar[str] = "fixed-point"
    unit: ClassVar[str] = "sweeps"

    def prepare(self, functional: Functional) -> tuple[Functional, Solver]:
        if not 0 <= self.damping < 1:
            raise InputError(f"damping must be at least 0 and below 1, not {self.damping}")
        if self.schedule not in (None, *SCHEDULES) or not 0 <= self.share <= 1 or self.anderson < 0:
            raise InputError(f"schedule must be one of {SCHEDULES}, share in [0, 1], anderson ≥ 0")
        if (
            functional.kind == Kind.LOWER
            and self.schedule in (None, "sequential")
            and not self.anderson
        ):
            return functional, CoordinateAscent(self.damping)
        require_messages(functional, "This FixedPoint")
        if functional.flat_sepsets:
            raise InputError(
                "FixedPoint needs c_s + Σ c_a > 0 for every sepset, since the update divides by "
                "it; use DoubleLoop, Gradient or Newton"
            )
        functional = coloured(functional) if self.schedule == "sequential" else functional
        return functional, Accelerated(self) if self.anderson else self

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
            messages = self.sweeps(functional, update, tried[0], count)
            gaps, beliefs = _inconsistency(update, messages)
            sums = update.operator.sums_sent(messages.incoming, messages.outgoing)
            return messages, largest(
                jnp.where(_safe(functional, jnp.minimum(beliefs, sums)), gaps, jnp.inf)
            )

        def in_logs(tried: tuple[Messages, Array]) -> tuple[Messages, Array]:
            update = Update.of(functional)
            messages = self.sweeps(
                functional, update, tried[0]._replace(damped=state.logs().damped), count
            )
            return messages, largest(_inconsistency(update, messages)[0])

        untried = (state.messages, jnp.full((), jnp.inf, functional.constant.dtype))
        tried = when(~state.in_logs, plainly, untried)
        messages, residual = when(unsafe := tried[1] == jnp.inf, in_logs, tried)
        return state._replace(messages=messages, in_logs=unsafe), residual

    def sweeps(
        self, functional: Functional, update: Update, messages: Messages, count: Array
    ) -> Messages:
        """The messages after some sweeps. No sweeps are one that moves nothing."""
        domain, operator = update.domain, update.operator
        kept = jnp.where(count > 0, self.damping, 1).astype(messages.damped.dtype)

        parts, choose = make_schedule(self.schedule, functional, self.share)

        def sweep(part: Array, old: Messages) -> Messages:
            incoming = update.incoming(old.damped)
            outgoing = update.outgoing(incoming)
            new = operator.links.normalize(domain, outgoing)
            damped = domain.mix(new, old.damped, kept)
            if choose is not None:
                change = domain.to_plain(new) - domain.to_plain(old.damped)
                damped = jnp.where(choose(part, change), damped, old.damped)
            return Messages(damped, incoming, outgoing)

        return lax.fori_loop(0, jnp.maximum(count * parts, 1), sweep, messages)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Accelerated(Solver):
    """`FixedPoint` with Anderson acceleration of its log messages."""

    plain: FixedPoint

    name: ClassVar[str] = "fixed-point"
    unit: ClassVar[str] = "sweeps"

    def init(self, functional: Functional, start: Point) -> tuple[Messages, History]:
        messages = self.plain.init(functional, start).logs()
        return messages, History.empty(self.plain.anderson, messages.damped)

    def step(
        self, functional: Functional, state: tuple[Messages, History]
    ) -> tuple[Messages, History]:
        old, links = state[0].damped, functional.operator.links
        new = self.plain.sweeps(functional, Update.of(functional), state[0], 1)
        # Entries count by their belief, or those on their way to zero would decide everything.
        weights = jnp.sqrt(links.softmax(new.incoming + new.outgoing))
        logs, history = extrapolate(
            state[1], finite_or_zero(old), finite_or_zero(new.damped), weights
        )
        logs = links.normalize(LOG, jnp.where(old == -jnp.inf, old, logs))
        return new._replace(damped=logs), history

    def point(self, functional: Functional, state: tuple[Messages, History]) -> Point:
        return point_of(functional, Update.of(functional).incoming(state[0].damped))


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
