"""Searches made of several solves: over starts, over coupling strength, and over TRW's weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from varinf._base.arrays import run_sum
from varinf._base.errors import InputError
from varinf.functionals.counting import FractionalBethe, TreeReweighted, default_weights
from varinf.functionals.functional import Functional
from varinf.graphs.forests import heaviest_forest
from varinf.models.model import Model
from varinf.models.results import Kind
from varinf.solvers.base import Solver
from varinf.solvers.batch import solve_batch
from varinf.solvers.driver import solve
from varinf.solvers.solution import Solution
from varinf.solvers.starts import nudged


def restarts(
    functional: Functional,
    solver: Solver | None = None,
    *,
    count: int = 8,
    seed: int = 0,
    **options: Any,
) -> list[Solution]:
    """Solve from random starts `seed`, `seed + 1`, ..., as one batch. `options` go to `solve`.

    Returns:
        The solutions, best first: those that converged, by falling ln Z, and then the rest.
    """
    if count < 1:
        raise InputError(f"count must be at least 1, not {count}")

    runs = solve_batch([functional] * count, solver, starts=range(seed, seed + count), **options)
    return sorted(runs, key=lambda run: (not run.converged, -run.log_z))


def anneal(
    functional: Functional, solver: Solver | None = None, *, stages: int = 10, **options: Any
) -> list[Solution]:
    """Raise the couplings from 1/stages of their strength to all of it, each solve starting from
    the last. The couplings are the clusters' tables; under Bethe, all factors over several
    variables.

    Returns:
        Each stage's solution. Only the last is for the functional itself.
    """
    if stages < 1:
        raise InputError(f"stages must be at least 1, not {stages}")
    runs, start = [], options.pop("start", None)
    for stage in range(1, stages + 1):
        weaker = functional if stage == stages else functional.tempered(stage / stages)
        runs.append(solve(weaker, solver, start=start, **options))
        start = nudged(functional, runs[-1])
    return runs


def optimize_weights(model: Model, *, rounds: int = 30) -> Functional:
    """`TreeReweighted` with weights that tighten its bound, by conditional gradient.

    The bound falls with ρ_a at the rate of factor a's mutual information. So each round moves the
    weights toward the forest with the most, which keeps them an average of forests.
    """
    functional, weights, rate = TreeReweighted(model), default_weights(model.structure), 0.3
    run, graph = solve(functional), functional.layout.graph
    for _ in range(rounds):
        clusters, sepsets = _entropies(functional, run)
        information = (
            np.bincount(graph.links[:, 0], sepsets[graph.links[:, 1]], len(clusters)) - clusters
        )
        proposed = weights + rate * (heaviest_forest(graph.clusters, information) - weights)
        candidate = replace(FractionalBethe(model, proposed), name=functional.name, kind=Kind.UPPER)
        if (tried := solve(candidate, start=run)).converged and tried.log_z < run.log_z:
            functional, weights, run = candidate, proposed, tried
        else:
            rate /= 2
    return functional


def _entropies(functional: Functional, run: Solution) -> list[np.ndarray]:
    """H(b_r) for each cluster and each sepset, in the graph's order."""
    layout, entropies = functional.layout, []
    regions = (
        (layout.graph.clusters, layout.cluster_order),
        (layout.graph.sepsets, layout.sepset_order),
    )
    for b, (scopes, order) in zip(map(np.asarray, run.beliefs), regions, strict=True):
        sizes = scopes.sizes(layout.structure.cardinalities)[order]
        entropies.append(run_sum(-b * np.log(np.where(b > 0, b, 1)), sizes)[np.argsort(order)])
    return entropies
