"""Functionals and solvers by the names that the command uses."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

import varinf as vi

if TYPE_CHECKING:
    from varinf.functionals import Functional
    from varinf.model import Model
    from varinf.solvers import Solver

# Each is built on demand, so that listing the names does not import JAX.
FUNCTIONALS: dict[str, Callable[["Model", int], "Functional"]] = {
    "clique-tree": lambda model, _: vi.FactoredEnergy(model),
    "bethe": lambda model, _: vi.Bethe(model),
    "trw": lambda model, _: vi.TreeReweighted(model),
    "kikuchi": lambda model, size: vi.Kikuchi(model, loop_length=size),
    "join-graph": lambda model, size: vi.FactoredEnergy(model, vi.join_graph(model, size)),
    "mean-field": lambda model, _: vi.MeanField(model),
}
SOLVERS: dict[str, Callable[[], "Solver | None"]] = {
    "auto": lambda: None,
    "fixed-point": lambda: vi.FixedPoint(),
    "adam": lambda: vi.Gradient(),
    "lbfgs": lambda: vi.Gradient(import_module("optax").lbfgs()),
    "natural": lambda: vi.Gradient(natural=True),
    "double-loop": lambda: vi.DoubleLoop(),
    "newton": lambda: vi.Newton(),
}
