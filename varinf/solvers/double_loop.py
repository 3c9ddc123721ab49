"""The double loop, or concave-convex procedure."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import lax

from varinf._base.arrays import Array
from varinf._base.errors import InputError
from varinf.functionals.functional import Functional, Point
from varinf.functionals.stationarity import Update, residual, with_tangents
from varinf.operator.domains import PLAIN
from varinf.solvers import fixed_point
from varinf.solvers.base import Solver
from varinf.solvers.fixed_point import FixedPoint, require_messages
from varinf.solvers.schedules import coloured

_INNER = FixedPoint(0.0, "sequential")


class State(NamedTuple):
    """The inner solver's state, the sepset beliefs at which it took the tangents, its result, how
    far that moved, and the sweeps made."""

    inner: fixed_point.State
    anchor: Array
    sepsets: Array
    moved: Array
    sweeps: Array


@dataclass(frozen=True)
class DoubleLoop(Solver):
    """Replace each entropy with c_s < 0 by its tangent, and maximise the concave bound that is
    left.

    The bound lies below F and touches it, so F never falls once the inner problem is solved. That
    takes sequential sweeps of the usual update, which are exact coordinate steps on its dual. A
    step is one new tangent. After Yuille (2002), and Heskes, Albers and Kappen (2003).

    Args:
        inner_steps: the most sweeps for one tangent.
        inner_tol: the inner sweeps stop when their residual is this share of the last outer move.
    """

    _: KW_ONLY
    inner_steps: int = 50
    inner_tol: float = 0.3

    name: ClassVar[str] = "double-loop"
    unit: ClassVar[str] = "sweeps"
    default_steps: ClassVar[int] = 50_000
    check_every: ClassVar[int] = 5

    def prepare(self, functional: Functional) -> tuple[Functional, Solver]:
        require_messages(functional, "DoubleLoop")
        if self.inner_steps < 1 or not self.inner_tol >= 0:
            raise InputError("inner_steps must be at least 1, and inner_tol not negative")
        return coloured(functional), self

    def init(self, functional: Functional, start: Point) -> State:
        sepsets = start.beliefs.sepsets
        inner = _INNER.init(self._bound(functional, sepsets), start)
        return State(inner, sepsets, sepsets, jnp.ones((), sepsets.dtype), jnp.zeros((), jnp.int32))

    def step(self, functional: Functional, state: State) -> State:
        return self._solve_bound(functional, state, self.inner_steps)

    def run(self, functional: Functional, state: State, count: Array) -> tuple[State, Array]:
        steps = jnp.where(count > 0, self.inner_steps, 0)  # With no steps, only judge the start.
        state = lax.fori_loop(
            0, jnp.maximum(count, 1), lambda _, s: self._solve_bound(functional, s, steps), state
        )
        return state, residual(functional, *self.point(functional, state))

    def point(self, functional: Functional, state: State) -> Point:
        return _INNER.point(self._bound(functional, state.anchor), state.inner)

    def work(self, state: State, steps: Array) -> Array:
        return state.sweeps

    def _solve_bound(self, functional: Functional, state: State, most: Array) -> State:
        bound = self._bound(functional, anchor := state.sepsets)
        tables = state.inner.plain_tables._replace(sepsets=Update.of(bound, PLAIN).tables.sepsets)

        def sweep(
            carry: tuple[fixed_point.State, Array, Array],
        ) -> tuple[fixed_point.State, Array, Array]:
            return *_INNER.run(bound, carry[0], jnp.minimum(most, 1)), carry[2] + 1

        def unsolved(carry: tuple[fixed_point.State, Array, Array]) -> Array:
            return (carry[2] == 0) | ((carry[1] > self.inner_tol * state.moved) & (carry[2] < most))

        start = (state.inner._replace(plain_tables=tables), state.moved, jnp.zeros((), jnp.int32))
        inner, _, sweeps = lax.while_loop(unsolved, sweep, start)
        sepsets = _INNER.point(bound, inner).beliefs.sepsets
        moved = jnp.abs(sepsets - anchor).max(initial=0)
        return State(inner, anchor, sepsets, moved, state.sweeps + sweeps * (most > 0))

    def _bound(self, functional: Functional, anchor: Array) -> Functional:
        return with_tangents(functional, anchor, jnp.maximum(functional.counts.sepsets, 0))
