"""The search over parts of Z: split the one with the largest upper bound, and bound its children.

All parts at one depth clamp the same variables. So they share mini-buckets, which are chosen for
the first and most important of them, and differ only in their numbers.
"""

import heapq
import math
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from varinf._base.arrays import Floats
from varinf.bounding.bound import margin
from varinf.bounding.mean_field import BlockMeanField, Product
from varinf.bounding.parts import Part
from varinf.bounding.search import settings
from varinf.bounding.search.budget import Track
from varinf.bounding.search.descent import Descent
from varinf.bounding.search.guide import Guide
from varinf.bounding.search.lower import LowerSearch
from varinf.bounding.search.upper import UpperSearch
from varinf.bounding.weighted import WeightedMiniBuckets


@dataclass
class _Level:
    """What the parts at one depth share.

    Attributes:
        function: their mini-buckets.
        removed: how many of the clamped variables are gone from those. The others are masked.
        order: the mini-buckets' elimination order.
        start: the parameters at which the last important part ended.
        guide: from the beliefs of the first part.
    """

    function: WeightedMiniBuckets
    removed: int
    order: list[int]
    start: Floats
    guide: Guide


class _Waiting(NamedTuple):
    """A part in a queue: the largest upper bound sorts first, and among equals the earliest."""

    minus_upper: float
    arrival: int
    part: Part


class ClampSearch:
    """A tree of parts, grown from the best mini-buckets and filled in from the best mean field."""

    def __init__(self, upper: UpperSearch) -> None:
        leader = upper.best
        assert leader is not None and upper.order is not None
        self.factors = upper.factors
        self._size_limit = upper.size_limit
        self._root = Part(self.factors)
        self._root.offer(leader.bound)
        self._levels = [_Level(leader.function, 0, upper.order, leader.parameters, upper.guide)]
        self._variables: list[int] = []  # The one that is clamped at each depth.
        self._warm_starts = {self._root: leader.parameters}
        self._stored_entries = len(leader.parameters)
        self._bounded_children: dict[Part, list[Part]] = {}  # The most probable first.
        self._arrivals = count()
        self._growing = True

    def upper_track(self, gap: float) -> Track:
        """Split leaves until all are solved. The whole's `gap` sets how finely each is bounded."""
        least_gain = min(gap * settings.PART_GAIN_OVER_GAP, settings.PART_AMPLE_GAIN)
        leaves = [self._waiting(self._root)]
        while leaves:
            part = heapq.heappop(leaves).part
            start = self._take_warm_start(part)
            children = self._split(part)
            for child in children:
                yield from self._tighten(child, start, least_gain)
                if not self._is_solved(child):
                    heapq.heappush(leaves, self._waiting(child))
            self._bounded_children[part] = children
            yield part.add_up()
        self._growing = False

    def lower_track(self, lower: LowerSearch) -> Track:
        """Let each child's Q climb from its parent's, the heaviest parents first."""
        while lower.best is None:
            yield None
        mean_field = lower.best.mean_field
        product_size = settings.COPIES_IN_A_PRODUCT * len(self.factors.logs)
        most_waiting = int(settings.MAX_STORED_ENTRIES / product_size) + 1
        queue = [(self._waiting(self._root), lower.best.product)]
        while queue and self._growing:
            heaviest = enumerate(queue[: settings.PARTS_LOOKED_AT])
            ready = (i for i, (waiting, _) in heaviest if waiting.part in self._bounded_children)
            position = next(ready, None)
            if position is None:
                yield None
                continue
            waiting, start = queue.pop(position)
            for child in self._bounded_children[waiting.part]:
                product = yield from self._ascend(child, mean_field, start)
                if product is not None:
                    queue.append((self._waiting(child), product))
            queue = sorted(queue)[:most_waiting]
            yield waiting.part.add_up()

    def _waiting(self, part: Part) -> _Waiting:
        return _Waiting(-part.upper, next(self._arrivals), part)

    def _is_solved(self, part: Part) -> bool:
        return part.upper <= part.lower + settings.SOLVED_PART_MARGINS * margin(self.factors)

    def _take_warm_start(self, part: Part) -> Floats | None:
        start = self._warm_starts.pop(part, None)
        if start is not None:
            self._stored_entries -= len(start)
        return start

    def _split(self, part: Part) -> list[Part]:
        """The part's children, the most probable first."""
        if part.depth == len(self._variables):
            self._variables.append(self._next_variable())
        variable = self._variables[part.depth]
        children = part.split(variable)
        marginal = self._levels[part.depth].guide.marginal(variable)
        return [children[state] for state in np.argsort(-marginal)]

    def _next_variable(self) -> int:
        """An uncertain variable with few states, that is in many split mini-buckets."""
        level = self._levels[-1]
        cardinalities = self.factors.counts
        split_scopes = level.function.scopes.take(level.function.shift_pairs.ravel())
        occurrences = np.bincount(split_scopes.members, minlength=len(cardinalities))
        scores = occurrences * (settings.CLAMP_ENTROPY_OFFSET + level.guide.entropies)
        scores = scores / np.log1p(cardinalities)
        scores[self._variables] = -np.inf
        scores[cardinalities == 1] = -np.inf
        return int(scores.argmax())

    def _tighten(self, part: Part, parent_start: Floats | None, least_gain: float) -> Track:
        """Bound a new part from above, starting where its parent ended if that is possible."""
        first_at_depth = part.depth == len(self._levels)
        level = self._levels[-1] if first_at_depth else self._levels[part.depth]
        same_as_parent = level.function is self._levels[part.depth - 1].function
        start = parent_start if same_as_parent and parent_start is not None else level.start
        descent = Descent(level.function.with_factors(part.factors(level.removed)), start)
        recent = deque([math.inf], maxlen=settings.PART_RECENT_EVALUATIONS)
        for bound in islice(descent, settings.PART_MAX_EVALUATIONS):
            yield None
            if self._is_negligible(bound.upper) or recent[0] - bound.upper < least_gain:
                break
            recent.append(bound.upper)
        if first_at_depth:
            descent = yield from self._add_level(part, descent)

        part.offer(descent.bound)
        part.close_if_one_assignment()
        if self._is_solved(part):
            return
        if not self._is_negligible(part.upper):
            self._levels[part.depth].start = descent.parameters
        if self._stored_entries < settings.MAX_STORED_ENTRIES:
            self._warm_starts[part] = descent.parameters
            self._stored_entries += len(descent.parameters)

    def _is_negligible(self, upper: float) -> bool:
        return upper < self._root.upper - settings.NEGLIGIBLE_PART

    def _add_level(self, part: Part, masked: Descent) -> Generator[None, None, Descent]:
        """Race new mini-buckets without the clamped variables against the last level's, `masked`.

        The winner's become this depth's. Returns its descent.
        """
        last = self._levels[-1]
        search = UpperSearch(part.factors(part.depth), self._size_limit, last.guide, last.order)
        for _ in search.track(settings.SHORT_RACE_CANDIDATES):
            yield None
        new = search.best
        assert new is not None and search.order is not None
        if search.exact or new.bound.upper <= masked.bound.upper:
            level = _Level(new.function, part.depth, search.order, new.parameters, search.guide)
            self._levels.append(level)
            return new
        self._levels.append(replace(last, start=masked.parameters, guide=search.guide))
        return masked

    def _ascend(
        self, part: Part, mean_field: BlockMeanField, start: Product
    ) -> Generator[None, None, Product | None]:
        """Bound a part from below, if that could matter. Returns its Q, if one was found."""
        if part.upper < self._root.lower - settings.NEGLIGIBLE_PART:
            return None
        if part.upper < part.lower + settings.PART_LEAST_GAP:
            return None
        logs = part.factors(removed=0).logs
        updates = mean_field.ascend(start, settings.PART_SWEEP_GAIN, logs, part.variables[-1])
        product = None
        for product in islice(updates, settings.PART_MAX_SWEEPS * len(start.blocks)):
            part.offer(product.bound)
            yield None
        return product
