"""Elimination in which a bucket that would be too large is split into mini-buckets."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from itertools import combinations, permutations
from typing import NamedTuple

from varinf._base import deadline
from varinf.graphs.clusters import Components

# A table is compared with this many groups at most, so that a hub's bucket takes linear time.
_MAX_COMPARED = 32


class Cap(NamedTuple):
    """The most variables, and the most entries, that a table may have."""

    variables: float
    entries: float = math.inf

    def admits(self, scope: Set[int], counts: Sequence[int]) -> bool:
        return len(scope) <= self.variables and math.prod(counts[v] for v in scope) <= self.entries


class MiniBuckets(NamedTuple):
    """Mini-buckets in the order of elimination. Each scope starts with the variable summed out.

    Attributes:
        scopes: the variables of each.
        parents: where each sends its message, or -1 if that is a constant.
        homes: where each factor goes, or -1 for a constant.
        sibling_edges: pairs of mini-buckets of one variable, forming a tree for each variable,
            with the variables that they share.
    """

    scopes: list[tuple[int, ...]]
    parents: list[int]
    homes: list[int]
    sibling_edges: list[tuple[int, int, tuple[int, ...]]]


class Partition:
    """How a bucket's tables are grouped: by scope alone, largest first, where they add least.

    Tables are numbered: the factors, then each mini-bucket's message.
    """

    def __init__(self, counts: Sequence[int], cap: Cap) -> None:
        self.counts = counts
        self.cap = cap

    def __call__(self, variable: int, tables: dict[int, frozenset[int]]) -> list[list[int]]:
        if self.cap.admits(frozenset().union(*tables.values()), self.counts):
            return [list(tables)]
        groups: list[list[int]] = []
        scopes: list[frozenset[int]] = []
        for table in sorted(tables, key=lambda table: -self.priority(tables[table])):
            scope = tables[table]
            recent = range(max(len(scopes) - _MAX_COMPARED, 0), len(scopes))
            fitting = [
                i
                for i in recent
                if scope <= scopes[i]
                or scopes[i] <= scope
                or self.cap.admits(scopes[i] | scope, self.counts)
            ]
            best = max(fitting, key=lambda i: self.fit(scope, scopes[i]), default=len(scopes))
            if best == len(scopes):
                groups.append([])
                scopes.append(scope)
            groups[best].append(table)
            scopes[best] |= scope
        return groups

    def priority(self, scope: frozenset[int]) -> float:
        """Tables are placed from the highest down."""
        return len(scope)

    def fit(self, scope: frozenset[int], group: frozenset[int]) -> float:
        """A table joins the highest of the groups that it fits in."""
        return -len(scope - group)


class StrongestTogether(Partition):
    """Keeps together the tables that couple the bucket's variable most strongly to others.

    `strengths` gives each factor's coupling as a correlation. Summing x out couples y to z by the
    product of their couplings to x, if they are in one group. A split loses the products across it.
    """

    def __init__(
        self,
        counts: Sequence[int],
        cap: Cap,
        factors: Iterable[Sequence[int]],
        strengths: Iterable[float],
    ) -> None:
        super().__init__(counts, cap)
        self._couplings: defaultdict[int, defaultdict[int, float]] = defaultdict(
            lambda: defaultdict(float)
        )
        for scope, strength in zip(factors, strengths, strict=True):
            deadline.check()
            for y, z in permutations(scope, 2):
                self._couplings[y][z] += strength

    def __call__(self, variable: int, tables: dict[int, frozenset[int]]) -> list[list[int]]:
        self._to_bucket = self._couplings.pop(variable, defaultdict(float))
        groups = super().__call__(variable, tables)
        for group in groups:
            rest = frozenset().union(*map(tables.__getitem__, group)) - {variable}
            for y, z in permutations(rest, 2):
                induced = self._to_bucket[y] * self._to_bucket[z]
                self._couplings[y][z] = min(self._couplings[y][z] + induced, 1)
        return groups

    def priority(self, scope: frozenset[int]) -> float:
        return sum(map(self._to_bucket.__getitem__, scope)) / len(scope)

    def fit(self, scope: frozenset[int], group: frozenset[int]) -> float:
        return math.inf if scope <= group else sum(map(self._to_bucket.__getitem__, group - scope))


def mini_buckets(
    factors: Iterable[Sequence[int]], order: Sequence[int], partition: Partition
) -> MiniBuckets:
    """Eliminate along an order. A factor that passes the cap by itself is left whole."""
    rank = {variable: position for position, variable in enumerate(order)}
    buckets: defaultdict[int, dict[int, frozenset[int]]] = defaultdict(dict)
    goes_to: list[int] = []

    def add(scope: Sequence[int]) -> None:
        deadline.check()
        if scope:
            buckets[min(scope, key=rank.__getitem__)][len(goes_to)] = frozenset(scope)
        goes_to.append(-1)

    for scope in factors:
        add(scope)
    factor_count = len(goes_to)
    scopes: list[tuple[int, ...]] = []
    sibling_edges = []
    for variable in order:
        tables = buckets.pop(variable, {})
        first = len(scopes)
        for group in partition(variable, tables):
            for table in group:
                goes_to[table] = len(scopes)
            joined = {variable}.union(*map(tables.__getitem__, group))
            scopes.append(tuple(sorted(joined, key=rank.__getitem__)))
            add(scopes[-1][1:])
        if len(scopes) > first + 1:
            sibling_edges += _spanning_tree(scopes, range(first, len(scopes)))
    return MiniBuckets(
        scopes,
        parents=goes_to[factor_count:],
        homes=goes_to[:factor_count],
        sibling_edges=sibling_edges,
    )


def _spanning_tree(
    scopes: list[tuple[int, ...]], own: range
) -> list[tuple[int, int, tuple[int, ...]]]:
    """The spanning tree over one variable's mini-buckets that shares the most variables."""
    pairs: Iterable[tuple[int, int]] = combinations(own, 2)
    if len(own) > _MAX_COMPARED:
        pairs = ((own[0], other) for other in own[1:])
    edges = [(i, j, tuple(v for v in scopes[i] if v in scopes[j])) for i, j in pairs]
    edges.sort(key=lambda edge: -len(edge[2]))
    linked = Components()
    return [(i, j, shared) for i, j, shared in edges if linked.join(i, j)]
