"""The search for good mini-buckets: orders and partitions race, and the leader is tightened."""

import math
from collections import defaultdict
from collections.abc import Generator
from itertools import chain, cycle, islice
from typing import NamedTuple

import numpy as np

from varinf._base.arrays import Floats
from varinf._base.memory import allowance
from varinf.bounding.search import settings
from varinf.bounding.search.budget import Track
from varinf.bounding.search.descent import Descent
from varinf.bounding.search.guide import Guide
from varinf.bounding.search.settings import Grouping, Ordering
from varinf.bounding.weighted import WeightedMiniBuckets
from varinf.elimination.factors import Factors
from varinf.graphs.cutsets import cutset
from varinf.graphs.mini_buckets import Cap, Partition, StrongestTogether, mini_buckets
from varinf.graphs.orders import greedy, sweep
from varinf.graphs.scopes import Scopes


class SizeLimit(NamedTuple):
    """The most variables in one table, and the most entries in all mini-buckets together."""

    variables: float
    entries: float

    @classmethod
    def within_memory(cls, variables: int | None, entries: float) -> "SizeLimit":
        """With no more entries than memory allows."""
        return cls(variables or math.inf, min(entries, allowance() / settings.BYTES_PER_ENTRY))


class UpperSearch:
    """A race of candidates, each an elimination order with a way to partition its buckets.

    Attributes:
        best: the descent of the leading candidate.
        order: its elimination order; before there is a leader, the order to try first, if any.
        guide: from its beliefs.
        cap: the limit on one table. It falls until the mini-buckets fit `size_limit`.
        raced: how many candidates have finished.
    """

    def __init__(
        self, factors: Factors, size_limit: SizeLimit, guide: Guide, order: list[int] | None = None
    ) -> None:
        self.factors = factors
        self.size_limit = size_limit
        self.guide = guide
        self.order = order
        self.best: Descent | None = None
        self.raced = 0
        largest = settings.LARGEST_OVER_MEAN_TABLE * size_limit.entries / max(len(factors.free), 1)
        self.cap = Cap(size_limit.variables, max(largest, 1))
        self._rng = np.random.default_rng(settings.SEED)
        self._cardinalities = factors.counts.tolist()
        self._bounds_at: defaultdict[int, list[float]] = defaultdict(list)  # By checkpoint.

    @property
    def exact(self) -> bool:
        """Whether an order was found that needs no split."""
        return self.best is not None and self.best.function.exact

    def track(self, candidates: int | None = None) -> Track:
        """Race this many candidates; or without end, and then with a cheap one first."""
        endless = candidates is None
        if endless and len(self.factors.scopes) > settings.MANY_FACTORS:
            yield from self._race_tiny_tables()
        orderings = chain(settings.FIRST_ORDERINGS, cycle(settings.LATER_ORDERINGS))
        for ordering, grouping in islice(zip(orderings, cycle(settings.GROUPINGS)), candidates):
            order = self._order(ordering)
            yield None
            function = yield from self._build(order, grouping, cheap=endless and self.best is None)
            yield from self._race(function, order)
            if self.exact:
                return

    def polish(self) -> Track:
        """Tighten the leader until it settles."""
        yield from self.best or ()

    def _race_tiny_tables(self) -> Track:
        order = sweep(self.factors.graph)
        variables = min(self.size_limit.variables, settings.TINY_TABLE_VARIABLES)
        partition = Partition(self._cardinalities, Cap(variables, settings.TINY_TABLE_ENTRIES))
        buckets = mini_buckets(self.factors.scopes, order, partition)
        yield from self._race(WeightedMiniBuckets(self.factors, buckets), order)

    def _order(self, ordering: Ordering) -> list[int]:
        graph = self.factors.graph
        if ordering is Ordering.LEADER:
            if self.order is None:
                return greedy(graph, self._cardinalities, "min-fill")[0].variables
            return [variable for variable in self.order if variable in graph]
        if ordering is Ordering.SWEEP:
            return sweep(graph)
        uncertainty = self._noisy_uncertainty()
        if ordering is Ordering.CUTSET:
            extra = self._rng.choice(settings.CUTSET_EXTRA_VARIABLES)
            wider = Cap(self.cap.variables + extra, self.cap.entries * 2**extra)
            kept, aside = cutset(graph, self._cardinalities, wider, uncertainty.tolist())
            return kept.variables + aside[::-1]
        heuristic = "min-fill" if ordering is Ordering.MIN_FILL else "weighted-min-fill"
        score_scales = dict(enumerate((1 / uncertainty).tolist()))
        return greedy(graph, self._cardinalities, heuristic, score_scales)[0].variables

    def _noisy_uncertainty(self) -> Floats:
        power = self._rng.choice(settings.ORDER_ENTROPY_POWERS)
        spread = self._rng.choice(settings.ORDER_NOISE_SPREADS)
        uncertainty: Floats = (self.guide.entropies + settings.ORDER_ENTROPY_OFFSET) ** power
        return uncertainty * self._rng.lognormal(0, spread, len(uncertainty))

    def _partition(self, grouping: Grouping, cap: Cap) -> Partition:
        if grouping is Grouping.BY_SCOPE:
            return Partition(self._cardinalities, cap)
        strengths = self.guide.strengths.tolist()
        return StrongestTogether(self._cardinalities, cap, self.factors.scopes, strengths)

    def _build(
        self, order: list[int], grouping: Grouping, cheap: bool
    ) -> Generator[None, None, WeightedMiniBuckets]:
        """Mini-buckets along an order, with the cap lowered until they fit the size limit."""
        factors = self.factors
        allowed = self.size_limit.entries
        if cheap:
            allowed = min(allowed, settings.FIRST_CANDIDATE_ENTRIES)
        table_entries = self.cap.entries * allowed / self.size_limit.entries
        while True:
            cap = Cap(self.cap.variables, max(table_entries, 1))
            buckets = mini_buckets(factors.scopes, order, self._partition(grouping, cap))
            yield None
            sizes = Scopes.of(buckets.scopes).sizes(factors.counts)
            fits = sizes.sum() <= allowed + settings.MODEL_COPIES * len(factors.logs)
            can_shrink = cap.entries >= 2  # No table over a variable is smaller.
            if fits or not can_shrink:
                return WeightedMiniBuckets(factors, buckets)
            shrinkage = np.clip(allowed / sizes.sum(), *settings.CAP_SHRINKAGE)
            table_entries = min(table_entries, sizes.max()) * shrinkage
            if not cheap:
                self.cap = Cap(self.cap.variables, table_entries)

    def _race(self, function: WeightedMiniBuckets, order: list[int]) -> Track:
        """Tighten a candidate for as long as it keeps up with the earlier ones."""
        descent = Descent(function)
        for checkpoint in settings.RACE_CHECKPOINTS:
            for bound in islice(descent, max(checkpoint - descent.evaluations, 1)):
                if self.best is None or bound.upper < self.best.bound.upper or function.exact:
                    self.best = descent
                    self.order = order
                yield bound
            reached = descent.bound.upper
            if self.best is descent and reached > -math.inf:
                self.guide = Guide.of(self.factors, descent.beliefs)
            rivals = self._bounds_at[checkpoint]
            rivals.append(reached)
            ahead = sum(rival < reached for rival in rivals)
            if ahead > settings.RACE_SURVIVORS * len(rivals):
                break
        self.raced += 1
