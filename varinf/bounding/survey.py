"""What approximate beliefs say about a model: where it is uncertain, and what is strongly tied."""

from typing import NamedTuple

import numpy as np

from varinf._base.arrays import Floats, Ints, finite_or_zero, log, run_max, run_sum
from varinf.elimination.factors import Factors
from varinf.graphs.scopes import seats


class Survey(NamedTuple):
    """A guide for choices. No bound's validity depends on it.

    Attributes:
        marginals: over the states of all variables.
        entropies: of each variable.
        strengths: for each factor, the correlation in [0, 1) that its information amounts to.
        counts: of each variable's states.
    """

    marginals: Floats
    entropies: Floats
    strengths: Floats
    counts: Ints

    def marginal(self, variable: int) -> Floats:
        return self.marginals[self.counts[:variable].sum() :][: self.counts[variable]]

    @classmethod
    def of(cls, factors: Factors, beliefs: Floats | None = None) -> "Survey":
        """From a belief for each factor; by default, each table by itself."""
        scopes, counts, sizes = factors.scopes, factors.counts, factors.sizes
        if beliefs is None:
            top = finite_or_zero(run_max(factors.logs, sizes))
            beliefs = np.exp(factors.logs - np.repeat(top, sizes))
        beliefs = _normalized(beliefs, sizes)
        entry, seat, states = seats(scopes, counts)
        local = np.bincount(seat, beliefs[entry])
        marginals = _normalized(np.bincount(states, local, counts.sum()), counts)
        apart = np.bincount(scopes.owners, _entropies(local, counts[scopes.members]), len(scopes))
        shared = np.maximum(apart - _entropies(beliefs, sizes), 0)
        strengths = np.sqrt(-np.expm1(-2 * shared / np.maximum(scopes.arities - 1, 1)))
        return cls(marginals, _entropies(marginals, counts), strengths, counts)


def _normalized(values: Floats, sizes: Floats) -> Floats:
    return (values + 1e-300) / np.repeat(run_sum(values + 1e-300, sizes), sizes)  # type: ignore[no-any-return]


def _entropies(values: Floats, sizes: Floats) -> Floats:
    return -run_sum(values * finite_or_zero(log(values)), sizes)
