"""Sweeps in plain numbers while that is safe, and in logs from then on."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf._base.pytree import Pytree
from varinf.functionals.functional import Functional
from varinf.functionals.stationarity import Update
from varinf.operator.domains import LOG, PLAIN, largest, log_or_minus_inf
from varinf.operator.groups import ClusterGroup
from varinf.solvers.base import when
from varinf.solvers.messages import Messages, least_belief
from varinf.solvers.schedules import Schedule


class Sweeping(NamedTuple):
    """The messages, the domain that they are in, and the clusters' tables as plain numbers."""

    messages: Messages
    in_logs: Array
    plain_groups: tuple[ClusterGroup, ...]

    def logs(self) -> Messages:
        """The messages as logs."""
        return Messages(*(jnp.where(self.in_logs, m, log_or_minus_inf(m)) for m in self.messages))


class Sweeper(Pytree):
    """Runs a schedule on a functional.

    Args:
        schedule: the order of the updates.
        only_logs: never try plain numbers. That is slower, but reverse mode can go through it.
    """

    static = ("only_logs",)

    def __init__(self, schedule: Schedule, only_logs: bool = False) -> None:
        self.schedule = schedule
        self.only_logs = only_logs

    def start(self, functional: Functional, logs: Array) -> Sweeping:
        """From log messages out of the clusters."""
        links = functional.operator.links
        logs = links.normalize(LOG, logs)
        if self.only_logs:
            return Sweeping(Messages(logs, logs, logs), jnp.ones((), bool), ())
        plain = jnp.exp(logs)
        in_logs = ~_safe(functional, plain).all()
        values = jnp.where(in_logs, logs, plain)
        groups = Update.of(functional, PLAIN).groups
        return Sweeping(Messages(values, values, values), in_logs, groups)

    def run(
        self, functional: Functional, state: Sweeping, count: Array, damping: Array
    ) -> tuple[Sweeping, Array]:
        """`count` sweeps, and the residual after them.

        Plain numbers are tried first. If any came near underflow, the sweeps are redone in logs.
        """

        def plainly(tried: tuple[Messages, Array]) -> tuple[Messages, Array]:
            update = replace(Update.of(functional, PLAIN), groups=state.plain_groups)
            messages = self.schedule.sweeps(update, tried[0], count, damping)
            gaps, marginals = _inconsistency(update, messages)
            sums = update.operator.sums_sent(messages.incoming, messages.outgoing)
            safe = _safe(functional, jnp.minimum(marginals, sums))
            return messages, largest(jnp.where(safe, gaps, jnp.inf))

        def in_logs(tried: tuple[Messages, Array]) -> tuple[Messages, Array]:
            update = Update.of(functional)
            before = tried[0]._replace(damped=state.logs().damped)
            messages = self.schedule.sweeps(update, before, count, damping)
            return messages, largest(_inconsistency(update, messages)[0])

        untried = (state.messages, jnp.full((), jnp.inf, functional.constant.dtype))
        if self.only_logs:
            messages, residual = in_logs(untried)
            return state._replace(messages=messages), residual
        tried = when(~state.in_logs, plainly, untried)
        unsafe = tried[1] == jnp.inf
        messages, residual = when(unsafe, in_logs, tried)
        return state._replace(messages=messages, in_logs=unsafe), residual


def _inconsistency(update: Update, messages: Messages) -> tuple[Array, Array]:
    """marg_s(b_a) − b_s on each link, and those marginals before they were normalised.

    The beliefs are the ones that the messages imply, so this is the whole of the residual.
    """
    domain = update.domain
    operator = update.operator
    outgoing = operator.links.normalize(domain, messages.outgoing)
    marginals = domain.times(messages.incoming, outgoing)
    ours = domain.to_plain(operator.links.normalize(domain, marginals))
    theirs = domain.to_plain(operator.sepsets.normalize(domain, update.sepsets(outgoing)))
    return ours - operator.select(theirs), marginals


def _safe(functional: Functional, links: Array) -> Array:
    """Which entries are dead, or so far above underflow that no lost term could show in them."""
    dead = ~functional.operator.select(functional.live_sepsets)
    return dead | (links > least_belief(links))
