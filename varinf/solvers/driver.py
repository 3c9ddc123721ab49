"""Any solver on any functional."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from varinf.arrays import Array, is_jax, is_traced
from varinf.errors import InputError
from varinf.functionals.functional import Functional, Point
from varinf.functionals.precision import precise
from varinf.functionals.stationarity import completed
from varinf.progress import progress_bar
from varinf.solvers.base import Solver
from varinf.solvers.fixed_point import FixedPoint
from varinf.solvers.loop import Limits, Run, iterate, status_code
from varinf.solvers.solution import Solution, default_tolerance
from varinf.solvers.starts import Start, starting_point


@precise
def solve(
    functional: Functional,
    solver: Solver | None = None,
    *,
    tol: float | None = None,
    max_steps: int | None = None,
    start: Start = None,
    trace: bool = False,
    check_every: int = 20,
    progress: bool = False,
) -> Solution:
    """Find a stationary point of a functional.

    Args:
        functional: what is optimised.
        solver: how; by default, damped message passing.
        tol: the residual at which to stop: by default 1e-9, or 1e-5 in float32. 0 runs all steps.
        max_steps: by default the solver's own `default_steps`.
        start: an earlier `Solution`, a `Point` or `Beliefs` on the same regions; a seed for random
            beliefs; or `"uniform"`. By default, uniform with a slight, fixed tilt.
        trace: also record ln Z with each residual, which costs more than a sweep.
        check_every: the steps between residuals.
        progress: show a bar on standard error if the run is long.

    >>> import varinf as vi
    >>> run = solve(vi.Bethe(vi.examples.misconception()), vi.FixedPoint())
    >>> print(run.status, run.kind, round(run.log_z, 6))
    converged estimate 16.867026
    """
    if not isinstance(functional, Functional):
        raise InputError("solve takes a functional, such as Bethe(model)")
    solver = solver or FixedPoint()
    functional = solver.prepare(functional)
    limits = Limits(
        default_tolerance(functional.constant.dtype) if tol is None else tol,
        solver.default_steps if max_steps is None else max_steps,
        check_every,
    )
    for name, given, least in zip(
        ("tol", "max_steps", "check_every"), limits, (0, 0, 1), strict=True
    ):
        if not is_traced(given) and not least <= given < 2**31:
            raise InputError(f"{name} must be at least {least} and below 2^31, not {given}")
    limits = Limits(limits.tol * 1.0, *(n if is_traced(n) else int(n) for n in limits[1:]))
    on_host, functional = not is_jax(functional.constant), jax.device_put(functional)
    bare = functional.bare()
    with progress_bar(progress, f"{functional.name}, {solver.name}") as tick:
        run, history = iterate(bare, solver, starting_point(functional, start), limits, trace, tick)
    log_z, point, code, work = _finish(solver, bare, run, limits.tol)
    marginals = functional.layout.marginals(
        *(map(np.asarray, point.beliefs) if on_host else point.beliefs)
    )
    return Solution(
        log_z,
        run.residual,
        run.steps,
        work,
        point.beliefs,
        point.multipliers,
        history,
        None if history.seconds is None else history.seconds[-1],
        code,
        marginals,
        functional.name,
        solver.name,
        solver.unit,
        functional.kind,
        functional.layout,
    )


@partial(jax.jit, static_argnums=0)
def _finish(
    solver: Solver, functional: Functional, run: Run, tol: Array
) -> tuple[Array, Point, Array, Array]:
    beliefs, multipliers = solver.point(functional, run.state)
    point = Point(beliefs, multipliers := completed(functional, beliefs, multipliers))
    # J is Σ_r ⟨b_r, ∂J/∂b_r⟩ + c_r, which the normalisation multipliers have already summed.
    log_z = functional.constant + sum(
        jnp.sum(m + c) for m, c in zip(multipliers[1:], functional.counts, strict=True)
    )
    return log_z, point, status_code(functional, run, tol), solver.work(run.state, run.steps)
