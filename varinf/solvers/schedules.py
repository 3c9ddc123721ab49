"""The sweep, and the orders in which it may update the messages."""

import math
from abc import ABC, abstractmethod
from functools import lru_cache

import jax.numpy as jnp
import numpy as np
from jax import lax

from varinf._base.arrays import Array, Ints
from varinf._base.pytree import Pytree
from varinf.functionals.factored import LAYOUTS_KEPT
from varinf.functionals.functional import Functional
from varinf.functionals.stationarity import Update
from varinf.graphs.colouring import colour
from varinf.graphs.scopes import Scopes
from varinf.operator.domains import MAX, gather
from varinf.operator.layout import Layout
from varinf.solvers.messages import Messages

SCHEDULES = ("parallel", "sequential", "residual")


class Schedule(Pytree, ABC):
    """A sweep is split into `parts`. Each computes all messages, and keeps those it chooses."""

    parts: Array = 1

    @abstractmethod
    def choose(self, update: Update, part: Array, old: Array, new: Array) -> Array:
        """Which link entries take their new value in this part."""

    def sweeps(self, update: Update, messages: Messages, count: Array, damping: Array) -> Messages:
        """The messages after `count` sweeps.

        With count = 0, run one part that keeps the old messages, so that the residual can be taken.
        """
        domain = update.domain
        kept = jnp.where(count > 0, damping, 1).astype(messages.damped.dtype)

        def one_part(part: Array, old: Messages) -> Messages:
            incoming = update.incoming(old.damped)
            outgoing = update.outgoing(incoming)
            new = update.operator.links.normalize(domain, outgoing)
            chosen = self.choose(update, part, old.damped, new)
            damped = jnp.where(chosen, domain.mix(new, old.damped, kept), old.damped)
            return Messages(damped, incoming, outgoing)

        return lax.fori_loop(0, at_least_one(count * self.parts), one_part, messages)


class Parallel(Schedule):
    """All messages at once."""

    def choose(self, update: Update, part: Array, old: Array, new: Array) -> Array:
        return True


class Sequential(Schedule):
    """One class of sepsets at a time. No two of a class share a cluster."""

    def __init__(self, colours: Ints) -> None:
        self.colours = colours
        self.parts = int(colours.max()) + 1

    def choose(self, update: Update, part: Array, old: Array, new: Array) -> Array:
        operator = update.operator
        colours = gather(jnp.asarray(self.colours), operator.link_sepsets)
        return operator.links.expand(colours) == part % self.parts


class Residual(Schedule):
    """Always the `count` messages that would move furthest."""

    static = ("count",)

    def __init__(self, links: int, share: float) -> None:
        self.count = max(math.floor(share * links), 1)
        self.parts = math.ceil(links / self.count)

    def choose(self, update: Update, part: Array, old: Array, new: Array) -> Array:
        links = update.operator.links
        moves = jnp.abs(update.domain.to_plain(new) - update.domain.to_plain(old))
        furthest = lax.top_k(links.reduce(MAX, moves), self.count)[1]
        return links.expand(jnp.zeros(links.count, bool).at[furthest].set(True))


def make_schedule(name: str | None, functional: Functional, share: float = 0) -> Schedule:
    """The schedule of this name; `share` is the part of the messages that a residual part takes."""
    links = functional.operator.links.count
    if name == "sequential" and links:
        return Sequential(_sepset_colours(functional.layout))
    if name == "residual" and links:
        return Residual(links, share)
    return Parallel()


def at_least_one(count: Array) -> Array:
    """A Python integer stays one, so that a loop of that length can be differentiated."""
    return max(count, 1) if isinstance(count, int) else jnp.maximum(count, 1)


@lru_cache(maxsize=LAYOUTS_KEPT)
def _sepset_colours(layout: Layout) -> Ints:
    clusters, sepsets = layout.graph.links.T
    degrees = np.bincount(sepsets, minlength=len(layout.graph.sepsets))
    claims = Scopes(clusters[np.argsort(sepsets, kind="stable")], degrees)
    return colour(claims)[layout.sepset_order].astype(np.int32)
