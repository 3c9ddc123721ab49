"""Tracks that pass messages, and take a bound from wherever those have got to.

Each imports JAX only once it has decided to run.
"""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from varinf.bounding.search import settings
from varinf.bounding.search.budget import Budget, Track
from varinf.elimination.factors import Factors

if TYPE_CHECKING:
    from varinf.functionals import Functional
    from varinf.solvers import Solution


def trw_track(factors: Factors, budget: Budget) -> Track:
    """Upper bounds from TRW's messages as they settle."""
    if _worth_compiling(factors, budget):
        from varinf.bounding.messages import trw_bound
        from varinf.functionals import TreeReweighted

        functional = TreeReweighted(factors.model)
        for run in _runs(functional, budget):
            yield trw_bound(factors, functional, run.multipliers)


def bethe_track(factors: Factors, budget: Budget) -> Track:
    """Lower bounds from belief propagation, on a model that `is_attractive`."""
    if _worth_compiling(factors, budget):
        from varinf.bounding.messages import bethe_bound
        from varinf.functionals import Bethe

        functional = Bethe(factors.model)
        for run in _runs(functional, budget):
            yield bethe_bound(factors, functional, run.beliefs)


def _worth_compiling(factors: Factors, budget: Budget) -> bool:
    for_size = len(factors.logs) / settings.COMPILE_ENTRIES_PER_SECOND
    return budget.planned_seconds > settings.COMPILE_SECONDS + for_size


def _runs(functional: "Functional", budget: Budget) -> Iterator["Solution"]:
    """Short runs of message passing, each going on from the last, until it converges or fails."""
    from varinf.solvers import FixedPoint, solve

    run = None
    sweeps = settings.SWEEPS_PER_STEP
    total = 0
    while total < settings.MAX_SWEEPS:
        began = time.perf_counter()
        run = solve(functional, FixedPoint(), start=run, max_steps=sweeps)
        total += sweeps
        if not budget.by_steps and time.perf_counter() - began < settings.QUICK_STEP_SECONDS:
            sweeps *= 2
        yield run
        if run.status not in ("max-steps", "oscillating"):
            return
