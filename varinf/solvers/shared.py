"""A small functional solved in a program that all of its size class share.

The functional is padded, and the whole run is one call. A run that proves long is given up, and
starts again in a program of its exact shape. The limit is in work, not time, so that a result never
depends on the machine's load.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial

import jax
import numpy as np

from varinf._base.arrays import Array, Floats
from varinf._base.programs import Program
from varinf.functionals.factored import LAYOUTS_KEPT
from varinf.functionals.functional import Functional
from varinf.functionals.point import Beliefs, Multipliers, Point
from varinf.functionals.regional import RegionFunctional
from varinf.operator.blocks import Block
from varinf.operator.layout import Layout
from varinf.operator.operator import Operator
from varinf.operator.padding import Padding, padding_for
from varinf.operator.ragged import Ragged
from varinf.solvers.base import Solver
from varinf.solvers.loop import NEVER, Limits, Piece, Recorder, Run, begin, rounds
from varinf.solvers.solution import Trace

_LONGEST_RUN = 6e8
"""In a padding's `cost`: about 1.5 s, the time that an exact program takes to compile."""
_LONGEST_KNOWN_RUN = _LONGEST_RUN / 100
"""A fixed number of steps is usually asked for many times over, as in timing or learning."""
_TRACE_ROWS = 2560
"""Enough for 50,000 steps with a residual every 20."""

_LEAST_PAIRS = ContextVar("least pairs", default=0)


@contextmanager
def padded_to_at_least(pairs: int) -> Iterator[None]:
    """Use no smaller size class in this block: in a short process, sharing matters most."""
    token = _LEAST_PAIRS.set(pairs)
    try:
        yield
    finally:
        _LEAST_PAIRS.reset(token)


def run_shared(
    functional: Functional, solver: Solver, recorder: Recorder, limits: Limits, start: Point
) -> tuple[Run, Trace] | None:
    """The finished run; or None if it needs a program of its own. Nothing may be traced."""
    if not _can_be_padded(functional) or recorder.function is not None:
        return None
    assert isinstance(functional, RegionFunctional)
    if not all(isinstance(leaf, np.ndarray | None) for leaf in (*start.beliefs, start[1].links)):
        return None
    padding = cached_padding(functional.layout, _LEAST_PAIRS.get())
    padded_solver = None if padding is None else solver.padded(padding)
    if padding is None or padded_solver is None:
        return None
    cost = padding.cost * padded_solver.work_cost
    if limits.tol == 0 and cost * min(limits.max_steps, limits.max_work) > _LONGEST_KNOWN_RUN:
        return None

    piece = Piece(steps=NEVER // 2, work=int(_LONGEST_RUN / cost))
    problem = _padded_functional(functional, padding), padded_solver, _padded_point(start, padding)
    call = _whole_run.bound(*problem, recorder, limits, piece)
    began = time.perf_counter()
    run, trace = call()
    elapsed = time.perf_counter() - began
    if not run.finished:
        return None

    trace = trace.filled()
    shares = trace.work / run.work if run.work else np.ones(len(trace.work))
    point = _cropped_point(run.verdict.point, functional.operator, padding)
    run = run._replace(verdict=run.verdict._replace(point=point))
    return run, trace._replace(seconds=elapsed * shares)


@partial(Program, packed=True)
def _whole_run(
    functional: Functional,
    solver: Solver,
    start: Point,
    recorder: Recorder,
    limits: Limits,
    piece: Piece,
) -> tuple[Run, Trace]:
    run = begin.function(functional, solver, start)
    run, trace = rounds(functional, solver, recorder, limits, piece, run, _TRACE_ROWS)
    return run._replace(state=None), trace


def _can_be_padded(functional: Functional) -> bool:
    """Whether it is dense NumPy tables and counting numbers."""
    return (
        isinstance(functional, RegionFunctional)
        and functional.has_messages
        and all(type(group) in (Block, Ragged) for group in functional.groups)
        and not any(isinstance(x, jax.Array) for x in (functional.constant, *functional.counts))
    )


@lru_cache(maxsize=LAYOUTS_KEPT)
def cached_padding(layout: Layout, least_pairs: int) -> Padding | None:
    """`padding_for`, which new table values reuse."""
    return padding_for(layout, least_pairs)


def _padded_functional(functional: RegionFunctional, padding: Padding) -> Functional:
    operator = padding.operator
    tables = [group.dense().ravel() for group in functional.groups]
    return functional.bare().replace(
        operator=operator,
        groups=operator.dense_groups(np.concatenate([*tables, padding.cluster_tables])),
        sepset_tables=np.concatenate([functional.sepset_tables, padding.sepset_tables]),
        counts=Beliefs(
            _extended(functional.counts.clusters, operator.clusters.count, 1),
            np.concatenate([functional.counts.sepsets, padding.sepset_counts]),
        ),
    )


def _padded_point(point: Point, padding: Padding) -> Point:
    """A start need not be normalised, nor 0 at dead entries."""
    operator = padding.operator
    clusters, sepsets = point.beliefs
    if clusters is not None:
        clusters = _extended(clusters, operator.clusters.size, 1)
    links = np.zeros(operator.links.size)
    links[padding.real_links] = point.multipliers.links
    return Point(
        Beliefs(clusters, _extended(sepsets, operator.sepsets.size, 1)), Multipliers(links)
    )


def _cropped_point(point: Point, real: Operator, padding: Padding) -> Point:
    """Copied, so that the padded buffer is freed."""
    clusters, sepsets = point.beliefs
    multipliers = point.multipliers
    if clusters is not None:
        clusters = clusters[: real.clusters.size].copy()
    return Point(
        Beliefs(clusters, sepsets[: real.sepsets.size].copy()),
        Multipliers(
            multipliers.links[padding.real_links].copy(),
            multipliers.clusters[: real.clusters.count].copy(),
            multipliers.sepsets[: real.sepsets.count].copy(),
        ),
    )


def _extended(values: Array, length: int, filler: float) -> Floats:
    """The values, followed by `filler` up to this length."""
    result = np.full(length, filler, float)
    result[: len(values)] = values
    return result
