"""Tightening the weighted mini-bucket bound: L-BFGS on shifts and weights together."""

from collections import deque
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from varinf._base.arrays import Floats
from varinf.bounding.bound import Bound
from varinf.bounding.search import settings
from varinf.bounding.weighted import Evaluation, WeightedMiniBuckets

# These keep 0/0 out of the metric, where both masses are zero and where they are equal.
_TINY_MASS = 1e-30
_TINY_LOG_RATIO = 1e-9


class _Point(NamedTuple):
    """Parameters, the bound there, and what steers the next move."""

    parameters: Floats
    bound: Bound
    gradient: Floats
    metric: Floats
    beliefs: Floats


class _Secant(NamedTuple):
    """A move, and the change of gradient that came with it."""

    move: Floats
    change: Floats
    curvature: float


class Descent(Iterator[Bound]):
    """Yields the best bound so far after each evaluation, and ends when that has settled."""

    def __init__(self, function: WeightedMiniBuckets, start: Floats | None = None) -> None:
        self.function = function
        self.evaluations = 0
        self._point = self._evaluate(np.zeros(function.parameter_count) if start is None else start)
        self._steps = self._descend()

    @property
    def parameters(self) -> Floats:
        """The best shifts so far, followed by the weights' logits."""
        return self._point.parameters

    @property
    def bound(self) -> Bound:
        """The bound at those parameters."""
        return self._point.bound

    @property
    def beliefs(self) -> Floats:
        """The approximate marginal of each factor."""
        return self._point.beliefs

    def __next__(self) -> Bound:
        next(self._steps)
        return self.bound

    def _evaluate(self, parameters: Floats) -> _Point:
        self.evaluations += 1
        found = self.function.evaluate(parameters)
        metric = _metric(self.function, found)
        return _Point(parameters, found.bound, found.gradient, metric, found.beliefs)

    def _descend(self) -> Iterator[None]:
        yield  # The evaluation at the start.
        if self.function.exact:
            return
        memory: deque[_Secant] = deque(maxlen=settings.LBFGS_MEMORY)
        recent = deque([np.inf], maxlen=settings.SETTLED_ITERATIONS)
        while recent[0] - self.bound.upper > settings.SETTLED_GAIN * (1 + abs(self.bound.upper)):
            before = self._point
            recent.append(before.bound.upper)
            move = np.clip(
                _direction(before, memory), -settings.LARGEST_MOVE, settings.LARGEST_MOVE
            )
            if move @ before.gradient < 0:
                move = yield from self._backtrack(move)
            change = self._point.gradient - before.gradient
            curvature = float(change @ move)
            if curvature > settings.LEAST_CURVATURE:
                memory.append(_Secant(move, change, curvature))
            else:
                memory.clear()

    def _backtrack(self, move: Floats) -> Generator[None, None, Floats]:
        """Shorten a move until it lowers the bound, and make it. Returns the shortened move."""
        for _ in range(settings.MAX_BACKTRACKS):
            trial = self._evaluate(self.parameters + move)
            if trial.bound.upper < self.bound.upper:
                self._point = trial
                yield
                break
            yield
            move = move * settings.BACKTRACK_FACTOR
        return move


def _metric(function: WeightedMiniBuckets, found: Evaluation) -> Floats:
    """A diagonal first guess at the inverse Hessian.

    A shift's gradient is the difference of two marginals, and moment matching moves it by the log
    of their ratio. Dividing by their logarithmic mean turns the one into the other, so that
    improbable states keep up with probable ones.
    """
    log_ratio = np.log((found.raised + _TINY_MASS) / (found.lowered + _TINY_MASS))
    log_ratio = np.abs(log_ratio) + _TINY_LOG_RATIO
    larger = np.maximum(found.raised, found.lowered) + settings.LEAST_MASS
    log_mean = larger * -np.expm1(-log_ratio) / np.minimum(log_ratio, settings.LARGEST_MOVE)
    first, second = found.weights[function.shift_pairs.T]
    pair_weights = np.repeat(first * second / (first + second), function.shift_sizes)
    return np.concatenate([pair_weights / log_mean, 1 / (found.weights + settings.LEAST_WEIGHT)])


def _direction(point: _Point, memory: deque[_Secant]) -> Floats:
    """The two-loop recursion of L-BFGS, around the diagonal metric."""
    direction = -point.gradient
    coefficients = []
    for secant in reversed(memory):
        coefficients.append(secant.move @ direction / secant.curvature)
        direction = direction - coefficients[-1] * secant.change
    scale = settings.FIRST_STEP_SCALE
    if memory:
        latest = memory[-1]
        scale = latest.curvature / float(latest.change @ (point.metric * latest.change))
    direction = scale * point.metric * direction
    for secant, coefficient in zip(memory, reversed(coefficients), strict=True):
        direction += (coefficient - secant.change @ direction / secant.curvature) * secant.move
    return direction
