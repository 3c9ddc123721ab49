"""Guaranteed bounds on ln Z."""

from varinf.bounding.interval import Bounds, bounds

__all__ = ["Bounds", "bounds"]
