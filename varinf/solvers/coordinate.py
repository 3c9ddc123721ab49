"""Coordinate ascent for mean field."""

from dataclasses import dataclass, field
from typing import ClassVar, cast

import jax.numpy as jnp
import numpy as np
from jax import lax

from varinf._base.arrays import Array, is_traced
from varinf._base.errors import InputError
from varinf.functionals.functional import Functional
from varinf.functionals.mean_field import MeanField
from varinf.functionals.point import Point
from varinf.functionals.tangents import linearized
from varinf.solvers.base import Solver, require_damping


@dataclass(frozen=True)
class CoordinateAscent(Solver[Point]):
    """Mean field's update: each class of conditionals in turn takes its best value given the rest.

    F is concave in one class, so it never falls. A step is one sweep over all the classes. See
    Koller and Friedman (2009), section 11.5.

    Args:
        damping: the share of the old conditional that is kept, in [0, 1).
    """

    damping: Array = 0.0
    classes: Array = field(default=None, init=False, repr=False, compare=False)

    leaves: ClassVar = ("damping", "classes")
    name: ClassVar[str] = "coordinate-ascent"
    unit: ClassVar[str] = "sweeps"
    step_cost: ClassVar[float] = 30

    def __post_init__(self) -> None:
        require_damping(self)

    def prepare(self, functional: Functional) -> Solver:
        if not isinstance(functional, MeanField) or functional.redefines(MeanField):
            raise InputError(
                "CoordinateAscent takes only mean field; a term of your own runs under Gradient or "
                "Newton"
            )
        colours = functional.independent_rows
        classes = (jnp.max if is_traced(colours) else np.max)(colours, initial=0) + 1
        return self.replace(classes=classes if is_traced(classes) else int(classes))

    def init(self, functional: Functional, start: Point) -> Point:
        return start

    def point(self, functional: Functional, state: Point) -> Point:
        return state

    def step(self, functional: Functional, state: Point) -> Point:
        rows = functional.operator.clusters
        colours = rows.expand(cast(MeanField, functional).independent_rows)

        def update(colour: Array, q: Array) -> Array:
            beliefs = state.beliefs._replace(clusters=q)
            best = rows.softmax(linearized(functional, beliefs).tables.clusters)
            # A live entry stays positive, since its slope is taken through its log.
            least = jnp.finfo(q.dtype).tiny ** 0.5
            best = jnp.where(functional.live.clusters, jnp.maximum(best, least), 0)
            moves = (colours == colour) & (functional.masses(beliefs) > 0)
            return jnp.where(moves, self.damping * q + (1 - self.damping) * best, q)

        q = lax.fori_loop(0, self.classes, update, state.beliefs.clusters)
        return state._replace(beliefs=state.beliefs._replace(clusters=q))
