"""How a functional is optimised."""

from varinf.solvers.base import Solver
from varinf.solvers.batch import solve_batch
from varinf.solvers.continuation import anneal, optimize_weights, restarts
from varinf.solvers.double_loop import DoubleLoop
from varinf.solvers.driver import solve
from varinf.solvers.fixed_point import FixedPoint
from varinf.solvers.gradient import Gradient
from varinf.solvers.newton import Newton
from varinf.solvers.solution import Solution, Status, Trace

__all__ = [
    "DoubleLoop",
    "FixedPoint",
    "Gradient",
    "Newton",
    "Solution",
    "Solver",
    "Status",
    "Trace",
    "anneal",
    "optimize_weights",
    "restarts",
    "solve",
    "solve_batch",
]
