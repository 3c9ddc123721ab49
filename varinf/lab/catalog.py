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
    from varinf.solvers import NamedOptimizer, Solver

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

_LEARNING_RATE = 1e-2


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


def _named(optimizer: str | None, learning_rate: float | None, seed: int) -> NamedOptimizer | None:
    """The optimiser that optax has by this name. Given one of the two, the other has a default."""
    if optimizer is None and learning_rate is None:
        return None
    if learning_rate is None:
        learning_rate = _LEARNING_RATE
    return vi.solvers.NamedOptimizer(optimizer or "adam", learning_rate, seed=seed)


def _with_optimizer(solver: str, usual: str | None = None) -> Callable[..., Solver]:
    """For a class of `varinf.solvers` whose first argument is an optimiser."""

    def make(
        optimizer: str | None = usual,
        learning_rate: float | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> Solver:
        return getattr(vi.solvers, solver)(_named(optimizer, learning_rate, seed), **settings)

    return make


def _lbfgs(memory_size: int = 10, **settings: Any) -> Solver:
    return vi.Gradient(vi.solvers.NamedOptimizer("lbfgs", memory_size=memory_size), **settings)


SOLVERS: dict[str, Callable[..., Solver | None]] = {
    "auto": lambda: None,
    "fixed-point": lambda **settings: vi.FixedPoint(**settings),
    "adam": _with_optimizer("Gradient", "adam"),
    "lbfgs": _lbfgs,
    "natural": lambda **settings: vi.Gradient(natural=True, **settings),
    "gradient": _with_optimizer("Gradient"),
    "dual": _with_optimizer("Dual"),
    "conditional-ascent": _with_optimizer("ConditionalAscent"),
    "belief-optimization": _with_optimizer("BeliefOptimization"),
    "double-loop": lambda **settings: vi.DoubleLoop(**settings),
    "coordinate-ascent": lambda **settings: vi.solvers.CoordinateAscent(**settings),
    "anderson": lambda **settings: vi.solvers.Anderson(**settings),
    "sparse-newton": lambda: vi.solvers.SparseNewton(),
    "interior-point": lambda **settings: vi.solvers.InteriorPoint(**settings),
    "newton": lambda **settings: vi.Newton(**settings),
}
"""The values of `--solver` and of a config's `use`. None stands for the default of `solve`."""

COMPARED_SOLVERS = ("fixed-point", "adam", "gradient")
"""Those that `varinf compare` runs unless it is told otherwise."""

SOLVE_OPTIONS = ("tol", "max_steps", "max_work", "seconds", "check_every")
"""The keys of a config's solver that go to `solve`, and not to the solver itself."""
