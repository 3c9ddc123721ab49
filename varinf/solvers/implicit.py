"""Derivatives through a solver, by the implicit function theorem.

The steps are never differentiated, so memory does not grow with them. Each rule calls itself for
its own value, which makes it right to any order.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from varinf._base.arrays import Array
from varinf.functionals.equations import lagrangian
from varinf.functionals.functional import Functional, Point
from varinf.functionals.stationarity import completed
from varinf.solvers.krylov import gmres
from varinf.solvers.roots import decode, defect, encode

_BASIS = 100
_CYCLES = 100


def differentiable(functional: Functional, point: Point, log_z: Array) -> tuple[Point, Array]:
    """The same stationary point and value, now moving as they should with the functional."""
    point = _stationary_point(functional, point)
    return point, _stationary_value(functional, point, log_z)


@jax.custom_jvp
def _stationary_point(functional: Functional, point: Point) -> Point:
    return point


@_stationary_point.defjvp
def _move_point(
    primals: tuple[Functional, Point], tangents: tuple[Functional, Point]
) -> tuple[Point, Point]:
    functional, point = primals
    return _stationary_point(*primals), _point_tangent(
        functional, tangents[0], lax.stop_gradient(point)
    )


@jax.jit
def _point_tangent(functional: Functional, tangent: Functional, point: Point) -> Point:
    root = encode(lax.stop_gradient(functional), point)

    def follow(functional: Functional) -> Point:
        z = lax.custom_root(lambda z: defect(functional, z), root, lambda _, z: z, _linear_solve)
        beliefs, multipliers = decode(functional, z)
        return Point(beliefs, completed(functional, beliefs, multipliers))

    return jax.jvp(follow, (functional,), (tangent,))[1]  # type: ignore[no-any-return]


def _linear_solve(multiply: Callable[[Array], Array], target: Array) -> Array:
    def solve(multiply: Callable[[Array], Array], target: Array) -> Array:
        eps = jnp.finfo(target.dtype).eps
        x, _, error = gmres(multiply, target, eps**0.7, _BASIS, _CYCLES)
        return jnp.where(error <= eps**0.45, x, jnp.nan)  # A singular point has no derivative.

    return lax.custom_linear_solve(multiply, target, solve, solve) if len(target) else target


@jax.custom_jvp
def _stationary_value(functional: Functional, point: Point, log_z: Array) -> Array:
    return log_z


@_stationary_value.defjvp
def _move_value(
    primals: tuple[Functional, Point, Array], tangents: tuple[Functional, Point, Array]
) -> tuple[Array, Array]:
    """J is stationary in the point, so only its direct dependence counts: no system to solve."""
    return _stationary_value(*primals), _value_tangent(primals[0], tangents[0], primals[1])


@jax.jit
def _value_tangent(functional: Functional, tangent: Functional, point: Point) -> Array:
    return jax.jvp(lambda f: lagrangian(f, *point), (functional,), (tangent,))[1]
