"""A leap towards where the last steps of an iteration are heading (Anderson, 1965).

It is the combination of the last few iterates whose next step would be shortest, if steps depended
linearly on the iterate.
"""

from typing import NamedTuple

import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf.operator.domains import largest, matmul
from varinf.solvers.small_systems import solve_positive_definite

_LONGEST_LEAP = 10.0
"""In nats, for any one entry. Steps are far from linear over more."""


class History(NamedTuple):
    """The last step and its end, and how both changed at each of the few steps before."""

    end: Array
    step: Array
    end_changes: Array
    step_changes: Array

    @classmethod
    def empty(cls, memory: int, like: Array) -> "History":
        changes = jnp.zeros((memory, len(like)), like.dtype)
        return cls(jnp.zeros_like(like), jnp.zeros_like(like), changes, changes)

    def with_step(self, index: Array, end: Array, step: Array) -> "History":
        """With step number `index` in place of the oldest."""
        row = index % len(self.end_changes)
        return History(
            end,
            step,
            self.end_changes.at[row].set(jnp.where(index > 0, end - self.end, 0)),
            self.step_changes.at[row].set(jnp.where(index > 0, step - self.step, 0)),
        )


def leap(history: History, metric: Array) -> Array:
    """What to add to the last step's end. Lengths are measured as Σ metric × step².

    A leap against the last step is not made. It would lead back to a saddle.
    """
    limits = jnp.finfo(metric.dtype)
    weighted = history.step_changes * metric[None]
    products = matmul(weighted, history.step_changes.T)
    ridge = limits.eps**0.5 * jnp.diag(products) + limits.tiny / limits.eps
    shares = solve_positive_definite(products + jnp.diag(ridge), matmul(weighted, history.step))
    change = -matmul(shares, history.end_changes)
    change *= jnp.minimum(1, _LONGEST_LEAP / largest(change))
    goes_forward = jnp.sum(metric * history.step * (history.step + change)) > 0
    return jnp.where(goes_forward, change, 0)
