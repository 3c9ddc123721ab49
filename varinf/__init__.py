"""Inference as optimisation in discrete graphical models.

Names are imported on first use, so that reading a model and solving it exactly never loads JAX.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "errors": ["ImpossibleError", "InputError", "TooLargeError"],
    "model": ["Model"],
    "canonical": ["noisy_or"],
    "pairwise": ["to_pairwise"],
    "formats": ["read", "write"],
    "graphs": ["ClusterGraph", "bethe_graph", "clique_tree", "join_graph"],
    "elimination": ["exact", "exact_batch"],
    "functionals": [
        "Beliefs",
        "Bethe",
        "FactoredEnergy",
        "Kikuchi",
        "MeanField",
        "TreeReweighted",
        "Multipliers",
        "constraints",
        "energy",
        "entropy",
        "lagrangian",
        "residual",
        "value",
    ],
    "solvers": ["DoubleLoop", "FixedPoint", "Gradient", "Newton", "Solution", "solve"],
    "bounding": ["bounds"],
    "lab": ["compare"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"varinf.{_HOMES[name]}"), name)
    if name in _MODULES or name in ("diagnostics", "examples"):
        return import_module(f"varinf.{name}")
    raise AttributeError(f"module 'varinf' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "diagnostics", "examples"]
