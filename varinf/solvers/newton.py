"""Newton's method on the stationarity conditions, without forming the Jacobian."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf.functionals.functional import Functional
from varinf.functionals.point import Point
from varinf.solvers.base import Solver, require_choice, require_count
from varinf.solvers.krylov import gmres
from varinf.solvers.roots import decode, defect, encode
from varinf.solvers.sparse_newton import SparseNewton, can_factorize, refuse_derivatives

_LARGEST_MOVE = 2.0
"""In nats. Further than this, the update is far from linear."""
_LOOSEST_SOLVE = 1e-2
_TIGHTEST_SOLVE = 1e-5
"""GMRES's relative error follows the shift between these two, since a rough step needs no more."""
_GOOD_PREDICTION = 0.1
_POOR_PREDICTION = 0.4
"""The linear model's error, relative to the defect, at which the shift falls and rises."""
_SHIFT_FACTOR = 3.0
_SHIFTS = (1e-8, 1e4)
"""From plain Newton to a sweep that hardly moves."""
_SWEEPS_BESIDE_GMRES = 3
"""The defect, its prediction, and its value after the move."""


class State(NamedTuple):
    """The unknowns, the shift, and the Jacobian products made."""

    z: Array
    shift: Array
    products: Array


@dataclass(frozen=True)
class Newton(Solver[State]):
    """Newton's method. It finds stationary points, so it may stop at a saddle that others leave.

        (shift + I − g′) δ = g(z) − z,    z ← z + δ

    Here z holds the normalised log messages, g is their update, and GMRES solves for δ. With a
    large shift that is a damped sweep. The shift falls while the linear model predicts well, which
    leaves quadratic convergence.

    Args:
        matrix_free: use GMRES whatever the size.
        basis: the most Krylov vectors for a step. Memory is this many copies of the messages.

    Returns:
        A solver. Where the Jacobian can be factorised it runs `solvers.SparseNewton`, unless
        `matrix_free`. A result always names the solver that ran.

    Example:
        >>> import varinf as vi
        >>> run = vi.solve(vi.Bethe(vi.examples.misconception()), Newton())
        >>> print(run.solver, run.status)
        sparse-newton converged

    Source:
        Pseudo-transient continuation: Kelley and Keyes (1998).
    """

    _: KW_ONLY
    matrix_free: bool = False
    basis: int = 60

    name: ClassVar[str] = "newton"
    unit: ClassVar[str] = "sweeps"
    default_steps: ClassVar[int] = 500
    check_every: ClassVar[int] = 1
    step_cost: ClassVar[float] = 500

    def __post_init__(self) -> None:
        require_choice(self, "matrix_free", (False, True))
        require_count(self, "basis", 1)

    def prepare(self, functional: Functional) -> Solver:
        if not self.matrix_free and can_factorize(functional):
            return SparseNewton().prepare(functional)
        return self

    def init(self, functional: Functional, start: Point) -> State:
        z = encode(functional, start)
        return State(z, jnp.ones((), z.dtype), jnp.zeros((), jnp.int32))

    def point(self, functional: Functional, state: State) -> Point:
        return decode(functional, state.z)

    def work(self, state: State, steps: Array) -> Array:
        return state.products

    def step(self, functional: Functional, state: State) -> State:
        z, shift, _ = state
        gap, slope = jax.linearize(lambda z: defect(functional, z), z)
        tolerance = jnp.minimum(shift, _LOOSEST_SOLVE) + _TIGHTEST_SOLVE
        move, products, _ = gmres(lambda v: shift * v - slope(v), gap, tolerance, self.basis)
        move *= _LARGEST_MOVE / jnp.abs(move).max(initial=_LARGEST_MOVE)

        rounding = 10 * jnp.finfo(z.dtype).eps * jnp.linalg.norm(z + 1)
        error = jnp.linalg.norm(defect(functional, z + move) - gap - slope(move))
        error /= jnp.linalg.norm(gap) + rounding
        factor = jnp.select(
            [error < _GOOD_PREDICTION, error < _POOR_PREDICTION],
            [1 / _SHIFT_FACTOR, 1.0],
            _SHIFT_FACTOR,
        )
        return State(
            z=jnp.where(error < 1, z + move, z),
            shift=jnp.clip(factor * shift, *_SHIFTS).astype(z.dtype),
            products=state.products + products + _SWEEPS_BESIDE_GMRES,
        )

    def differentiable(self) -> Solver:
        refuse_derivatives()
