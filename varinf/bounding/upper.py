"""The search for good mini-buckets: orders and partitions race, and the leader is tightened."""

import math
from collections import defaultdict
from collections.abc import Generator
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from varinf._base.memory import allowance
from varinf.bounding.descent import Descent
from varinf.bounding.side import Bound, Track, exactly
from varinf.bounding.survey import Survey
from varinf.bounding.weighted import WeightedMiniBuckets
from varinf.elimination.factors import Factors
from varinf.graphs.cutsets import cutset
from varinf.graphs.mini_buckets import Cap, Partition, StrongestTogether, mini_buckets
from varinf.graphs.orders import greedy, sweep
from varinf.graphs.scopes import Scopes
from varinf.models.results import Kind

METHOD = "weighted mini-bucket"
# A candidate goes on to the next number of evaluations if it is in the best third at this one.
_RUNGS = (8, 20, 50)
_BYTES_PER_ENTRY = 600
_MANY_FACTORS = 5000  # Beyond this, min-fill is slow enough for a quicker order to go first.
_FIRST_ENTRIES = 2e5  # The first candidate is no larger, so that a bound comes early.


class Room(NamedTuple):
    """The most variables in a table, and the most entries in all mini-buckets together."""

    variables: float
    entries: float

    @classmethod
    def within(cls, variables: int | None, entries: float) -> "Room":
        """With no more entries than memory allows."""
        return cls(variables or math.inf, min(entries, allowance() / _BYTES_PER_ENTRY))


class UpperSearch:
    """Orders are min-fill with noise, tilted to leave certain variables for last, where a split
    costs little. The survey that says which those are comes from the best bound so far."""

    def __init__(
        self, factors: Factors, room: Room, survey: Survey, order: list[int] | None = None
    ) -> None:
        self.factors, self.room, self.survey, self.order = factors, room, survey, order
        self.best: Descent | None = None
        self.raced = 0
        self.cap = Cap(room.variables, max(30 * room.entries / max(len(factors.free), 1), 1))
        self._rng, self._counts = np.random.default_rng(0), factors.counts.tolist()
        self._records: defaultdict[int, list[float]] = defaultdict(list)

    @property
    def exact(self) -> bool:
        """Whether an order was found that needs no split."""
        return self.best is not None and self.best.function.exact

    def track(self, tries: int | None = None) -> Track:
        """Race this many candidates, or without end."""
        if tries is None and len(self.factors.scopes) > _MANY_FACTORS:
            order, cap = sweep(self.factors.graph), Cap(min(self.room.variables, 4), 32)
            buckets = mini_buckets(self.factors.scopes, order, Partition(self._counts, cap))
            yield from self._race(Descent(WeightedMiniBuckets(self.factors, buckets)), order)
        for attempt in islice(count(), tries):
            order = self._order(attempt)
            yield None
            early = self.best is None and tries is None
            function = yield from self._build(order, attempt % 3 > 0, early)
            yield from self._race(Descent(function), order)
            if self.exact:
                assert self.best is not None
                rounding = self.factors.rounding
                yield from exactly(self.best.bound - rounding, rounding)
                return

    def polish(self) -> Track:
        """Tighten the leader until it settles."""
        for value in self.best or ():
            yield Bound(Kind.UPPER, value, METHOD)

    def _order(self, attempt: int) -> list[int]:
        graph, counts, rng = self.factors.graph, self._counts, self._rng
        if self.order is not None and attempt < 2:
            return [variable for variable in self.order if variable in graph]
        if attempt == 0:
            return greedy(graph, counts, "min-fill")[0].variables
        if attempt == 4:
            return sweep(graph)
        doubt = (self.survey.entropies + 0.1) ** rng.choice([0, 0.5, 1])
        doubt *= rng.lognormal(0, rng.choice([0.05, 0.15, 0.3]), len(doubt))
        if attempt % 5 == 3:
            wider = Cap(
                self.cap.variables + (more := rng.integers(2, 7)), self.cap.entries * 2**more
            )
            kept, aside = cutset(graph, counts, wider, doubt.tolist())
            return kept.variables + aside[::-1]
        method = "weighted-min-fill" if attempt % 4 == 2 else "min-fill"
        return greedy(graph, counts, method, dict(enumerate((1 / doubt).tolist())))[0].variables

    def _build(
        self, order: list[int], by_strength: bool, early: bool
    ) -> Generator[None, None, WeightedMiniBuckets]:
        """Mini-buckets along an order, with the cap lowered until they fit the room."""
        factors, cap = self.factors, self.cap
        allowed = min(self.room.entries, _FIRST_ENTRIES) if early else self.room.entries
        cap = cap._replace(entries=cap.entries * allowed / self.room.entries)
        while True:
            partition = (
                StrongestTogether(self._counts, cap, factors.scopes, self.survey.strengths.tolist())
                if by_strength
                else Partition(self._counts, cap)
            )
            buckets = mini_buckets(factors.scopes, order, partition)
            yield None
            sizes = Scopes.of(buckets.scopes).sizes(factors.counts)
            if sizes.sum() <= allowed + 4 * len(factors.logs) or cap.entries < 2:
                return WeightedMiniBuckets(factors, buckets)
            shrink = np.clip(allowed / sizes.sum(), 0.05, 0.7)
            cap = cap._replace(entries=min(cap.entries, sizes.max()) * shrink)
            self.cap = self.cap if early else cap

    def _race(self, descent: Descent, order: list[int]) -> Track:
        for rung in _RUNGS:
            for value in islice(descent, max(rung - descent.evaluations, 1)):
                if self.best is None or value < self.best.bound or descent.function.exact:
                    self.best, self.order = descent, order
                yield Bound(Kind.UPPER, value, "exact" if descent.function.exact else METHOD)
            if self.best is descent and descent.bound > -math.inf:
                self.survey = Survey.of(self.factors, descent.beliefs)
            (records := self._records[rung]).append(descent.bound)
            if sum(record < descent.bound for record in records) > len(records) / 3:
                break
        self.raced += 1
