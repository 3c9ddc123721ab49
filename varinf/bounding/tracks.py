"""Ways to tighten one side of the interval, each a stream of valid bounds.

A track yields after every small piece of work, with None if it has nothing new, so that the caller
can stop at any time.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from varinf.bounding.descent import Descent
from varinf.bounding.mean_field import BlockMeanField
from varinf.bounding.weighted import WeightedMiniBuckets
from varinf.elimination.factors import Factors
from varinf.elimination.support import SupportSearch
from varinf.graphs.colouring import colour
from varinf.graphs.mini_buckets import Cap, Partition, mini_buckets
from varinf.graphs.orders import Order, find_order
from varinf.results import Kind

_RESTARTS = 4


class Bound(NamedTuple):
    """A bound on ln Z, with rounding already allowed for."""

    kind: Kind
    value: float
    method: str


Track: TypeAlias = Iterator[Bound | None]


def upper_track(factors: Factors, cap: Cap) -> Track:
    """Weighted mini-buckets along a min-fill order."""
    counts = factors.counts.tolist()
    order = find_order(factors.graph, counts, "min-fill")
    yield None
    buckets = mini_buckets(factors.scopes, order.variables, Partition(counts, cap))
    for value in Descent(WeightedMiniBuckets(factors, buckets)):
        yield Bound(Kind.UPPER, value, "weighted mini-bucket")


def lower_track(factors: Factors) -> Track:
    """Naive mean field from a few assignments of positive weight."""
    search, rng = SupportSearch(factors), np.random.default_rng(0)
    holders: dict[int, list[int]] = {variable: [] for variable in factors.free}
    for index, scope in enumerate(factors.scopes):
        for variable in scope:
            holders[variable].append(index)
    colours, free = colour(holders.values()), np.array(factors.free, int)
    classes = [free[colours == c] for c in range(colours.max(initial=0) + 1)]
    field = BlockMeanField(
        factors, [Order(c.tolist(), 0, factors.counts[c].sum()) for c in classes]
    )
    for _ in range(_RESTARTS):
        start = yield from search.find(rng.random(factors.counts.sum()))
        if start is None:
            yield Bound(Kind.EXACT, -math.inf, "search for a support")
            return
        for value in field.ascend(start):
            yield Bound(Kind.LOWER, value - factors.rounding, "mean field")
