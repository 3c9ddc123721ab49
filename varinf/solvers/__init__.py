"""How a functional is optimised."""

from varinf.solvers.anderson import Anderson
from varinf.solvers.base import Solver
from varinf.solvers.batch import solve_batch
from varinf.solvers.continuation import anneal, optimize_weights, restarts
from varinf.solvers.coordinate import CoordinateAscent
from varinf.solvers.default import Default, Stage
from varinf.solvers.double_loop import DoubleLoop
from varinf.solvers.driver import solve
from varinf.solvers.fixed_point import FixedPoint
from varinf.solvers.gradient import Gradient
from varinf.solvers.newton import Newton
from varinf.solvers.rows import RowSolutions, solve_rows
from varinf.solvers.solution import Solution, Status, Trace
from varinf.solvers.sparse_newton import SparseNewton

__all__ = [
    "Anderson",
    "CoordinateAscent",
    "Default",
    "DoubleLoop",
    "FixedPoint",
    "Gradient",
    "Newton",
    "RowSolutions",
    "Solution",
    "Solver",
    "SparseNewton",
    "Stage",
    "Status",
    "Trace",
    "anneal",
    "optimize_weights",
    "restarts",
    "solve",
    "solve_batch",
    "solve_rows",
]
