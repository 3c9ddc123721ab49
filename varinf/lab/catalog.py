"""Models, functionals and solvers by the names that the command and configs use.

Each table maps a name to a function, whose keywords are the keys that a config may give. The
functions look up `vi.X` only when they are called, so that listing the names does not import JAX.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import varinf as vi

if TYPE_CHECKING:
    from varinf.functionals import Functional
    from varinf.models.model import Model
    from varinf.solvers import Solver

MODELS = (
    "asia",
    "student",
    "misconception",
    "ising_grid",
    "potts_grid",
    "spin_glass",
    "random_graph",
    "random_tree",
)
"""Functions of `varinf.examples`."""


def _tree_reweighted(model: Model, optimized: bool = False) -> Functional:
    return vi.solvers.optimize_weights(model) if optimized else vi.TreeReweighted(model)


def _kikuchi(model: Model, loop_length: int = 4) -> Functional:
    return vi.Kikuchi(model, loop_length=loop_length)


def _join_graph(model: Model, max_cluster: int = 4) -> Functional:
    return vi.FactoredEnergy(model, vi.join_graph(model, max_cluster))


FUNCTIONALS: dict[str, Callable[..., Functional]] = {
    "clique-tree": lambda model: vi.FactoredEnergy(model),
    "bethe": lambda model: vi.Bethe(model),
    "trw": _tree_reweighted,
    "kikuchi": _kikuchi,
    "join-graph": _join_graph,
    "mean-field": lambda model: vi.MeanField(model),
}


def _gradient(optimizer: str = "adam", learning_rate: float = 1e-2, **settings: Any) -> Solver:
    """With any optimiser that optax has by this name."""
    import optax

    return vi.Gradient(getattr(optax, optimizer)(learning_rate), **settings)


def _adam(**settings: Any) -> Solver:
    return _gradient(**settings) if settings else vi.Gradient()


def _lbfgs(memory_size: int = 10, **settings: Any) -> Solver:
    import optax

    return vi.Gradient(optax.lbfgs(memory_size=memory_size), **settings)


SOLVERS: dict[str, Callable[..., Solver | None]] = {
    "auto": lambda: None,
    "fixed-point": lambda **settings: vi.FixedPoint(**settings),
    "adam": _adam,
    "lbfgs": _lbfgs,
    "natural": lambda **settings: vi.Gradient(natural=True, **settings),
    "gradient": _gradient,
    "double-loop": lambda **settings: vi.DoubleLoop(**settings),
    "coordinate-ascent": lambda **settings: vi.solvers.CoordinateAscent(**settings),
    "anderson": lambda **settings: vi.solvers.Anderson(**settings),
    "sparse-newton": lambda: vi.solvers.SparseNewton(),
    "newton": lambda **settings: vi.Newton(**settings),
}
"""The values of `--solver` and of a config's `use`. None stands for the default of `solve`."""

COMPARED_SOLVERS = ("fixed-point", "adam")
"""Those that `varinf compare` runs unless it is told otherwise."""

SOLVE_OPTIONS = ("tol", "max_steps", "max_work", "seconds", "check_every")
"""The keys of a config's solver that go to `solve`, and not to the solver itself."""
