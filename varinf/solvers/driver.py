"""Any solver on any functional."""

import numpy as np

from varinf._base.arrays import is_jax, is_traced
from varinf._base.errors import InputError
from varinf._base.precision import any_traced, precise
from varinf.functionals.functional import Functional, joints
from varinf.solvers.base import Solver
from varinf.solvers.default import solve_by_default
from varinf.solvers.implicit import differentiable
from varinf.solvers.session import Session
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
    check_every: int | None = None,
    progress: bool = False,
) -> Solution:
    """Find a stationary point of a functional.

    Works under `jit` and `vmap`. Derivatives of the result with respect to tables and counting
    numbers are implicit, to any order; they are those of the stationary point, so check
    `converged`.

    Args:
        functional: what is optimised.
        solver: how. By default, messages; and if they stall, a method that must converge.
        tol: the residual at which to stop: by default 1e-9, or 1e-5 in float32. 0 runs all steps.
        max_steps: by default the solver's own `default_steps`.
        start: an earlier `Solution`, a `Point` or `Beliefs` on the same regions; a seed for random
            beliefs; or `"uniform"`. By default, uniform with a slight, fixed tilt.
        trace: also record ln Z with each residual, which costs more than a sweep.
        check_every: the steps between residuals; by default the solver's own `check_every`.
        progress: show a bar on standard error if the run is long.

    >>> import varinf as vi
    >>> run = solve(vi.Bethe(vi.examples.misconception()), vi.FixedPoint())
    >>> print(run.status, run.kind, round(run.log_z, 6))
    converged estimate 16.867026
    """
    if not isinstance(functional, Functional) or not isinstance(solver, Solver | None):
        raise InputError(
            "solve takes a functional and a solver, such as Bethe(model), FixedPoint()"
        )
    check_limits(tol, max_steps, check_every)
    tol = 1.0 * (default_tolerance(functional.constant.dtype) if tol is None else tol)
    on_host, origin = not is_jax(functional.constant), starting_point(functional, start)
    session = Session(functional, tol, max_steps, check_every, trace, progress)
    outcome = solve_by_default(session, origin) if solver is None else session.run(solver, origin)
    history, used = session.trace, session.used
    assert history is not None

    point, log_z = outcome.point, outcome.log_z
    if any_traced(functional):
        point, log_z = differentiable(functional.bare(), point, log_z)
    beliefs = joints(functional, point.beliefs)
    return Solution(
        log_z,
        outcome.residual,
        session.steps,
        session.work,
        point.beliefs,
        point.multipliers,
        history,
        None if history.seconds is None else history.seconds[-1],
        outcome.code,
        functional.layout.marginals(*(map(np.asarray, beliefs) if on_host else beliefs)),
        None if functional.conditionals is None else beliefs,
        functional.name,
        " + ".join(dict.fromkeys(method.name for method in used)),
        used[0].unit,
        functional.kind,
        functional.layout,
    )


def check_limits(
    tol: float | None = None, max_steps: int | None = None, check_every: int | None = None
) -> None:
    """Refuse limits that no run could keep to."""
    for name, given, least in (
        ("tol", tol, 0),
        ("max_steps", max_steps, 0),
        ("check_every", check_every, 1),
    ):
        if given is not None and not is_traced(given) and not least <= given < 2**31:
            raise InputError(f"{name} must be at least {least} and below 2^31, not {given}")
