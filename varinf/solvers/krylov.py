"""GMRES that counts its products and reports its residual, which JAX's own does not."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from varinf._base.arrays import Array


class LinearSolution(NamedTuple):
    """x, the products that it took, and ‖Ax − b‖ / ‖b‖."""

    x: Array
    products: Array
    error: Array


def gmres(
    multiply: Callable[[Array], Array], target: Array, tolerance: Array, basis: int, cycles: int = 1
) -> LinearSolution:
    """Solve Ax = b with at most `basis` Krylov vectors at a time, restarting up to `cycles`
    times."""
    size, basis = jnp.linalg.norm(target), max(min(basis, len(target)), 1)

    def restart(carry: tuple[LinearSolution, Array, Array]) -> tuple[LinearSolution, Array, Array]:
        (x, products, _), remainder, cycle = carry
        change, used = _cycle(multiply, remainder, tolerance * size, basis)
        remainder = target - multiply(x := x + change)
        solution = LinearSolution(x, products + used + 1, jnp.linalg.norm(remainder) / size)
        return solution, remainder, cycle + 1

    zero = jnp.zeros((), jnp.int32)
    start = LinearSolution(jnp.zeros_like(target), zero, (size != 0).astype(target.dtype))
    return lax.while_loop(
        lambda c: (c[0].error > tolerance) & (c[2] < cycles), restart, (start, target, zero)
    )[0]  # type: ignore[no-any-return]


def _cycle(
    multiply: Callable[[Array], Array], target: Array, enough: Array, basis: int
) -> tuple[Array, Array]:
    """Arnoldi's process, with the Hessenberg matrix kept as rotation × triangle."""
    size, dtype = jnp.linalg.norm(target), target.dtype

    def dot(a: Array, b: Array) -> Array:
        return jnp.matmul(a, b, precision="highest")

    def extend(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        k, vectors, rotation, triangle = carry
        new, column = multiply(vectors[k]), jnp.zeros(basis + 1, dtype)
        for _ in range(2):  # Gram-Schmidt loses orthogonality unless it is done twice.
            column += (overlap := dot(vectors, new))
            new -= dot(overlap, vectors)
        length = jnp.linalg.norm(new)
        column = dot(rotation, column)
        pivot = jnp.maximum(jnp.hypot(column[k], length), jnp.finfo(dtype).tiny)
        cos, sin, ours, theirs = column[k] / pivot, length / pivot, rotation[k], rotation[k + 1]
        rotation = (
            rotation.at[k].set(cos * ours + sin * theirs).at[k + 1].set(cos * theirs - sin * ours)
        )
        vectors = vectors.at[k + 1].set(new / jnp.where(length > 0, length, 1))
        return k + 1, vectors, rotation, triangle.at[:, k].set(column.at[k].set(pivot)[:basis])

    k, vectors, rotation, triangle = lax.while_loop(
        lambda c: (c[0] < basis) & (size * jnp.abs(c[2][c[0], 0]) > enough),
        extend,
        (
            jnp.zeros((), jnp.int32),
            jnp.zeros((basis + 1, len(target)), dtype).at[0].set(target / size),
            jnp.eye(basis + 1, dtype=dtype),
            jnp.eye(basis, dtype=dtype),
        ),
    )
    weights = solve_triangular(
        triangle, jnp.where(jnp.arange(basis) < k, size * rotation[:basis, 0], 0)
    )
    return dot(weights, vectors[:basis]), k
