"""Comparing runs, experiments from a config, and their figures. Names are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from varinf.lab.comparison import Comparison, compare
    from varinf.lab.drawings import draw
    from varinf.lab.results import Results, load
    from varinf.lab.runner import run

_HOMES = {
    "Comparison": "comparison",
    "compare": "comparison",
    "draw": "drawings",
    "Results": "results",
    "load": "results",
    "run": "runner",
}
__all__ = ["Comparison", "Results", "compare", "draw", "load", "run"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
