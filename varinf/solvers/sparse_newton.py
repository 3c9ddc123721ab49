"""Newton's method by sparse factorisation, which strong couplings and zeros do not slow.

The unknowns are the log messages n into the clusters and the sepsets' log beliefs u. Up to a
constant on each table, the equations are

    gap   = ln marg_s(b_a(n)) − u_s = 0
    slope = θ_s − Σ_a c_a n_as − c_s u_s + μ / b_s = 0,

where μ is the weight of a barrier, or 0. Far from a solution three things keep a step safe. A shift
replaces a share of each negative entropy by its tangent, as the double loop does. The messages are
damped, since zeros and strong couplings leave some of them undetermined. And the step is halved
until the equations are nearly linear along it. Near a solution, all three fade away.
"""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, NoReturn, cast

import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array
from varinf._base.callback import on_host
from varinf._base.errors import InputError
from varinf.functionals.functional import Functional
from varinf.functionals.judge import default_tolerance
from varinf.functionals.point import Beliefs, Point
from varinf.functionals.regional import RegionFunctional
from varinf.functionals.stationarity import incoming_of, link_counts, multipliers_of
from varinf.operator.domains import LOG, MAX, SUM, finite_or_zero, gather, largest
from varinf.operator.layout import Incidence
from varinf.operator.padding import Padding
from varinf.solvers.base import Solver, require_number
from varinf.solvers.jacobian import Links, Sepsets, System, newton_move
from varinf.solvers.messages import log_sepsets, require_messages
from varinf.solvers.step_length import Search, allowed_error, longest_step, next_shift

_FREE_OPERATIONS = 1e9
_OPERATIONS_PER_PAIR = 300
"""The clusters' blocks may cost a second or so, and beyond that about this many sweeps."""
_MOST_BLOCK_ENTRIES = 5e7
"""About 3 GB, with their indices and copies."""

_DAMPING = 0.01
"""On a cluster's messages: this times the shift plus the cluster's largest gap, each up to 1."""
_LEAST_DAMPING_DIGITS = 0.65
"""The share of the precision's digits that inverting a singular block may cost."""
_SWEEPS_BESIDE_SEARCH = 2
"""The equations, and their Jacobian."""
_SLOWEST_FALL = 0.2
_FASTEST_FALL = 4.0
"""In nats a step. The barrier falls slowly until the equations are met to within 1, and then
faster as they are more nearly met."""
_LAST_BARRIER_DIGITS = 0.9
"""A barrier that is this share of the precision's digits down no longer shows in the residual."""


def can_factorize(functional: Functional) -> bool:
    """Whether the Jacobian's block for each cluster is worth forming and inverting."""
    if not (functional.has_messages and functional.has_dense and functional.operator.links.size):
        return False
    graph = functional.layout.graph
    cardinalities = functional.layout.structure.cardinalities
    clusters, sepsets = graph.links.T
    count = len(graph.clusters)
    sides = np.bincount(clusters, graph.sepsets.sizes(cardinalities)[sepsets] - 1.0, count)
    degrees = np.bincount(clusters, minlength=count)
    pairs = graph.clusters.sizes(cardinalities) * degrees.astype(float)
    # Dense arithmetic is about ten times as quick as sparse.
    operations = (sides**3 / 10 + pairs * degrees).sum()
    allowed = _FREE_OPERATIONS + _OPERATIONS_PER_PAIR * pairs.sum()
    return bool(operations <= allowed and (sides**2).sum() <= _MOST_BLOCK_ENTRIES)


def refuse_derivatives() -> NoReturn:
    """Neither form of Newton's method solves its linear system in a way that has a derivative."""
    raise InputError(
        "Newton's steps cannot be differentiated: give a tolerance above 0, or implicit=True"
    )


class Position(NamedTuple):
    """n and u, with 0 at dead entries; and ln μ."""

    incoming: Array
    sepsets: Array
    barrier: Array

    def moved(self, move: "Position", length: Array) -> "Position":
        return Position(*(own + length * change for own, change in zip(self, move, strict=True)))


class State(NamedTuple):
    """Where the method is, its shift, and the sweeps that it has made."""

    position: Position
    shift: Array
    sweeps: Array


class _Equations(NamedTuple):
    """The equations at a position. `pushes` is μ / b_s, the barrier's part of the `slopes`."""

    gaps: Array
    slopes: Array
    pushes: Array
    log_sepsets: Array


@dataclass(frozen=True)
class SparseNewton(Solver[State]):
    """Newton's method with a sparse factorisation, on the host, at each step.

    It takes tables and counting numbers, and finds stationary points, saddles included. Where the
    factors would fill in, GMRES solves with incomplete ones. That linear algebra shows in
    `seconds`, and not in `work`.
    """

    incidence: Incidence = field(init=False, repr=False, compare=False)

    leaves: ClassVar[tuple[str, ...]] = ("incidence",)
    name: ClassVar[str] = "sparse-newton"
    unit: ClassVar[str] = "sweeps"
    default_steps: ClassVar[int] = 500
    check_every: ClassVar[int] = 1
    step_cost: ClassVar[float] = 2000
    work_cost: ClassVar[float] = 2  # Without the host's part, which padding hardly slows.
    implies_clusters: ClassVar[bool] = True
    ascends: ClassVar[bool] = False

    def prepare(self, functional: Functional) -> Solver:
        require_messages(functional, type(self).__name__)
        if not functional.operator.links.size:
            raise InputError(f"{type(self).__name__} needs a link between regions")
        return self.replace(incidence=functional.layout.incidence)

    def padded(self, padding: Padding) -> Solver | None:
        operator = padding.operator
        if operator.blocks:
            return None
        rest = operator.rest
        incidence = Incidence(rest.entries, rest.link_entries, operator.sepset_rows)
        return self.replace(incidence=incidence)

    def init(self, functional: Functional, start: Point) -> State:
        incoming = functional.operator.links.shifted(incoming_of(functional, start.multipliers))
        logs = log_sepsets(cast(RegionFunctional, functional), start)
        no_barrier = jnp.full((), -jnp.inf, logs.dtype)
        position = Position(finite_or_zero(incoming), finite_or_zero(logs), no_barrier)
        return State(position, jnp.ones((), logs.dtype), jnp.zeros((), jnp.int32))

    def point(self, functional: Functional, state: State) -> Point:
        functional = cast(RegionFunctional, functional)
        position = state.position
        clusters = functional.operator.clusters.softmax(_log_clusters(functional, position))
        beliefs = Beliefs(clusters, jnp.exp(_log_sepsets(functional, position)))
        return Point(beliefs, multipliers_of(functional, position.incoming))

    def work(self, state: State, steps: Array) -> Array:
        return state.sweeps

    def step(self, functional: Functional, state: State) -> State:
        functional = cast(RegionFunctional, functional)
        position = state.position
        clusters = _log_clusters(functional, position)
        sums = _log_marginals(functional, clusters)
        equations = _equations(functional, position, sums)

        error = jnp.maximum(
            largest(equations.gaps), largest(equations.slopes / (1 + equations.pushes))
        )
        fall = _barrier_fall(position, error)
        shift = jnp.minimum(state.shift, error)
        damping = _damping(functional, equations.gaps, shift)

        entries, link_entries, _ = self.incidence
        conditionals = jnp.exp(LOG.over(clusters[entries], sums[link_entries]))
        links, sepsets = _rows(functional, equations, damping, fall)
        ends = (functional.operator.link_clusters, functional.operator.link_sepsets)
        system = System(links, sepsets, conditionals, ends, shift, self.ascends)
        move, shift = self._move(system, fall)

        length, tries, _ = _step_length(functional, position, equations, move, damping)
        moved = position.moved(Position(*map(jnp.nan_to_num, move)), length)
        # A certificate needs every log to be right. It also means that there is one maximum.
        dropped = functional.premises.forest_average & (fall == 0)
        moved = moved._replace(barrier=jnp.where(dropped, -jnp.inf, moved.barrier))
        sweeps = state.sweeps + _SWEEPS_BESIDE_SEARCH + tries
        return State(moved, next_shift(shift, length), sweeps)

    def differentiable(self) -> Solver:
        refuse_derivatives()

    def _move(self, system: System, fall: Array) -> tuple[Position, Array]:
        """The full step, and the shift that it was taken with."""
        links = len(system.links.gaps)
        size = links + len(system.sepsets.slopes) + 1
        found = on_host(newton_move, (size,), fall.dtype, system, self.incidence)
        shift = jnp.nan_to_num(found[-1], nan=1)
        return Position(found[:links], found[links:-1], -fall), shift


@dataclass(frozen=True)
class InteriorPoint(SparseNewton):
    """Newton's method on F plus a barrier that fades, which climbs to a maximum from the interior.

        F(b) + μ Σ_s Σ ln b_s,    μ → 0

    The barrier holds each belief at about μ or more, so none collapses before the rest have
    settled. The shift is raised until each step's problem is concave, so saddles repel.

    Args:
        barrier: the first μ. Beliefs and messages that start below it are raised to it.

    Returns:
        A solver. A belief far below the tolerance may be left at the barrier's last level.

    Example:
        >>> import varinf as vi
        >>> run = vi.solve(vi.Bethe(vi.examples.misconception()), InteriorPoint())
        >>> print(run.status, round(run.log_z, 6))
        converged 16.867026

    Source:
        Nocedal and Wright (2006), chapter 19.
    """

    barrier: Array = 0.01

    leaves: ClassVar = (*SparseNewton.leaves, "barrier")
    name: ClassVar[str] = "interior-point"
    ascends: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_number(self, "barrier", lambda weight: 0 <= weight <= 1, "between 0 and 1")

    def init(self, functional: Functional, start: Point) -> State:
        state = super().init(functional, start)
        incoming, sepsets, _ = state.position
        least = jnp.log(self.barrier).astype(sepsets.dtype)
        inside = Position(jnp.maximum(incoming, least), jnp.maximum(sepsets, least), least)
        return state._replace(position=inside)

    def run(self, functional: Functional, state: State, count: Array) -> tuple[State, Array]:
        """The barrier costs ln Z about Σ μ. Until that is negligible, the run has not converged."""
        state, residual = super().run(functional, state, count)
        tolerance = default_tolerance(residual.dtype)
        cost = jnp.exp(state.position.barrier) * functional.live_sepsets.sum()
        matters = (cost > tolerance) & _barrier_is_falling(state.position)
        return state, jnp.maximum(residual, jnp.where(matters, 2 * tolerance, 0))


def _log_clusters(functional: RegionFunctional, position: Position) -> Array:
    """ln b_a, not normalised."""
    powered = functional.replace(groups=functional.rooted_groups())
    return functional.operator.absorb(LOG, powered.tables.clusters, position.incoming)


def _log_sepsets(functional: RegionFunctional, position: Position) -> Array:
    logs = jnp.where(functional.live_sepsets, position.sepsets, -jnp.inf)
    return functional.operator.sepsets.normalize(LOG, logs)


def _log_marginals(functional: RegionFunctional, clusters: Array) -> Array:
    operator = functional.operator
    nothing = jnp.zeros(operator.links.size, clusters.dtype)
    return operator.send(LOG, operator.dense_groups(clusters), nothing)


def _equations(functional: RegionFunctional, position: Position, marginals: Array) -> _Equations:
    """Given the position's log marginals, which need not be normalised."""
    operator = functional.operator
    logs = _log_sepsets(functional, position)
    marginals = operator.links.normalize(LOG, marginals)
    gaps = finite_or_zero(marginals) - operator.select(finite_or_zero(logs))

    pushes = jnp.where(functional.live_sepsets, jnp.exp(position.barrier - logs), 0)
    counts = operator.sepsets.expand(functional.counts.sepsets)
    slopes = finite_or_zero(functional.sepset_tables) - counts * finite_or_zero(logs) + pushes
    slopes = operator.collect(SUM, slopes, -link_counts(functional) * position.incoming)
    slopes = operator.sepsets.centred(slopes, jnp.exp(logs))
    return _Equations(gaps, jnp.where(functional.live_sepsets, slopes, 0), pushes, logs)


def _barrier_is_falling(position: Position) -> Array:
    last = _LAST_BARRIER_DIGITS * float(np.log(jnp.finfo(position.barrier.dtype).eps))
    return position.barrier > last


def _barrier_fall(position: Position, error: Array) -> Array:
    """How far ln μ is to fall in a full step, given the equations' largest error."""
    quick = jnp.minimum(1 - jnp.log(error) / 2, _FASTEST_FALL)
    fall = jnp.where(error < 1, quick, _SLOWEST_FALL)
    return jnp.where(_barrier_is_falling(position), fall, 0)


def _damping(functional: RegionFunctional, gaps: Array, shift: Array) -> Array:
    """For each link entry. Constraints that repeat each other disagree by about the gap squared."""
    operator = functional.operator
    by_link = operator.links.reduce(MAX, jnp.abs(gaps))
    by_cluster = MAX.segments(by_link, operator.link_clusters, operator.clusters.count)
    worst = operator.links.expand(gather(by_cluster, operator.link_clusters))
    damping = _DAMPING * (jnp.minimum(worst, 1) + jnp.minimum(shift, 1))
    return jnp.maximum(damping, jnp.finfo(gaps.dtype).eps ** _LEAST_DAMPING_DIGITS)


def _rows(
    functional: RegionFunctional, equations: _Equations, damping: Array, fall: Array
) -> tuple[Links, Sepsets]:
    """The linear system's rows, for a step in which the barrier's log falls by `fall`."""
    operator = functional.operator
    links = Links(
        gaps=equations.gaps,
        damping=damping,
        counts=link_counts(functional) * jnp.ones_like(damping),
        clusters=operator.links.expand(operator.link_clusters),
    )
    sepsets = Sepsets(
        slopes=equations.slopes - fall * equations.pushes,
        logs=equations.log_sepsets,
        counts=operator.sepsets.expand(functional.counts.sepsets),
        barrier=equations.pushes,
        tables=operator.sepsets.expand(jnp.arange(operator.sepsets.count)),
    )
    return links, sepsets


def _step_length(
    functional: RegionFunctional,
    start: Position,
    before: _Equations,
    move: Position,
    damping: Array,
) -> Search:
    """How much of the move the linear model holds for, both in the gaps and in the barrier."""
    operator = functional.operator
    live = operator.select(functional.live_sepsets)

    def spread(values: Array) -> Array:
        """The largest difference within a link, which its free constant does not change."""
        above = operator.links.reduce(MAX, jnp.where(live, values, -jnp.inf))
        below = operator.links.reduce(MAX, jnp.where(live, -values, -jnp.inf))
        return largest(finite_or_zero(above + below))

    allowed_gap = allowed_error(spread(before.gaps))
    allowed_push = 1 + jnp.maximum(before.pushes, jnp.abs(before.slopes - before.pushes))

    def is_linear(length: Array) -> Array:
        position = start.moved(move, length)
        marginals = _log_marginals(functional, _log_clusters(functional, position))
        after = _equations(functional, position, marginals)
        gaps = (1 - length) * before.gaps - length * damping * move.incoming
        rise = finite_or_zero(after.log_sepsets) - finite_or_zero(before.log_sepsets)
        pushes = before.pushes * (1 + length * move.barrier - rise)
        gaps_hold = spread(after.gaps - gaps) < allowed_gap
        return gaps_hold & (jnp.abs(after.pushes - pushes) < allowed_push).all()

    return longest_step(is_linear, move.incoming)
