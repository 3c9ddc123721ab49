"""Guaranteed bounds on ln Z. `differentiable` and `messages` load JAX; the rest does not."""

from varinf.bounding.interval import Bounds, Range, bounds

__all__ = ["Bounds", "Range", "bounds"]
