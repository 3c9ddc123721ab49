"""Newton's method on the stationarity conditions."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf._base.errors import InputError
from varinf.functionals.functional import Functional, Point
from varinf.solvers.base import Solver
from varinf.solvers.krylov import gmres
from varinf.solvers.roots import decode, defect, encode
from varinf.solvers.sparse_newton import SparseNewton, is_small

_LARGEST_MOVE = 2.0


class State(NamedTuple):
    """The unknowns, the shift, and the Jacobian products made."""

    z: Array
    shift: Array
    products: Array


@dataclass(frozen=True)
class Newton(Solver):
    """Newton's method. It finds stationary points, so it may stop at a saddle that others leave.

    On a small functional it factorises the sparse Jacobian; see `SparseNewton`. Otherwise it is
    matrix-free: with z the normalised log messages and g their update, a step solves
    (shift + I − g′) δ = g(z) − z by GMRES. With a large shift that is a damped sweep. The shift
    falls while the linear model predicts well, which leaves quadratic convergence.

    Args:
        matrix_free: use GMRES whatever the size.
        basis: the most Krylov vectors for a step. Memory is this many copies of the messages.
    """

    _: KW_ONLY
    matrix_free: bool = False
    basis: int = 60

    name: ClassVar[str] = "newton"
    unit: ClassVar[str] = "sweeps"
    default_steps: ClassVar[int] = 500
    check_every: ClassVar[int] = 1

    def prepare(self, functional: Functional) -> tuple[Functional, Solver]:
        if self.basis < 1:
            raise InputError("basis must be at least 1")
        if not self.matrix_free and is_small(functional):
            return SparseNewton().prepare(functional)
        return functional, self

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
        move, products, _ = gmres(
            lambda v: shift * v - slope(v), gap, jnp.minimum(shift, 0.01) + 1e-5, self.basis
        )
        move *= _LARGEST_MOVE / jnp.abs(move).max(initial=_LARGEST_MOVE)
        surprise = jnp.linalg.norm(defect(functional, z + move) - gap - slope(move))
        surprise /= jnp.linalg.norm(gap) + 10 * jnp.finfo(z.dtype).eps * jnp.linalg.norm(z + 1)
        factor = jnp.select([surprise < 0.1, surprise < 0.4], [0.3, 1.0], 3.0)
        shift = jnp.clip(factor * shift, 1e-8, 1e4).astype(z.dtype)
        return State(jnp.where(surprise < 1, z + move, z), shift, state.products + products + 3)
