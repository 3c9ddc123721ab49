"""The pieces of work of an experiment. Each runs in a worker, and returns plain data."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

import varinf as vi
from varinf._base.arrays import Array
from varinf._base.errors import InputError, TooLargeError
from varinf.lab.config import Reference, Settings
from varinf.lab.entries import Entry
from varinf.lab.truth import Truth, errors
from varinf.models.model import Model
from varinf.models.results import Kind

Record: TypeAlias = dict[str, Any]
"""Columns of the table, and under `trace` those of the traces."""

_NUMBERS = ("converged", "collapsed", "log_z", "residual", "steps", "work", "resolution", "seconds")
"""The columns that are fields of a `Solution`."""
_BOUNDS_SECONDS = 2.0  # Less than `bounds` takes by itself, since an experiment has many models.
_TRACE_POINTS = 80  # Enough for a smooth curve, and a few kilobytes a run.
# Each compiled program holds memory maps, of which Linux allows a process about 65,000.
_MAX_SHAPES = 24
_shapes: set[object] = set()


class Instance(NamedTuple):
    """One model of the experiment, and what is known of its ln Z."""

    entry: Entry
    seed: int
    truth: Truth


def reference(entry: Entry, seed: int, effort: Reference) -> Truth:
    """The exact answer if it is in reach, and otherwise the guaranteed interval."""
    model = entry.model(seed)
    try:
        return Truth.of(vi.exact(model, max_seconds=effort.exact_seconds), None)
    except TooLargeError:
        interval = _bounds(model, effort.max_cluster, effort.bounds_seconds, effort.bounds_steps)
        return Truth.of(None, interval)


def bound(instance: Instance, entry: Entry) -> list[Record]:
    """The lower bound and the upper."""
    found = _bounds(instance.entry.model(instance.seed), **entry.arguments)
    seconds, lowers, uppers = np.array(found.trace).T
    sides = [
        (Kind.LOWER, found.lower, found.lower_method, lowers),
        (Kind.UPPER, found.upper, found.upper_method, uppers),
    ]
    return [
        {
            "status": "bounded",
            "kind": kind,
            "log_z": log_z,
            "seconds": found.seconds,
            "message": method,
            "trace": _thinned({"seconds": seconds, "log_z": history}),
            "log_z_error": errors(log_z, None, instance.truth).log_z_error,
        }
        for kind, log_z, method, history in sides
    ]


def _bounds(
    model: Model,
    max_cluster: int | None = None,
    seconds: float | None = None,
    steps: int | None = None,
) -> vi.bounding.Bounds:
    if seconds is None and steps is None:
        seconds = _BOUNDS_SECONDS
    found = vi.bounds(model, max_cluster=max_cluster, seconds=seconds, steps=steps)
    if found.interrupted:
        raise KeyboardInterrupt
    return found


def solve(
    instances: Sequence[Instance], functional_entry: Entry, solver_entry: Entry, settings: Settings
) -> list[Record]:
    """One functional and one solver on each instance. Those of one shape go as one batch."""
    is_stochastic = solver_entry.random_argument is not None
    batches: dict[tuple[int, object], dict[int, vi.functionals.Functional]] = {}
    records: dict[int, Record] = {}
    for index, instance in enumerate(instances):
        status_if_refused = "error"
        try:
            functional = functional_entry.functional(instance.entry.model(instance.seed))
            solver_seed = instance.seed if is_stochastic else 0
            solver = _solver(solver_entry, solver_seed)
            status_if_refused = "not-applicable"
            if solver is not None:
                solver.prepare(functional)
            shape = vi.solvers.batch.shape_of(functional)
            batches.setdefault((solver_seed, shape), {})[index] = functional
        except InputError as error:
            records[index] = failure(error, status_if_refused)
        except Exception as error:
            records[index] = failure(error)
    for (solver_seed, _), functionals in batches.items():
        alike = [instances[index] for index in functionals]
        solved = _solve_alike(
            alike, list(functionals.values()), solver_entry, solver_seed, settings
        )
        records.update(zip(functionals, solved, strict=True))
    return [records[index] for index in range(len(instances))]


def failure(error: BaseException, status: str = "error") -> Record:
    """The record of a run that gave no answer."""
    name = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return {"status": status, "converged": False, "message": f"{name}{error}"}


@lru_cache(maxsize=_MAX_SHAPES)
def _solver(entry: Entry, seed: int = 0) -> vi.solvers.Solver | None:
    """Made once, since a new optimiser would be compiled anew."""
    return entry.solver(seed)


def _solve_alike(
    instances: Sequence[Instance],
    functionals: Sequence[vi.functionals.Functional],
    solver_entry: Entry,
    solver_seed: int,
    settings: Settings,
) -> Iterator[Record]:
    _limit_programs(solver_entry, functionals[0])
    solver = _solver(solver_entry, solver_seed)
    options: dict[str, Any] = {
        "tol": settings.tol,
        "max_steps": settings.max_steps,
        "max_work": settings.max_work,
        "seconds": settings.seconds,
        "trace": settings.trace,
        **solver_entry.solve_options,
    }
    starts = [_start(settings, instance.seed) for instance in instances]
    began = time.perf_counter()
    if settings.batch == 1:
        runs = [vi.solve(functionals[0], solver, start=starts[0], **options)]
    else:
        runs = vi.solvers.solve_batch(functionals, solver, starts=starts, **options)
    outside_steps = time.perf_counter() - began - sum(run.seconds or 0 for run in runs)
    for run, instance in zip(runs, instances, strict=True):
        record = {name: np.asarray(getattr(run, name)).item() for name in _NUMBERS}
        record.update(status=run.status, kind=run.kind, unit=run.unit)
        record["compile_seconds"] = outside_steps / len(runs)
        record["trace"] = _thinned(run.trace._asdict())
        yield record | errors(record["log_z"], run.flat_marginals, instance.truth)._asdict()


def _start(settings: Settings, seed: int) -> int | Literal["uniform"] | None:
    """The config's `start`, as `solve` spells it."""
    if settings.start == "random":
        return seed
    return "uniform" if settings.start == "uniform" else None


def _limit_programs(solver_entry: Entry, functional: vi.functionals.Functional) -> None:
    """Drop the compiled programs once there are too many."""
    import jax

    _shapes.add((solver_entry, vi.solvers.batch.shape_of(functional.bare())))
    if len(_shapes) > _MAX_SHAPES:
        _shapes.clear()
        jax.clear_caches()


def _thinned(columns: dict[str, Array]) -> dict[str, list[float]]:
    """A trace's first and last entries, and others evenly spaced in the log of their index."""
    count = len(columns["seconds"])
    if count <= _TRACE_POINTS:
        kept = np.arange(count)
    else:
        kept = np.unique(np.geomspace(1, count, _TRACE_POINTS).round().astype(int)) - 1
    return {name: column[kept].tolist() for name, column in columns.items() if column is not None}
