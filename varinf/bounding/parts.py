"""Z as a sum of parts: Z = Σ_s Z(x = s), for any variable x.

So the parts' lower bounds add up to a lower bound on the whole, and their upper bounds to an upper
one. No part exceeds the whole. And P(x = s) = Z(x = s) / Z lies between ratios of those bounds.
The argument needs only that a split has one part for each state, which `Part.split` sees to.

Source: Weller and Domke (2016), Clamping improves TRW and mean field approximations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from varinf._base.arrays import Floats
from varinf.bounding.bound import Best, Bound, exactly, margin
from varinf.elimination.factors import Factors

# The relative error allowed for in adding up or dividing the parts of one variable.
_ROUNDING = 1e-14
# A probability that underflows, yet was not proved to be zero, is at most this.
_UNDERFLOW = 1e-300


@dataclass(eq=False)
class Part:
    """The sum over the assignments in which `variables` take `states`, and bounds on its log."""

    whole: Factors
    variables: tuple[int, ...] = ()
    states: tuple[int, ...] = ()
    parent: "Part | None" = None
    lower: float = -math.inf
    upper: float = math.inf
    children: list["Part"] = field(default_factory=list)

    @property
    def depth(self) -> int:
        """The number of clamped variables."""
        return len(self.variables)

    def split(self, variable: int) -> list["Part"]:
        """Make a child for each state of one more variable."""
        if variable in self.variables:
            raise ValueError("a variable can be clamped only once")
        variables = (*self.variables, variable)
        self.children = [
            Part(self.whole, variables, (*self.states, state), parent=self, upper=self.upper)
            for state in range(self.whole.counts[variable])
        ]
        return self.children

    def factors(self, removed: int) -> Factors:
        """A model whose Z is this part.

        The first `removed` clamped variables leave the scopes. The others stay, with zeros at
        their other states; `Factors.of` puts every variable in some table, so none escapes.
        """
        clamped = list(zip(self.variables, self.states, strict=True))
        factors = self.whole
        if removed > 0:
            factors = factors.clamped(dict(clamped[:removed]))
        if removed < self.depth:
            factors = factors.masked(dict(clamped[removed:]))
        return factors

    def offer(self, bound: Bound) -> None:
        """Keep the tighter sides of a bound on ln Z of this part's `factors`."""
        self.lower = max(self.lower, bound.lower)
        self.upper = min(self.upper, bound.upper)

    def close_if_one_assignment(self) -> None:
        """With every variable clamped, the part is the product of the entries that are left."""
        if self.depth == len(self.whole.free):
            self.offer(exactly(float(self.factors(self.depth).logs.sum()), self.whole))

    def add_up(self) -> Bound:
        """Sum the children's bounds, here and in every ancestor. Returns the bound on the whole."""
        part = self
        while True:
            part.lower = max(part.lower, _log_sum([child.lower for child in part.children]))
            part.upper = min(part.upper, _log_sum([child.upper for child in part.children]))
            if part.parent is None:
                rounding = margin(self.whole)
                return Bound("clamp and sum", part.lower - rounding, part.upper + rounding)
            part = part.parent


class Range(NamedTuple):
    """lower ≤ P(x = s) ≤ upper, for each state s of a variable."""

    lower: Floats
    upper: Floats


def sum_over_states(parts: Sequence[Best]) -> Bound:
    """Bounds on ln Z, from those on ln Z(x = s) for every state s."""
    lower = _log_sum([part.lower for part in parts])
    upper = _log_sum([part.upper for part in parts])
    return Bound("sum over a variable", lower - _rounding(lower), upper + _rounding(upper))


def probability_range(parts: Sequence[Best]) -> Range:
    """P(x = s) = Z_s / (Z_s + the other parts), which rises with Z_s and falls with the others."""
    lower = np.array([part.lower for part in parts])
    upper = np.array([part.upper for part in parts])
    # NaN is inf - inf: nothing is known, so the range is [0, 1].
    least = np.nan_to_num(_fractions(lower, others=upper), nan=0)
    most = np.nan_to_num(_fractions(upper, others=lower), nan=1)
    most = np.where(upper > -np.inf, most * (1 + _ROUNDING) + _UNDERFLOW, 0)
    return Range(least * (1 - _ROUNDING), np.minimum(most, 1))


def _fractions(own: Floats, others: Floats) -> Floats:
    """For each s, e^own[s] / (e^own[s] + Σ_{t≠s} e^others[t])."""
    before = np.logaddexp.accumulate(np.append(-np.inf, others[:-1]))
    after = np.logaddexp.accumulate(np.append(-np.inf, others[:0:-1]))[::-1]
    with np.errstate(invalid="ignore"):
        fractions = np.exp(-np.logaddexp(0, np.logaddexp(before, after) - own))
    return np.where(own == -np.inf, 0, fractions)


def _log_sum(logs: list[float]) -> float:
    return float(np.logaddexp.reduce(logs))


def _rounding(log_sum: float) -> float:
    return _ROUNDING * (1 + abs(log_sum)) if math.isfinite(log_sum) else 0.0
