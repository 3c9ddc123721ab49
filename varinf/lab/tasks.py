"""The pieces of work of an experiment. Each runs in a worker, and returns plain data."""

import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import varinf as vi
from varinf._base.errors import InputError, TooLargeError
from varinf.lab.comparison import Truth, judge
from varinf.lab.config import Reference, Settings
from varinf.lab.entries import Entry
from varinf.models.model import Model
from varinf.models.results import Kind

Record: TypeAlias = dict[str, Any]
"""Columns of the table, and under `trace` those of the traces."""

_TRACE_POINTS = 80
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
        return Truth.of(None, _bounds(model, effort.max_cluster, effort.bounds_seconds))


def bound(instance: Instance, entry: Entry) -> list[Record]:
    """The lower bound and the upper."""
    found = _bounds(instance.entry.model(instance.seed), **entry.arguments)
    trace, records = np.array(found.trace), []
    for kind, column in ((Kind.LOWER, 1), (Kind.UPPER, 2)):
        log_z = getattr(found, kind)
        own = {"status": "bounded", "kind": kind, "log_z": log_z, "seconds": found.seconds}
        own["message"] = getattr(found, f"{kind}_method")
        own["trace"] = _thinned({"seconds": trace[:, 0], "log_z": trace[:, column]})
        records.append(own | {"log_z_error": judge(log_z, None, instance.truth).log_z_error})
    return records


def _bounds(model: Model, max_cluster: int | None = None, seconds: float = 2.0) -> Any:
    if (found := vi.bounds(model, max_cluster=max_cluster, seconds=seconds)).interrupted:
        raise KeyboardInterrupt
    return found


def solve(
    instances: Sequence[Instance], what: Entry, how: Entry, settings: Settings
) -> list[Record]:
    """One functional and one solver on each instance; several go as one vectorised batch."""
    groups: dict[object, list[tuple[int, Any]]] = {}
    records: dict[int, Record] = {}
    for index, (entry, seed, _) in enumerate(instances):
        status = "error"
        try:
            functional, solver = what.functional(entry.model(seed)), _solver(how)
            status = "not-applicable"
            if solver is not None:
                solver.prepare(functional)
            groups.setdefault(vi.solvers.batch.shape_of(functional), []).append((index, functional))
        except Exception as error:
            records[index] = failure(error, status if isinstance(error, InputError) else "error")
    for group in groups.values():
        indices, functionals = zip(*group, strict=True)
        own = [instances[index] for index in indices]
        records.update(zip(indices, _solve_alike(own, functionals, how, settings), strict=True))
    return [records[index] for index in range(len(instances))]


def failure(error: BaseException, status: str = "error") -> Record:
    """The record of a run that gave no answer."""
    name = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return {"status": status, "converged": False, "message": f"{name}{error}"}


@lru_cache(maxsize=_MAX_SHAPES)
def _solver(how: Entry) -> Any:
    """Made once, since a new optimiser would be compiled anew."""
    return how.solver()


def _solve_alike(
    instances: Sequence[Instance], functionals: Sequence[Any], how: Entry, settings: Settings
) -> Iterator[Record]:
    import jax

    _shapes.add((how, vi.solvers.batch.shape_of(functionals[0].bare())))
    if len(_shapes) > _MAX_SHAPES:
        _shapes.clear()
        jax.clear_caches()
    options: Record = {
        "tol": settings.tol,
        "max_steps": settings.max_steps,
        "trace": settings.trace,
    }
    options, began = options | how.options, time.perf_counter()
    starts = [{"tilted": None, "random": i.seed}.get(settings.start, "uniform") for i in instances]
    if settings.batch == 1:
        runs = [vi.solve(functionals[0], _solver(how), start=starts[0], **options)]
    else:
        runs = vi.solvers.solve_batch(functionals, _solver(how), starts=starts, **options)
    setup = (time.perf_counter() - began - sum(run.seconds or 0 for run in runs)) / len(runs)
    for run, instance in zip(runs, instances, strict=True):
        numbers = ("converged", "log_z", "residual", "steps", "work", "seconds")
        own = {name: np.asarray(getattr(run, name)).item() for name in numbers}
        own |= {"status": run.status, "kind": run.kind, "unit": run.unit, "compile_seconds": setup}
        own["trace"] = _thinned(run.trace._asdict())
        yield own | judge(own["log_z"], run.flat_marginals, instance.truth)._asdict()


def _thinned(columns: dict[str, Any]) -> dict[str, list[float]]:
    """At most so many entries, evenly spaced in the log of their index, with the first and last."""
    count = len(columns["seconds"])
    kept = np.unique(np.geomspace(1, count, _TRACE_POINTS).round().astype(int)) - 1
    kept = np.arange(count) if count <= _TRACE_POINTS else kept
    return {name: column[kept].tolist() for name, column in columns.items() if column is not None}
