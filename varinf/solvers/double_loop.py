"""The double loop, or concave-convex procedure."""

from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, NamedTuple, cast

import jax.numpy as jnp
from jax import lax

from varinf._base.arrays import Array
from varinf.functionals.functional import Functional
from varinf.functionals.point import Point
from varinf.functionals.regional import RegionFunctional
from varinf.functionals.stationarity import Update, point_of, residual
from varinf.functionals.tangents import with_tangents
from varinf.operator.domains import LOG, finite_or_zero
from varinf.operator.padding import Padding
from varinf.solvers.base import Solver, require_count, require_number
from varinf.solvers.messages import log_messages, log_sepsets, require_messages
from varinf.solvers.schedules import IndexedSequential, at_least_one, make_schedule
from varinf.solvers.sweeper import Sweeper, Sweeping

_MOST_DIGITS_LOST = 0.75
"""The share of the precision that a log may take up, however large the tables are."""


class State(NamedTuple):
    """Where the double loop is.

    Attributes:
        inner: the messages of the concave bound.
        anchor: the log sepset beliefs at which that bound touches F.
        sepsets: those at its maximum, where the next will touch.
        moved: the largest difference between the two, as a probability.
        sweeps: all the inner sweeps so far.
        floor: the least log in an anchor.
    """

    inner: Sweeping
    anchor: Array
    sepsets: Array
    moved: Array
    sweeps: Array
    floor: Array


class _Inner(NamedTuple):
    messages: Sweeping
    residual: Array
    sweeps: Array


@dataclass(frozen=True)
class DoubleLoop(Solver[State]):
    """Replace each entropy with c_s < 0 by its tangent, and maximise the concave bound left.

        c_s H(b_s) ≥ −c_s ⟨b_s, ln b_s′⟩,    with equality at the current beliefs b_s′

    The bound lies below F and touches it, so F never falls once the inner problem is solved. That
    takes sequential sweeps of the usual update, which are exact coordinate steps on its dual. A
    step is one new tangent.

    Args:
        inner_steps: the most sweeps for one tangent.
        inner_tol: the inner sweeps stop when their residual is this share of the last outer move.

    Returns:
        A solver. It converges where plain messages oscillate, but more slowly.

    Example:
        >>> import varinf as vi
        >>> run = vi.solve(vi.Bethe(vi.examples.misconception()), DoubleLoop())
        >>> print(run.status, round(run.log_z, 6))
        converged 16.867026

    Source:
        Yuille (2002); Heskes, Albers and Kappen (2003).
    """

    _: KW_ONLY
    inner_steps: Array = 50
    inner_tol: Array = 0.3
    sweeper: Sweeper = field(init=False, repr=False, compare=False)

    leaves: ClassVar = ("inner_steps", "inner_tol", "sweeper")
    name: ClassVar[str] = "double-loop"
    unit: ClassVar[str] = "sweeps"
    default_steps: ClassVar[int] = 50_000
    check_every: ClassVar[int] = 5
    step_cost: ClassVar[float] = 50
    implies_clusters: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_count(self, "inner_steps", 1)
        require_number(self, "inner_tol", lambda share: share >= 0, "at least 0")

    def prepare(self, functional: Functional) -> Solver:
        require_messages(functional, "DoubleLoop")
        return self.replace(sweeper=Sweeper(make_schedule("sequential", functional)))

    def init(self, functional: Functional, start: Point) -> State:
        functional = cast(RegionFunctional, functional)
        logs = log_sepsets(functional, start)
        floor = _floor(functional)
        anchor = jnp.maximum(logs, floor)
        messages = log_messages(functional, logs, start)
        return State(
            inner=self.sweeper.start(_bound(functional, anchor), messages),
            anchor=anchor,
            sepsets=logs,
            moved=jnp.ones((), logs.dtype),
            sweeps=jnp.zeros((), jnp.int32),
            floor=floor,
        )

    def step(self, functional: Functional, state: State) -> State:
        return self._maximize_bound(functional, state, moving=True)

    def run(self, functional: Functional, state: State, count: Array) -> tuple[State, Array]:
        def step(_: Array, state: State) -> State:
            return self._maximize_bound(functional, state, moving=count > 0)

        state = lax.fori_loop(0, at_least_one(count), step, state)
        return state, residual(functional, *self.judged_point(functional, state))

    def point(self, functional: Functional, state: State) -> Point:
        logs = state.inner.logs()
        return point_of(_bound(functional, state.anchor), logs.incoming, logs.outgoing)

    def work(self, state: State, steps: Array) -> Array:
        return state.sweeps

    @property
    def work_cost(self) -> float:
        return self.sweeper.schedule.cost + 2  # Each inner sweep is followed by its residual.

    def padded(self, padding: Padding) -> Solver | None:
        if isinstance(self.sweeper.schedule, IndexedSequential):
            return None  # Hundreds of masked sweeps would take longer than compiling does.
        sweeper = self.sweeper.padded(padding)
        return None if sweeper is None else self.replace(sweeper=sweeper)

    def differentiable(self) -> Solver:
        return self.replace(sweeper=self.sweeper.replace(only_logs=True))

    def _maximize_bound(self, functional: Functional, state: State, moving: Array) -> State:
        """One tangent. Unless `moving`, only fill in the messages that a residual needs."""
        anchor = jnp.maximum(state.sepsets, state.floor)
        bound = _bound(functional, anchor)
        count = moving * 1

        def sweep(inner: _Inner) -> _Inner:
            return _Inner(*self.sweeper.run(bound, inner.messages, count, 0), inner.sweeps + 1)

        def unsolved(inner: _Inner) -> Array:
            rough = inner.residual > self.inner_tol * state.moved
            return (inner.sweeps == 0) | (moving & rough & (inner.sweeps < self.inner_steps))

        def sweep_if_unsolved(_: Array, inner: _Inner) -> _Inner:
            return lax.cond(unsolved(inner), sweep, lambda inner: inner, inner)

        inner = _Inner(state.inner, state.moved, jnp.zeros((), jnp.int32))
        if self.sweeper.only_logs:  # Reverse mode needs a loop of known length.
            inner = lax.fori_loop(0, self.inner_steps, sweep_if_unsolved, inner)
        else:
            inner = lax.while_loop(unsolved, sweep, inner)

        logs = Update.of(bound).sepsets(inner.messages.logs().outgoing)
        sepsets = functional.operator.sepsets.normalize(LOG, logs)
        moved = jnp.abs(jnp.exp(sepsets) - jnp.exp(anchor)).max(initial=0)
        sweeps = state.sweeps + count * inner.sweeps
        return State(inner.messages, anchor, sepsets, moved, sweeps, state.floor)


def _bound(functional: Functional, anchor: Array) -> RegionFunctional:
    """The concave functional that touches F at these log sepset beliefs."""
    counts = jnp.maximum(functional.counts.sepsets, 0)
    return with_tangents(cast(RegionFunctional, functional), anchor, counts)


def _floor(functional: RegionFunctional) -> Array:
    """A log below any that the tables account for.

    On the boundary logs fall for ever, and sums with them would lose the digits of the others.
    """
    limits = jnp.finfo(functional.constant.dtype)
    deepest = jnp.asarray(limits.eps**-_MOST_DIGITS_LOST, limits.dtype)
    if not functional.has_dense:
        return -deepest
    total = sum(jnp.abs(finite_or_zero(table)).sum() for table in functional.tables)
    return lax.stop_gradient(-jnp.minimum(total - jnp.log(limits.tiny), deepest))
