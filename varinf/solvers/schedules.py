"""Which messages a sweep updates, and in what order.

A sweep is split into parts. Each part computes all messages, vectorised, and keeps the new value of
just those that it chooses; so a sweep costs as many parallel ones as it has parts.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from varinf._base.arrays import Array, Ints
from varinf.functionals.functional import Functional
from varinf.graphs.colouring import colour
from varinf.graphs.scopes import Scopes
from varinf.operator.domains import MAX, gather
from varinf.operator.layout import Layout

SCHEDULES = ("parallel", "sequential", "residual")


class Schedule(NamedTuple):
    """The parts of a sweep, and `choose(part, change)`: a mask over the link entries, given how far
    each would move. None chooses all."""

    parts: Array
    choose: Callable[[Array, Array], Array] | None


def coloured(functional: Functional) -> Functional:
    """With classes of sepsets, no two of a class being linked to one cluster."""
    return replace(functional, colours=_sepset_colours(functional.layout))


@lru_cache(maxsize=2)
def _sepset_colours(layout: Layout) -> Ints:
    clusters, sepsets = layout.graph.links.T
    degrees = np.bincount(sepsets, minlength=len(layout.graph.sepsets))
    claims = Scopes(clusters[np.argsort(sepsets, kind="stable")], degrees)
    return colour(claims)[layout.sepset_order].astype(np.int32)


def make_schedule(name: str | None, functional: Functional, share: float) -> Schedule:
    """The schedule of this name; `share` is the part of the messages that a residual part takes."""
    operator = functional.operator
    links = operator.links
    if name == "sequential" and links.count:
        colours = links.expand(gather(jnp.asarray(functional.colours), operator.link_sepsets))
        parts = colours.max() + 1
        return Schedule(parts, lambda part, _: colours == part % parts)
    if name == "residual" and links.count:
        count = max(math.floor(share * links.count), 1)

        def furthest(_: Array, change: Array) -> Array:
            chosen = lax.top_k(links.reduce(MAX, jnp.abs(change)), count)[1]
            return links.expand(jnp.zeros(links.count, bool).at[chosen].set(True))

        return Schedule(math.ceil(links.count / count), furthest)
    return Schedule(1, None)
