"""Comparing runs, and drawing them."""

from varinf.lab.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
