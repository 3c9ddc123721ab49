"""How a functional is optimised."""

from varinf.solvers.base import Solver
from varinf.solvers.driver import solve
from varinf.solvers.fixed_point import FixedPoint
from varinf.solvers.gradient import Gradient
from varinf.solvers.solution import Solution, Status, Trace

__all__ = ["FixedPoint", "Gradient", "Solution", "Solver", "Status", "Trace", "solve"]
