"""The loop run in timed pieces, so that Python can look at the clock, the progress and Ctrl-C."""

import math
import time

import jax
import numpy as np

from varinf._base import deadline
from varinf._base.progress import Progress
from varinf.functionals.functional import Functional
from varinf.functionals.point import Point
from varinf.solvers.base import Solver
from varinf.solvers.loop import NEVER, Limits, Piece, Recorder, Run, advance, begin
from varinf.solvers.solution import Status, Trace

_PIECE_SECONDS = 0.3
"""How often control returns to Python."""
_ENTRIES_PER_SECOND = 1e8
"""A cautious guess at a sweep's speed, for the first piece."""
_LEAST_ENTRIES = 2000
"""A sweep's fixed cost, in entries."""
_LARGEST_GROWTH = 8
"""A piece is at most this many times the last, since steps may become slower."""


def run_in_pieces(
    functional: Functional,
    solver: Solver,
    recorder: Recorder,
    limits: Limits,
    start: Point,
    seconds: float,
    progress: Progress,
) -> tuple[Run, Trace]:
    """Run until it has finished, or for `seconds`. The clock does not see compilation."""
    piece = _first_piece(functional, solver, min(_PIECE_SECONDS, seconds))
    # Both programs compile at once, the first while the second is traced.
    shapes = begin.compile_ahead(functional, solver, start)
    advance.compile_ahead(functional, solver, recorder, limits, piece, shapes)
    functional = jax.device_put(functional)
    run = jax.block_until_ready(begin(functional, solver, start))

    traces = []
    clock = 0.0
    shown = 0.0
    steps = 0
    work = 0
    while True:
        deadline.check()
        out_of_time = clock >= seconds
        if out_of_time:
            limits = limits._replace(max_steps=steps)
        call = advance.bound(functional, solver, recorder, limits, piece, run)
        began = time.perf_counter()
        run, trace = jax.block_until_ready(call())
        elapsed = time.perf_counter() - began

        done = Piece(int(run.steps) - steps, int(run.work) - work)
        trace = trace.filled()
        shares = (trace.work - work) / done.work if done.work else np.ones(len(trace.work))
        traces.append(trace._replace(seconds=clock + elapsed * shares))
        clock += elapsed
        steps += done.steps
        work += done.work
        if run.finished:
            break
        piece = _next_piece(piece, done, elapsed, min(_PIECE_SECONDS, seconds - clock))
        fraction = max(shown, clock / seconds, _fraction(run, limits, traces[0].residual[0]))
        progress(fraction - shown)
        shown = fraction

    if out_of_time and int(run.code) == Status.MAX_STEPS.code:
        run = run._replace(code=np.int32(Status.MAX_SECONDS.code))
    return run, _joined(traces)


def _first_piece(functional: Functional, solver: Solver, seconds: float) -> Piece:
    operator = functional.operator
    entries = operator.links.size + _LEAST_ENTRIES
    if functional.has_dense:
        entries += operator.clusters.size
    sweeps = seconds * _ENTRIES_PER_SECOND / entries
    return Piece(_count(sweeps / solver.step_cost), _count(sweeps))


def _next_piece(last: Piece, done: Piece, elapsed: float, seconds: float) -> Piece:
    """What should take `seconds`, given that `done` took `elapsed`."""
    if not done.steps:
        return last
    growth = min(seconds / elapsed, _LARGEST_GROWTH)
    return Piece(_count(growth * done.steps), _count(growth * done.work))


def _count(amount: float) -> int:
    return int(min(max(amount, 1), NEVER // 2))


def _fraction(run: Run, limits: Limits, first_residual: float) -> float:
    """The further of two ways to the end: the budget used, and the digits gained."""
    used = max(int(run.steps) / max(limits.max_steps, 1), int(run.work) / max(limits.max_work, 1))
    best = float(run.check.best)
    if 0 < limits.tol < best < first_residual < math.inf:
        return max(used, math.log(first_residual / best) / math.log(first_residual / limits.tol))
    return used


def _joined(traces: list[Trace]) -> Trace:
    """End to end. A run that the clock stopped may have been judged twice at its last step."""
    if len(traces) == 1:
        return traces[0]
    whole = jax.tree.map(lambda *parts: np.concatenate(parts), *traces)
    repeated = np.append(np.diff(whole.steps) == 0, False)
    return whole._replace(steps=np.where(repeated, -1, whole.steps)).filled()
