"""How far a Newton step goes, and how its shift follows from that. Both forms share it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from varinf._base.arrays import Array

_SHORTEST = 2.0**-30
_SHORT = 0.25
_AFTER_FULL_STEP = 0.4
_AFTER_SHORT_STEP = 2.0
"""The factors on the shift, which falls while the linear model holds for the whole of each step."""
_LARGEST_SHIFT = 3.0
"""A larger one would only slow the run, since the step's length already keeps it safe."""
_ERROR = 3.0
_ERROR_PER_GAP = 0.5
"""A step may miss its prediction by so many nats, or by this share of the gap that it closes."""


class Search(NamedTuple):
    """A step's length, the lengths that were tried, and whether this one was good."""

    length: Array
    tries: Array
    found: Array


def allowed_error(gap: Array) -> Array:
    """How far the equations may be from their linear model, in a step that starts at this gap."""
    return jnp.maximum(_ERROR, _ERROR_PER_GAP * gap)


def longest_step(is_linear: Callable[[Array], Array], move: Array) -> Search:
    """The first of 1, 1/2, 1/4, ... of a move at which `is_linear`, or else 0.

    With strong couplings the equations are linear over hundreds of nats, between sharp bends. So no
    fixed limit on a move would do.
    """
    is_finite = jnp.isfinite(move).all()

    def try_half(last: Search) -> Search:
        return Search(last.length / 2, last.tries + 1, is_linear(last.length / 2))

    def goes_on(last: Search) -> Array:
        return ~last.found & (last.length > _SHORTEST) & is_finite

    start = Search(jnp.full((), 2, move.dtype), jnp.zeros((), jnp.int32), jnp.zeros((), bool))
    end = lax.while_loop(goes_on, try_half, start)
    return end._replace(length=jnp.where(end.found, end.length, 0))


def next_shift(shift: Array, length: Array) -> Array:
    """The shift after a step of this length."""
    factor = jnp.select([length == 1, length <= _SHORT], [_AFTER_FULL_STEP, _AFTER_SHORT_STEP], 1)
    return jnp.clip(factor * shift, jnp.finfo(shift.dtype).eps, _LARGEST_SHIFT).astype(shift.dtype)
