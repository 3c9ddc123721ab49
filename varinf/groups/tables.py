"""Dense tables, which clusters may share."""

import math
from typing import Self

import numpy as np

from varinf._base.arrays import Array, as_floats, namespace
from varinf.groups.base import column, raised
from varinf.groups.naming import Rows
from varinf.groups.tabulated import Tabulated


class Tables(Tabulated):
    """Log tables of any arity. One that all clusters share is held once, and has one gradient.

        ln φ = log_tables[x]

    Args:
        scopes: the variables of each cluster.
        log_tables: an axis for each variable: one table for all clusters, or one for each.

    Returns:
        A group.

    Example:
        >>> import varinf as vi
        >>> chain = Tables([[0, 1], [1, 2]], np.log([[2, 1], [1, 2]]))
        >>> print(np.exp(vi.exact(vi.Model.from_groups(np.zeros((3, 2)), [chain])).log_z).round(6))
        18.0

    Source:
        Koller and Friedman (2009), chapter 4.
    """

    static = ("arity",)

    exponents: Array | None = None
    """A power for each cluster, which is kept apart so that the table stays shared."""

    def __init__(self, scopes: Rows, log_tables: Array) -> None:
        super().__init__(scopes)
        self.arity = int(self.scopes.arities.array.max(initial=0))
        self.log_tables = as_floats(log_tables, "log_tables")

    @property
    def per_cluster(self) -> dict[str, int]:  # type: ignore[override]
        return {"log_tables": self.arity, "exponents": 0}

    def check(self) -> None:
        self.require_parameter("log_tables", self.shape)

    @property
    def is_held(self) -> bool:
        return super().is_held or self.log_tables.ndim > self.arity

    def tables(self) -> Array:
        logs = self.log_tables.reshape(-1, math.prod(self.shape))
        return logs if self.exponents is None else raised(logs, column(self.exponents))

    def power(self, exponents: Array) -> Self:
        if np.ndim(exponents) == 0:
            return self.replace(log_tables=raised(self.log_tables, exponents))
        earlier = 1 if self.exponents is None else self.exponents
        return self.replace(exponents=earlier * exponents)

    def dense(self) -> Array:
        tables = self.tables().reshape(-1, *self.shape)
        return namespace(tables).broadcast_to(tables, (self.count, *self.shape))

    def evaluate(self, states: Array) -> Array:
        tables = namespace(states, self.log_tables).asarray(self.tables())
        return tables.reshape(-1, *self.shape)[(np.arange(len(tables))[:, None], *states)]
