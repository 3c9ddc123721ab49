"""The one loop: rounds of steps, each followed by the residual, until a reason to stop."""

import math
import time
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from varinf._base import deadline
from varinf._base.arrays import Array
from varinf._base.precision import any_traced
from varinf._base.progress import Progress
from varinf.functionals.equations import lagrangian
from varinf.functionals.functional import Functional, Point
from varinf.solvers.base import Solver
from varinf.solvers.solution import Status, Trace
from varinf.solvers.starts import normalized

_ROUNDS = 512  # The length of the trace that one compiled call fills.
_CALL_SECONDS = 0.5  # How often control returns to Python, for progress and for Ctrl-C.
_ENTRIES_PER_SECOND = 5e8  # A first guess at how much such a call can do.
_IMPROVEMENT = 0.95


class Limits(NamedTuple):
    """When to stop, the steps between residuals, and how many may pass without improvement."""

    tol: Array
    max_steps: Array
    every: Array
    patience: Array


class Run(NamedTuple):
    """A solver's state, with its last residual, the best so far, and when that last improved."""

    state: Any
    steps: Array
    residual: Array
    best: Array
    improved: Array
    finished: Array


def iterate(
    functional: Functional,
    solver: Solver,
    start: Point,
    limits: Limits,
    record: bool,
    progress: Progress,
) -> tuple[Run, Trace]:
    """Run a solver: in one compiled call if anything is traced, and otherwise in timed pieces."""
    run = _begin(solver, functional, start)
    if any_traced((run, limits)):
        rounds = limits.max_steps // limits.every + 2
        return _advance(solver, record, functional, run, limits, rounds, rounds // _ROUNDS + 1)  # type: ignore[no-any-return]
    # Compiled ahead, so that the clock does not see it.
    advance = _advance_in_place.lower(solver, record, functional, run, limits, 0, 1).compile()
    entries = functional.operator.clusters.size + functional.operator.links.size + 1
    round_seconds = entries * limits.every / _ENTRIES_PER_SECOND
    pieces, clock, shown, first = [], 0.0, 0.0, None
    while not run.finished:
        deadline.check()
        rounds = int(np.clip(_CALL_SECONDS / round_seconds, 2, _ROUNDS))
        before, began = int(run.steps), time.perf_counter()
        run, trace = advance(functional, run, limits, rounds, 1)
        trace = filled(trace)
        elapsed = time.perf_counter() - began
        shares = (trace.steps - before) / max(int(run.steps) - before, 1)
        pieces.append(trace._replace(seconds=clock + elapsed * shares))
        clock, round_seconds = clock + elapsed, elapsed / len(shares)
        first = first or float(trace.residual[0])
        done = max(shown, _fraction(run, limits, first))
        progress(done - shown)
        shown = done
    return run, jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)


def filled(trace: Trace) -> Trace:
    """Without its unused entries."""
    used = np.asarray(trace.steps) >= 0
    return jax.tree.map(lambda column: np.asarray(column)[used], trace)  # type: ignore[no-any-return]


def _fraction(run: Run, limits: Limits, first: float) -> float:
    """The further of two ways to the end: the steps used, and the digits gained."""
    fraction = int(run.steps) / max(int(limits.max_steps), 1)
    if 0 < limits.tol < float(run.best) < first < math.inf:
        return max(fraction, math.log(first / float(run.best)) / math.log(first / limits.tol))
    return fraction


@partial(jax.jit, static_argnums=0)
def _begin(solver: Solver, functional: Functional, start: Point) -> Run:
    zero, inf = jnp.zeros((), jnp.int32), jnp.full((), jnp.inf, functional.constant.dtype)
    return Run(
        solver.init(functional, normalized(functional, start)),
        zero,
        inf,
        inf,
        zero,
        jnp.zeros((), bool),
    )


def _rounds(
    solver: Solver,
    record: bool,
    functional: Functional,
    run: Run,
    limits: Limits,
    rounds: Array,
    stride: Array,
) -> tuple[Run, Trace]:
    def one_round(carry: tuple[Array, Run, Trace]) -> tuple[Array, Run, Trace]:
        index, run, trace = carry
        # The first round takes no step: it judges the start.
        count = jnp.minimum(limits.every, limits.max_steps - run.steps) * (run.best < jnp.inf)
        state, residual = solver.run(functional, run.state, count)
        steps, better = (run.steps + count).astype(jnp.int32), residual < _IMPROVEMENT * run.best
        finished = (steps >= limits.max_steps) | ((residual <= limits.tol) & (limits.tol > 0))
        finished |= (residual == jnp.inf) | (functional.constant == -jnp.inf)
        finished |= ~better & (steps - run.improved > limits.patience)
        best, improved = (
            jnp.where(better, residual, run.best),
            jnp.where(better, steps, run.improved),
        )
        log_z = lagrangian(functional, *solver.point(functional, state)) if record else None
        row = Trace(steps, solver.work(state, steps), residual, log_z, None)
        trace = jax.tree.map(
            lambda column, entry: column.at[index // stride].set(entry), trace, row
        )
        return index + 1, Run(state, steps, residual, best, improved, finished), trace

    counts, reals = jnp.full(_ROUNDS, -1, jnp.int32), jnp.zeros(_ROUNDS, run.residual.dtype)
    trace = Trace(counts, counts, reals, reals if record else None, None)
    carry = (jnp.zeros((), jnp.int32), run, trace)
    return lax.while_loop(lambda c: (c[0] < rounds) & ~c[1].finished, one_round, carry)[1:]


_advance = jax.jit(_rounds, static_argnums=(0, 1))
_advance_in_place = jax.jit(_rounds, static_argnums=(0, 1), donate_argnums=3)


def status_code(functional: Functional, run: Run, tol: Array) -> Array:
    """The code of the `Status` with which a run ended."""
    stuck = (run.steps >= 100) & (2 * run.improved <= run.steps)
    stuck |= (run.steps >= 500) & (run.residual > jnp.maximum(run.best, 0.05))
    reasons = {
        Status.IMPOSSIBLE: functional.constant == -jnp.inf,
        Status.CONVERGED: run.residual <= tol,
        Status.DIVERGED: run.residual == jnp.inf,
        Status.STALLED: stuck & (run.residual < 1000 * jnp.finfo(run.residual.dtype).eps),
        Status.OSCILLATING: stuck,
    }
    return jnp.select(list(reasons.values()), [s.code for s in reasons], Status.MAX_STEPS.code)
