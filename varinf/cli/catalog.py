"""Functionals and solvers by the names that the command uses."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import varinf as vi

if TYPE_CHECKING:
    from varinf.functionals import Functional
    from varinf.model import Model
    from varinf.solvers import Solver

# Each is built on demand, so that listing the names does not import JAX.
FUNCTIONALS: dict[str, Callable[["Model"], "Functional"]] = {
    "clique-tree": lambda model: vi.FactoredEnergy(model),
    "bethe": lambda model: vi.Bethe(model),
}
SOLVERS: dict[str, Callable[[], "Solver"]] = {
    "auto": lambda: vi.FixedPoint(),
    "fixed-point": lambda: vi.FixedPoint(),
    "adam": lambda: vi.Gradient(),
}
