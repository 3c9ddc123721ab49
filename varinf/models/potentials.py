"""Users' tables: their checks, and their logs."""

from collections.abc import Sequence

import numpy as np

from varinf._base.arrays import Array, as_floats, is_jax, is_traced, log, namespace
from varinf._base.errors import InputError
from varinf.graphs.variables import Name


def end_to_end(tables: Sequence[Array]) -> Array:
    """One flat vector: NumPy float64, unless some tables are JAX arrays, whose dtype it takes."""
    xp = namespace(*tables)
    dtype = xp.result_type(*filter(is_jax, tables), float)
    return xp.concatenate([np.zeros(0), *(table.ravel() for table in tables)], dtype=dtype)


def checked_logs(table: Array, what: str, copy: bool = True) -> Array:
    """A user's log table as floats."""
    table = as_floats(table, what, copy)
    if not is_traced(table) and not (np.asarray(table) < np.inf).all():
        raise InputError(f"{what} holds NaN or +inf; log potentials are finite, or -inf for a zero")
    return table


def checked_potentials(table: Array, scope: Sequence[Name]) -> Array:
    """A user's table of non-negative numbers as floats. It may be the user's own array."""
    what = f"the table over {scope}"
    table = as_floats(table, what, copy=False)
    if is_traced(table):
        return table
    values = np.asarray(table)
    if (values < 0).any():
        raise InputError(f"{what} holds {values.min()}; potentials cannot be negative")
    if not (values < np.inf).all():
        raise InputError(f"{what} holds NaN or +inf; potentials must be finite")
    return table


def log_of_potentials(potentials: Array) -> Array:
    """With -inf at a zero."""
    xp = namespace(potentials)
    zero = potentials == 0
    # The inner `where` keeps NaN out of the gradient at a zero.
    return xp.where(zero, -np.inf, log(xp.where(zero, 1.0, potentials)))


def at_zeros(potentials: Array) -> Array:
    """One table's share of `zero_potentials`."""
    if not is_traced(potentials):
        return np.zeros(potentials.shape)
    return namespace(potentials).where(potentials == 0, potentials, 0)


def log_weights(table: Array, scope: Sequence[Name]) -> Array:
    """The logs of a table of non-negative numbers. Their derivative at a zero is NaN."""
    potentials = checked_potentials(table, scope)
    logs = log_of_potentials(potentials)
    if not is_traced(potentials):
        return logs
    from varinf.models.zero_derivatives import undefined_at_zeros

    return logs + undefined_at_zeros(at_zeros(potentials), logs)
