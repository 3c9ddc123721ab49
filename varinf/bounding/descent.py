"""Tightening the weighted mini-bucket bound: L-BFGS on shifts and weights together."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from varinf._base.arrays import Floats
from varinf.bounding.weighted import WeightedMiniBuckets

_MEMORY = 12
_LARGEST_MOVE = 3.0
_SETTLED = 1e-7
# The metric treats less probable entries as this probable; boosting them further slows the rest.
_LEAST_MASS = 1e-2


class _Point(NamedTuple):
    """Shifts followed by the weights' logits; and there, the bound and what steers the next
    step."""

    where: Floats
    bound: float
    gradient: Floats
    metric: Floats
    beliefs: Floats


class Descent(Iterator[float]):
    """Yields the best valid bound so far after each evaluation, and ends when that settles.

    The first guess at the inverse Hessian turns the gradient into the log-ratio step of moment
    matching, so that improbable states keep up with probable ones.
    """

    def __init__(self, bound: WeightedMiniBuckets, start: Floats | None = None) -> None:
        self.function, self.evaluations = bound, 0
        self._point = self._at(np.zeros(bound.parameters) if start is None else start)
        self._steps = self._descend()

    @property
    def where(self) -> Floats:
        """The shifts, followed by the weights' logits."""
        return self._point.where

    @property
    def bound(self) -> float:
        return self._point.bound

    @property
    def beliefs(self) -> Floats:
        """The approximate marginal of each factor."""
        return self._point.beliefs

    def __next__(self) -> float:
        next(self._steps)
        return self.bound

    def _at(self, where: Floats) -> _Point:
        function, self.evaluations = self.function, self.evaluations + 1
        bound, gradient, (raised, lowered, weights, beliefs) = function.evaluate(where)
        first, second = weights[function.ties.T]
        ratio = np.abs(np.log((raised + 1e-30) / (lowered + 1e-30))) + 1e-9
        mean = (
            (np.maximum(raised, lowered) + _LEAST_MASS)
            * -np.expm1(-ratio)
            / np.minimum(ratio, _LARGEST_MOVE)
        )
        metric = np.repeat(first * second / (first + second), function.tie_sizes) / mean
        return _Point(
            where, bound, gradient, np.concatenate([metric, 1 / (weights + 0.1)]), beliefs
        )

    def _descend(self) -> Iterator[None]:
        history: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)
        recent = deque([np.inf], maxlen=10)
        yield
        while not self.function.exact and recent[0] - self.bound > _SETTLED * (1 + abs(self.bound)):
            here = self._point
            recent.append(here.bound)
            move = np.clip(_direction(here, history), -_LARGEST_MOVE, _LARGEST_MOVE)
            for _ in range(12 if move @ here.gradient < 0 else 0):
                if (there := self._at(here.where + move)).bound < here.bound:
                    self._point = there
                yield
                if self._point is there:
                    break
                move *= 0.3
            if (change := self._point.gradient - here.gradient) @ move > 1e-14:
                history.append((move, change))
            else:
                history.clear()


def _direction(point: _Point, history: deque[tuple[Floats, Floats]]) -> Floats:
    """The two-loop recursion of L-BFGS, around a diagonal metric."""
    direction, shares, scale = -point.gradient, [], 0.5
    for move, change in reversed(history):
        shares.append(move @ direction / (move @ change))
        direction = direction - shares[-1] * change
    if history:
        move, change = history[-1]
        scale = move @ change / (change @ (point.metric * change))
    direction = scale * point.metric * direction
    for (move, change), share in zip(history, reversed(shares), strict=True):
        direction += (share - change @ direction / (move @ change)) * move
    return direction
