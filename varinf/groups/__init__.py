"""Factors that are never expanded: many clusters of one kind, held by their parameters."""

from varinf.groups.base import ClusterGroup
from varinf.groups.bilinear import Bilinear
from varinf.groups.clauses import Clauses
from varinf.groups.count import Count
from varinf.groups.gates import And, Or
from varinf.groups.parity import Parity
from varinf.groups.potts import Potts
from varinf.groups.sparse import Sparse
from varinf.groups.tables import Tables
from varinf.groups.truncated import Truncated

__all__ = [
    "And",
    "Bilinear",
    "Clauses",
    "ClusterGroup",
    "Count",
    "Or",
    "Parity",
    "Potts",
    "Sparse",
    "Tables",
    "Truncated",
]
