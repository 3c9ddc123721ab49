"""Any model as a pairwise one."""

import numpy as np

from varinf._base.arrays import namespace
from varinf._base.errors import InputError
from varinf._base.memory import require
from varinf.models.model import Model


def to_pairwise(model: Model) -> Model:
    """A model with the same Z and marginals in which no factor has more than two variables.

    Factor i, if it has more, becomes a variable `("factor", i)` over its joint states. That
    variable carries the table, and is tied to each of the factor's variables by a table of zeros
    and ones.
    """
    states = {name: model.states(name) for name in model.variables}
    wide = [table for scope, table in model.factors if len(scope) > 2]
    require(32 * sum(table.size * sum(table.shape) for table in wide), "the pairwise form")
    factors = []
    for index, (scope, table) in enumerate(model.factors):
        if len(scope) <= 2:
            factors.append((scope, table))
            continue
        if (own := ("factor", index)) in states:
            raise InputError(f"the model already has a variable named {own}")
        states[own] = range(table.size)
        factors.append(((own,), namespace(table).ravel(table)))
        for name, count, taken in zip(scope, table.shape, np.indices(table.shape), strict=True):
            agree = taken.reshape(-1, 1) == np.arange(count)
            factors.append(((own, name), np.where(agree, 0.0, -np.inf)))
    return Model(states, factors).observe(model.evidence)
