"""Clamp and sum, best first: Z = Σ_s Z(x = s), so the parts' bounds add up to bounds on the whole.

All nodes at one depth clamp the same variables. So they share mini-buckets, which are chosen for
the first and most important of them, and differ only in their numbers.
"""

import heapq
import math
from collections.abc import Generator
from dataclasses import dataclass, field
from itertools import count, islice

import numpy as np

from varinf._base.arrays import Floats
from varinf.bounding.descent import Descent
from varinf.bounding.lower import LowerSearch
from varinf.bounding.mean_field import Ascent
from varinf.bounding.side import Bound, Track
from varinf.bounding.survey import Survey
from varinf.bounding.upper import UpperSearch
from varinf.bounding.weighted import WeightedMiniBuckets
from varinf.models.results import Kind

METHOD = "clamp and sum"
_TRIES = 3
_MAX_EVALUATIONS = 40
_NEGLIGIBLE = 8.0  # A part this many nats below the whole is not worth tightening yet.
_MAX_STORED = 3e7  # The entries of warm starts kept with the nodes.


@dataclass
class _Level:
    """Mini-buckets from which the first `removed` clamped variables are gone; the others are
    masked. `start` is where the last node on them ended."""

    function: WeightedMiniBuckets
    removed: int
    order: list[int]
    start: Floats
    survey: Survey


@dataclass(eq=False)
class _Node:
    """The part of Z in which the clamped variables take these states."""

    states: tuple[int, ...]
    parent: "_Node | None"
    upper: float
    lower: float = -math.inf
    start: Floats | None = None
    children: list["_Node"] = field(default_factory=list)


class ClampTree:
    """Grown from the best mini-buckets, and filled in from the best mean field."""

    def __init__(self, upper: UpperSearch) -> None:
        assert upper.best is not None and upper.order is not None
        self.factors, self._room, best = upper.factors, upper.room, upper.best
        self._levels = [_Level(best.function, 0, upper.order, best.where, upper.survey)]
        self._root = _Node((), None, best.bound, start=best.where)
        self._clamped: list[int] = []
        self._ticket, self._stored, self._growing = count(), 0, True

    def upper_track(self, gap: float) -> Track:
        """Split the leaf with the largest upper bound. `gap` sets how finely each is tightened."""
        leaves = [(0.0, 0, self._root)]
        while leaves:
            node = heapq.heappop(leaves)[2]
            if len(node.states) == len(self._clamped):
                self._clamped.append(self._next_variable())
            variable = self._clamped[len(node.states)]
            likely = self._levels[len(node.states)].survey.marginal(variable)
            children = [
                _Node((*node.states, state), node, node.upper)
                for state in np.argsort(-likely).tolist()
            ]
            for child in children:
                yield from self._tighten(child, node.start, gap / 300)
                if child.upper > child.lower + 3 * self.factors.rounding:
                    heapq.heappush(leaves, (-child.upper, next(self._ticket), child))
            self._stored -= 0 if node.start is None else len(node.start)
            node.children, node.start = children, None
            yield from self._add_up(node)
        self._growing = False

    def lower_track(self, lower: LowerSearch) -> Track:
        """Let each child's Q climb from its parent's, the heaviest parents first."""
        while lower.best is None:
            yield None
        mean_field, ascent = lower.best
        waiting: list[tuple[float, int, _Node, Ascent]] = [(0.0, 0, self._root, ascent)]
        while waiting and self._growing:
            ready = [entry for entry in waiting[:200] if entry[2].children]
            if not ready:
                yield None
                continue
            waiting.remove(entry := ready[0])
            _, _, node, start = entry
            for child in node.children:
                if child.upper < max(self._root.lower - _NEGLIGIBLE, child.lower + 0.01):
                    continue
                logs, found = self.factors.masked(self._given(child)).logs, None
                steps = mean_field.ascend(start, 0.05, logs, self._clamped[len(node.states)])
                for found in islice(steps, 4 * len(start.shares)):
                    child.lower = max(child.lower, found.bound - self.factors.rounding)
                    yield None
                if found is not None:
                    waiting.append((-child.upper, next(self._ticket), child, found))
            waiting = sorted(waiting)[: int(_MAX_STORED / len(self.factors.logs) / 4) + 1]
            yield from self._add_up(node)

    def _given(self, node: _Node, start: int = 0, stop: int | None = None) -> dict[int, int]:
        return dict(zip(self._clamped[start:stop], node.states[start:stop], strict=False))

    def _next_variable(self) -> int:
        level = self._levels[-1]
        scores = level.function.crowding() * (0.3 + level.survey.entropies)
        scores = scores / np.log1p(self.factors.counts)
        scores[[*self._clamped, *np.flatnonzero(self.factors.counts == 1)]] = -1
        return int(scores.argmax())

    def _tighten(self, node: _Node, start: Floats | None, enough: float) -> Track:
        depth = len(node.states)
        level = self._levels[min(depth, len(self._levels) - 1)]
        inherited = level.function is self._levels[depth - 1].function and start is not None
        factors = self.factors.clamped(self._given(node, 0, level.removed))
        if level.removed < depth:
            factors = factors.masked(self._given(node, level.removed))
        descent = Descent(level.function.with_factors(factors), start if inherited else level.start)
        values = [math.inf] * 4
        for value in islice(descent, _MAX_EVALUATIONS):
            yield None
            if value < self._root.upper - _NEGLIGIBLE or values[-4] - value < enough:
                break
            values.append(value)
        if depth == len(self._levels):
            descent = yield from self._new_level(node, descent)
        node.upper = min(node.upper, descent.bound)
        if descent.function.exact or depth == len(self.factors.free):
            if descent.function.exact:
                node.lower = descent.bound - 2 * descent.function.factors.rounding
            else:
                whole = self.factors.clamped(self._given(node))
                node.lower = whole.logs.sum() - whole.rounding
            node.upper = min(node.upper, node.lower + 2 * self.factors.rounding)
        elif node.upper > self._root.upper - _NEGLIGIBLE:
            self._levels[depth].start = descent.where
        if self._stored < _MAX_STORED and node.upper > node.lower + 3 * self.factors.rounding:
            node.start, self._stored = descent.where, self._stored + len(descent.where)

    def _new_level(self, node: _Node, masked: Descent) -> Generator[None, None, Descent]:
        """Keep the last level's mini-buckets, unless new ones without the clamped variables win."""
        last, factors = self._levels[-1], self.factors.clamped(self._given(node))
        search = UpperSearch(factors, self._room, last.survey, last.order)
        for _ in search.track(_TRIES):
            yield None
        best, order = search.best, search.order
        assert best is not None and order is not None
        if search.exact or best.bound <= masked.bound:
            level = _Level(best.function, len(node.states), order, best.where, search.survey)
        else:
            best, level = (
                masked,
                _Level(last.function, last.removed, last.order, masked.where, search.survey),
            )
        self._levels.append(level)
        return best

    def _add_up(self, node: _Node | None) -> Track:
        while node is not None:
            node.upper = min(node.upper, np.logaddexp.reduce([c.upper for c in node.children]))
            node.lower = max(node.lower, np.logaddexp.reduce([c.lower for c in node.children]))
            node = node.parent
        yield Bound(Kind.LOWER, float(self._root.lower) - self.factors.rounding, METHOD)
        yield Bound(Kind.UPPER, float(self._root.upper) + self.factors.rounding, METHOD)
