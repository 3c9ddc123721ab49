"""Exact inference: the fast engine with its queries, and the textbook's algorithms."""

from varinf.elimination.batch import Batch, exact_batch
from varinf.elimination.queries import Assignment, Cost, Exact, exact, exact_cost
from varinf.elimination.textbook import (
    Calibration,
    Elimination,
    calibrate,
    upward_schedule,
    variable_elimination,
)
from varinf.models.factor import Factor

__all__ = [
    "Assignment",
    "Batch",
    "Calibration",
    "Cost",
    "Elimination",
    "Exact",
    "Factor",
    "calibrate",
    "exact",
    "exact_batch",
    "exact_cost",
    "upward_schedule",
    "variable_elimination",
]
