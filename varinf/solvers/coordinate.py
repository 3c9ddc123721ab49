"""Coordinate ascent for mean field."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import lax

from varinf._base.arrays import Array
from varinf.functionals.functional import Functional, Point
from varinf.functionals.stationarity import linearized, masses
from varinf.solvers.base import Solver


@dataclass(frozen=True)
class CoordinateAscent(Solver):
    """What `FixedPoint` is for mean field: each colour class of conditionals in turn moves toward
    its best value given the rest. F is concave in one class, so it never falls."""

    damping: float

    name: ClassVar[str] = "fixed-point"
    unit: ClassVar[str] = "sweeps"

    def init(self, functional: Functional, start: Point) -> Point:
        return start

    def point(self, functional: Functional, state: Point) -> Point:
        return state

    def step(self, functional: Functional, state: Point) -> Point:
        rows = functional.operator.clusters
        colours = rows.expand(functional.colours)

        def update(colour: Array, q: Array) -> Array:
            beliefs = state.beliefs._replace(clusters=q)
            best = rows.softmax(linearized(functional, beliefs).tables.clusters)
            # A live entry stays positive, since its slope is taken through its log.
            best = jnp.where(
                functional.live.clusters, jnp.maximum(best, jnp.finfo(q.dtype).tiny ** 0.5), 0
            )
            moves = (colours == colour) & (masses(functional, beliefs) > 0)
            return jnp.where(moves, self.damping * q + (1 - self.damping) * best, q)

        q = lax.fori_loop(0, colours.max(initial=0) + 1, update, state.beliefs.clusters)
        return state._replace(beliefs=state.beliefs._replace(clusters=q))
