"""GMRES that counts its products and reports its residual, which JAX's own does not."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from varinf._base.arrays import Array
from varinf.operator.domains import matmul


class LinearSolution(NamedTuple):
    """x, the products that it took, and ‖Ax − b‖ / ‖b‖."""

    x: Array
    products: Array
    error: Array


class _Restart(NamedTuple):
    solution: LinearSolution
    remainder: Array
    cycles: Array


class _Arnoldi(NamedTuple):
    """`count` + 1 orthonormal vectors, and their Hessenberg matrix as rotation × triangle."""

    count: Array  # type: ignore[assignment]
    vectors: Array
    rotation: Array
    triangle: Array


def gmres(
    multiply: Callable[[Array], Array], target: Array, tolerance: Array, basis: int, cycles: int = 1
) -> LinearSolution:
    """Solve Ax = b with at most `basis` Krylov vectors at a time, in up to `cycles` cycles."""
    size = jnp.linalg.norm(target)
    basis = max(min(basis, len(target)), 1)

    def restart(last: _Restart) -> _Restart:
        change, used = _cycle(multiply, last.remainder, tolerance * size, basis)
        x = last.solution.x + change
        remainder = target - multiply(x)
        products = last.solution.products + used + 1
        solution = LinearSolution(x, products, jnp.linalg.norm(remainder) / size)
        return _Restart(solution, remainder, last.cycles + 1)

    def unsolved(last: _Restart) -> Array:
        return (last.solution.error > tolerance) & (last.cycles < cycles)

    zero = jnp.zeros((), jnp.int32)
    start = LinearSolution(jnp.zeros_like(target), zero, (size != 0).astype(target.dtype))
    return lax.while_loop(unsolved, restart, _Restart(start, target, zero)).solution


def _cycle(
    multiply: Callable[[Array], Array], target: Array, enough: Array, basis: int
) -> tuple[Array, Array]:
    """The best x in one Krylov space, and the products that it took."""
    size = jnp.linalg.norm(target)
    dtype = target.dtype

    def extend(known: _Arnoldi) -> _Arnoldi:
        k, vectors, rotation, triangle = known
        new = multiply(vectors[k])
        column = jnp.zeros(basis + 1, dtype)
        for _ in range(2):  # Gram-Schmidt loses orthogonality unless it is done twice.
            overlap = matmul(vectors, new)
            column += overlap
            new -= matmul(overlap, vectors)
        length = jnp.linalg.norm(new)

        # A Givens rotation clears the new column below the diagonal.
        column = matmul(rotation, column)
        pivot = jnp.maximum(jnp.hypot(column[k], length), jnp.finfo(dtype).tiny)
        cos = column[k] / pivot
        sin = length / pivot
        upper = cos * rotation[k] + sin * rotation[k + 1]
        lower = cos * rotation[k + 1] - sin * rotation[k]
        return _Arnoldi(
            count=k + 1,
            vectors=vectors.at[k + 1].set(new / jnp.where(length > 0, length, 1)),
            rotation=rotation.at[k].set(upper).at[k + 1].set(lower),
            triangle=triangle.at[:, k].set(column.at[k].set(pivot)[:basis]),
        )

    def unsolved(known: _Arnoldi) -> Array:
        return (known.count < basis) & (size * jnp.abs(known.rotation[known.count, 0]) > enough)

    start = _Arnoldi(
        count=jnp.zeros((), jnp.int32),
        vectors=jnp.zeros((basis + 1, len(target)), dtype).at[0].set(target / size),
        rotation=jnp.eye(basis + 1, dtype=dtype),
        triangle=jnp.eye(basis, dtype=dtype),
    )
    count, vectors, rotation, triangle = lax.while_loop(unsolved, extend, start)
    rotated = jnp.where(jnp.arange(basis) < count, size * rotation[:basis, 0], 0)
    return matmul(solve_triangular(triangle, rotated), vectors[:basis]), count
