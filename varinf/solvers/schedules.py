"""The sweep, and the orders in which it may update the messages."""

import math
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import NamedTuple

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
from varinf.solvers.parts import Part, even_parts, sepset_costs, stacked_parts

SCHEDULES = ("parallel", "sequential", "residual")

_FEW_COLOURS = 4
"""With no more than these, computing all messages in each part is about as quick as indexing."""
_SMALL_SWEEP = 100_000
"""Below this many entries read in a masked sweep, a part's fixed cost is most of its time."""
_INDEXED_COST = 2
_INDEXED_COST_IN_BLOCKS = 6
"""What an entry costs through a part's indices, relative to the ragged group and to a block."""


class Schedule(Pytree, ABC):
    """An order in which to update every message once."""

    @property
    @abstractmethod
    def cost(self) -> float:
        """About the time of a sweep, in parallel sweeps."""

    @abstractmethod
    def sweeps(self, update: Update, messages: Messages, count: Array, damping: Array) -> Messages:
        """The messages after `count` sweeps. With count = 0, only `damped` stays as it was."""


class Masked(Schedule):
    """A sweep is split into `parts`. Each computes all messages, and keeps those it chooses."""

    parts: Array = 1

    @property
    def cost(self) -> float:
        return float(self.parts)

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


class Parallel(Masked):
    """All messages at once."""

    def choose(self, update: Update, part: Array, old: Array, new: Array) -> Array:
        return True


class Sequential(Masked):
    """One class of sepsets at a time. No two of a class share a cluster."""

    def __init__(self, colours: Ints) -> None:
        self.colours = colours
        self.parts = int(colours.max()) + 1

    def choose(self, update: Update, part: Array, old: Array, new: Array) -> Array:
        operator = update.operator
        colours = gather(jnp.asarray(self.colours), operator.link_sepsets)
        return operator.links.expand(colours) == part % self.parts


class IndexedSequential(Schedule):
    """The same sweep as `Sequential`, in which a part computes only its own messages.

    The clusters' beliefs are kept up to date, so a message is a marginal divided by its reverse:
    Koller and Friedman's belief update, section 10.3. They are formed afresh in each sweep.
    """

    static = ("links",)

    def __init__(self, masked: Sequential, parts: Part) -> None:
        self.masked = masked
        self.parts = parts
        self.links = int(parts.links.max()) + 1

    @property
    def cost(self) -> float:
        return _INDEXED_COST_IN_BLOCKS

    def sweeps(self, update: Update, messages: Messages, count: Array, damping: Array) -> Messages:
        domain = update.domain
        kept = jnp.asarray(damping, messages.damped.dtype)

        def one_part(known: _Tables, part: Part) -> tuple[_Tables, None]:
            own = part.restrict(update, self.links)
            clusters = own.operator.rest
            old = gather(known.incoming, part.link_entries)
            outgoing = domain.over(clusters.sum_to_links(domain, known.clusters), old)
            outgoing = own.operator.links.normalize(domain, outgoing)
            damped = domain.mix(outgoing, gather(known.damped, part.link_entries), kept)
            new = own.incoming(damped)
            changed = _Tables(
                damped=known.damped.at[part.link_entries].set(damped),
                incoming=known.incoming.at[part.link_entries].set(new),
                clusters=clusters.absorb(domain, known.clusters, [domain.over(new, old)]),
            )
            return changed, None

        def one_sweep(_: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
            damped, incoming = pair
            vectors = (damped, incoming, update.clusters(incoming))
            known = _Tables(*(jnp.pad(vector, (0, 1), constant_values=1) for vector in vectors))
            known = lax.scan(one_part, known, self.parts)[0]
            return known.damped[:-1], known.incoming[:-1]

        start = (messages.damped, update.incoming(messages.damped))
        damped, incoming = lax.fori_loop(0, count, one_sweep, start)
        return Messages(damped, incoming, update.outgoing(incoming))


class _Tables(NamedTuple):
    """The messages out of and into the clusters, and their beliefs, each with a spare entry."""

    damped: Array
    incoming: Array
    clusters: Array


class Residual(Masked):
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
        return _sequential(functional.layout, functional.has_dense)
    if name == "residual" and links:
        return Residual(links, share)
    return Parallel()


def at_least_one(count: Array) -> Array:
    """A Python integer stays one, so that a loop of that length can be differentiated."""
    return max(count, 1) if isinstance(count, int) else jnp.maximum(count, 1)


@lru_cache(maxsize=LAYOUTS_KEPT)
def _sequential(layout: Layout, has_dense: bool) -> Schedule:
    """Whichever form is quicker."""
    colours = sepset_colours(layout)
    masked = Sequential(colours)
    # A model's groups send far faster than their tables could be read.
    if not has_dense or layout.graph.groups or masked.parts <= _FEW_COLOURS:
        return masked
    costs = sepset_costs(layout)
    masked_cost = masked.parts * costs.sum()
    if masked_cost < _SMALL_SWEEP:
        return masked
    parts = even_parts(colours, costs)
    padded_entries = (parts.max() + 1) * np.bincount(parts, costs).max()
    entry_cost = _INDEXED_COST_IN_BLOCKS if layout.operator.blocks else _INDEXED_COST
    if entry_cost * padded_entries >= masked_cost:
        return masked
    return IndexedSequential(masked, stacked_parts(layout, parts))


def sepset_colours(layout: Layout) -> Ints:
    """A colour for each sepset, in the operator's order. No two of a colour share a cluster."""
    clusters, sepsets = layout.graph.links.T
    degrees = np.bincount(sepsets, minlength=len(layout.graph.sepsets))
    claims = Scopes(clusters[np.argsort(sepsets, kind="stable")], degrees)
    return colour(claims)[layout.sepset_order].astype(np.int32)
