"""The small linear systems of Anderson's extrapolation."""

import jax.numpy as jnp
from jax import lax

from varinf._base.arrays import Array


def solve_positive_definite(matrix: Array, target: Array) -> Array:
    """By Gauss-Jordan elimination, which needs no pivoting here.

    `jnp.linalg.solve` calls LAPACK, and a program that does so cannot be kept on disk.
    """

    def eliminate(k: Array, rows: Array) -> Array:
        pivot_row = rows[k] / rows[k, k]
        return (rows - jnp.outer(rows[:, k], pivot_row)).at[k].set(pivot_row)

    return lax.fori_loop(0, len(target), eliminate, jnp.column_stack([matrix, target]))[:, -1]
