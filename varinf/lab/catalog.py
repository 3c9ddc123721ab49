"""Models, functionals and solvers by the names that the command and configs use.

Each is built on demand, so that listing the names does not import JAX.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import varinf as vi


def _gradient(optimizer: str = "adam", learning_rate: float = 1e-2, **settings: Any) -> Any:
    """With any optimiser that optax has by this name."""
    return vi.Gradient(getattr(import_module("optax"), optimizer)(learning_rate), **settings)


def _lbfgs(memory_size: int = 10, **settings: Any) -> Any:
    return vi.Gradient(import_module("optax").lbfgs(memory_size=memory_size), **settings)


def _reweighted(model: Any, optimized: bool = False) -> Any:
    return (vi.solvers.optimize_weights if optimized else vi.TreeReweighted)(model)


def _kikuchi(model: Any, loop_length: int = 4) -> Any:
    return vi.Kikuchi(model, loop_length=loop_length)


def _join_graph(model: Any, max_cluster: int = 4) -> Any:
    return vi.FactoredEnergy(model, vi.join_graph(model, max_cluster))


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

FUNCTIONALS: dict[str, Callable[..., Any]] = {
    "clique-tree": lambda model: vi.FactoredEnergy(model),
    "bethe": lambda model: vi.Bethe(model),
    "trw": _reweighted,
    "kikuchi": _kikuchi,
    "join-graph": _join_graph,
    "mean-field": lambda model: vi.MeanField(model),
}
SOLVERS: dict[str, Callable[..., Any]] = {
    "auto": lambda: None,
    "fixed-point": lambda **settings: vi.FixedPoint(**settings),
    "adam": lambda **settings: _gradient(**settings) if settings else vi.Gradient(),
    "lbfgs": _lbfgs,
    "natural": lambda **settings: vi.Gradient(natural=True, **settings),
    "gradient": _gradient,
    "double-loop": lambda **settings: vi.DoubleLoop(**settings),
    "newton": lambda **settings: vi.Newton(**settings),
}
