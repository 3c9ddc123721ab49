"""How the default solver begins: the quickest method that usually arrives."""

from typing import cast

from varinf.functionals.functional import Functional
from varinf.functionals.regional import RegionFunctional
from varinf.solvers.base import Solver
from varinf.solvers.double_loop import DoubleLoop
from varinf.solvers.fixed_point import FixedPoint


def opening_solver(functional: Functional) -> Solver:
    """For a functional that has messages."""
    if not functional.closed:
        return DoubleLoop()
    if functional.layout.graph.is_forest and not cast(RegionFunctional, functional).weighted:
        return FixedPoint(damping=0)  # It is exact after as many sweeps as the longest path.
    nested = functional.layout.graph.sepsets.arities.max(initial=0) > 1
    if nested and cast(RegionFunctional, functional).weighted:
        # Parallel messages count twice what sepsets that lie within others say, and so overshoot.
        return FixedPoint(schedule="sequential")
    return FixedPoint()
