"""Many like-shaped runs as one program, spread over all devices."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from varinf._base.arrays import Array, namespace
from varinf._base.errors import InputError
from varinf._base.precision import any_traced, precise
from varinf.functionals.functional import Functional
from varinf.solvers.base import Solver
from varinf.solvers.driver import solve
from varinf.solvers.loop import filled
from varinf.solvers.solution import Solution
from varinf.solvers.starts import Start, starting_point


def solve_batch(
    functionals: Sequence[Functional],
    solver: Solver | None = None,
    *,
    starts: Sequence[Start] | None = None,
    **options: Any,
) -> list[Solution]:
    """`solve` for each functional, vectorised on each device. They may differ only in numbers.

    A device works until its slowest run ends. The batch's time, without compilation, is shared out
    as each run's `seconds` in proportion to its work.
    """
    starts = [None] * len(functionals) if starts is None else starts
    if not functionals or len(starts) != len(functionals) or any_traced(functionals):
        raise InputError("a batch needs a start for each functional; inside jit, use vmap")
    if len(set(map(shape_of, functionals))) > 1:
        raise InputError("the functionals of a batch must be of one family, on one structure")
    problems = [(f, starting_point(f, start)) for f, start in zip(functionals, starts, strict=True)]
    devices = jax.local_devices()[: len(problems)]
    problems += problems[-1:] * (-len(problems) % len(devices))
    columns = list(zip(*map(jax.tree.leaves, problems), strict=True))
    shared = tuple(
        np.asarray(column[0]).dtype.kind != "f" and all(leaf is column[0] for leaf in column)
        for column in columns
    )
    leaves = [
        column[0] if same else namespace(*column).stack(column)
        for column, same in zip(columns, shared, strict=True)
    ]
    settings = tuple((name, value) for name, value in options.items() if name != "progress")
    plan = (Mesh(devices, "run"), jax.tree.structure(problems[0]), shared, solver, settings)

    @precise
    def timed(leaves: list[Array]) -> tuple[Solution, float]:
        program = _batch.lower(plan, leaves).compile()
        began = time.perf_counter()
        return jax.block_until_ready(program(leaves)), time.perf_counter() - began

    batch, seconds = timed(leaves)
    rate, runs = seconds / max(int(batch.work[: len(starts)].sum()), 1), []
    for index in range(len(starts)):
        run = jax.tree.map(lambda leaf, index=index: leaf[index], batch)
        trace = filled(run.trace)
        runs.append(
            replace(run, seconds=rate * run.work, trace=trace._replace(seconds=rate * trace.work))
        )
    return runs


def shape_of(functional: Functional) -> object:
    """Equal for functionals that can share a batch."""
    leaves, tree = jax.tree.flatten(functional)
    return tree, tuple(map(np.shape, leaves))


@partial(jax.jit, static_argnums=0)
def _batch(plan: tuple[Any, ...], leaves: list[Array]) -> Solution:
    mesh, tree, shared, solver, settings = plan

    def one(*leaves: Array) -> Solution:
        functional, start = jax.tree.unflatten(tree, leaves)
        return solve(functional, solver, start=start, **dict(settings))

    return jax.shard_map(
        jax.vmap(one, [None if same else 0 for same in shared]),
        mesh=mesh,
        in_specs=tuple(PartitionSpec() if same else PartitionSpec("run") for same in shared),
        out_specs=PartitionSpec("run"),
        check_vma=False,
    )(*leaves)
