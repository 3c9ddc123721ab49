"""Conditional distributions that are built without their full table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from varinf._base.arrays import Floats
from varinf._base.errors import InputError
from varinf.graphs.variables import Name


def noisy_or(
    child: Name, causes: Mapping[Any, float | Sequence[float]], leak: float = 0.0
) -> tuple[dict[Name, int], list[tuple[list[Name], Floats]]]:
    """P(child is off | parents) = (1 − leak) Π (1 − p_i), as a chain of small tables.

    The child is on in state 1. `causes` gives each parent's p for each of its states; one number
    is that of state 1 of a binary parent, with 0 for state 0.

    Returns:
        The hidden variables `(child, i)`, each on if one of the first i causes has fired; and the
        factors, as potentials.

    >>> import varinf as vi
    >>> hidden, factors = noisy_or("fever", {"flu": 0.8, "cold": 0.5})
    >>> model = vi.Model.from_potentials({"flu": 2, "cold": 2, "fever": 2} | hidden, factors)
    >>> vi.exact(model.observe({"flu": 1, "cold": 1})).marginals["fever"].round(9)
    array([0.1, 0.9])
    """
    chain: list[Name] = [*((child, index) for index in range(1, len(causes))), child]
    for name, chance in (("the leak", leak), *causes.items()):
        if not (np.ndim(chance) <= 1 and np.all((np.array(chance) >= 0) & (np.array(chance) <= 1))):
            raise InputError(f"the probability of {name} must be between 0 and 1, not {chance}")
    factors = [] if causes else [([child], np.array([1 - leak, leak]))]
    for index, (parent, chance) in enumerate(causes.items()):
        fires = np.array(chance if np.ndim(chance) else [0, chance], float)
        table = np.stack([1 - fires, fires], -1)
        tables = np.stack([table, np.broadcast_to([0.0, 1.0], table.shape)])
        if index:
            factors.append(([chain[index - 1], parent, chain[index]], tables))
        else:
            factors.append(([parent, chain[0]], (1 - leak) * tables[0] + leak * tables[1]))
    return dict.fromkeys(chain[:-1], 2), factors
