"""Derivatives of a run of a fixed number of steps: those of the steps that were taken.

Reverse mode keeps about 2 √steps states, and recomputes the rest.
"""

import math
from typing import Any

import jax
from jax import lax

from varinf._base.arrays import Array
from varinf._base.errors import InputError
from varinf._base.programs import Program
from varinf._base.pytree import Static
from varinf.functionals.functional import Functional
from varinf.functionals.point import Point
from varinf.functionals.stationarity import completed
from varinf.solvers.base import Solver
from varinf.solvers.implicit import Result
from varinf.solvers.starts import normalized


def through_steps(
    functional: Functional, solver: Solver, start: Point, steps: int | None, result: Result
) -> Result:
    """The `result` of `steps` steps, now moving as it should with all that led to it."""
    # A solver's whole numbers are the lengths of loops, which reverse mode must know.
    leaves, tree = jax.tree.flatten(solver)
    counts = tuple(leaf if isinstance(leaf, int) else None for leaf in leaves)
    numbers = [None if isinstance(leaf, int) else leaf for leaf in leaves]
    plan = Static((tree, counts, steps))

    @jax.custom_jvp
    def known(inputs: tuple[Functional, list[Array], Point], result: Result) -> Result:
        return result

    @known.defjvp
    def move(primals: tuple[Any, Result], tangents: tuple[Any, Result]) -> tuple[Result, Result]:
        tangent = jax.jvp(lambda inputs: _unrolled(plan, *inputs), primals[:1], tangents[:1])[1]
        return known(*primals), tangent

    return known((functional, numbers, start), result)


@Program
def _unrolled(plan: Static, functional: Functional, numbers: list[Array], start: Point) -> Result:
    tree, counts, steps = plan.value
    if steps is None:
        raise InputError("to differentiate the steps of a run with tol=0, give only max_steps")
    pairs = zip(numbers, counts, strict=True)
    leaves = [number if count is None else count for number, count in pairs]
    solver = jax.tree.unflatten(tree, leaves).differentiable()

    @jax.checkpoint
    def step(_: Array, state: Any) -> Any:
        return solver.step(functional, state)

    stretch_steps = max(math.isqrt(steps), 1)
    stretches, left_over = divmod(steps, stretch_steps)

    @jax.checkpoint
    def stretch(_: Array, state: Any) -> Any:
        return lax.fori_loop(0, stretch_steps, step, state)

    state = solver.init(functional, normalized(functional, start))
    state = solver.run(functional, state, 0)[0]  # As the loop does, to judge the start.
    if steps:
        state = lax.fori_loop(0, stretches, stretch, state)
    if left_over:
        state = lax.fori_loop(0, left_over, step, state)
    return completed(functional, solver.judged_point(functional, state))
