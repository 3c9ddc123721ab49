"""Newton's method on the stationarity conditions, without forming the Jacobian."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf.functionals.functional import Functional
from varinf.functionals.point import Point
from varinf.operator.domains import largest
from varinf.solvers.base import Solver, require_choice, require_count
from varinf.solvers.krylov import gmres
from varinf.solvers.roots import decode, defect, encode
from varinf.solvers.sparse_newton import SparseNewton, can_factorize, refuse_derivatives
from varinf.solvers.step_length import allowed_error, longest_step, next_shift

_LOOSEST_SOLVE = 1e-2
_TIGHTEST_SOLVE = 1e-5
"""GMRES's relative error follows the shift between these two, since a rough step needs no more."""
_SWEEPS_BESIDE_GMRES = 2
"""The defect, and its prediction."""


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
    large shift that is a damped sweep. The step is halved until the linear model holds along it.
    The shift is never above the defect, which leaves quadratic convergence.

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
        size = largest(gap)
        shift = jnp.minimum(shift, size)
        tolerance = jnp.minimum(shift, _LOOSEST_SOLVE) + _TIGHTEST_SOLVE
        move, products, _ = gmres(lambda v: shift * v - slope(v), gap, tolerance, self.basis)
        change = slope(move)

        def is_linear(length: Array) -> Array:
            error = defect(functional, z + length * move) - gap - length * change
            return largest(error) < allowed_error(size)

        length, tries, found = longest_step(is_linear, move)
        return State(
            z=jnp.where(found, z + length * move, z),
            shift=next_shift(shift, length),
            products=state.products + products + tries + _SWEEPS_BESIDE_GMRES,
        )

    def differentiable(self) -> Solver:
        refuse_derivatives()
