"""Exact inference."""

from varinf.elimination.queries import Assignment, Cost, Exact, exact, exact_cost

__all__ = ["Assignment", "Cost", "Exact", "exact", "exact_cost"]
