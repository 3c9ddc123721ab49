"""Elimination orders, on graphs whose vertices are variable indices."""

import heapq
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from varinf._base import deadline
from varinf._base.errors import InputError

Graph: TypeAlias = dict[int, set[int]]

HEURISTICS = ("min-fill", "weighted-min-fill", "min-degree")
MAX_WIDTH = 128
"""An order is measured no further once a clique has this many other variables."""

# The search is budgeted in steps of the greedy loop, never in seconds, so that it repeats.
# It may take one step for this many table entries of the best order so far.
_ENTRIES_PER_STEP = 1500
_MAX_STEPS = 20_000_000


class Order(NamedTuple):
    """An elimination order, its width, and its cliques' total entries (inf past `MAX_WIDTH`)."""

    variables: list[int]
    width: int
    entries: float


def moralize(scopes: Iterable[Sequence[int]], vertices: Iterable[int]) -> Graph:
    """The graph that joins every two variables that share a scope."""
    graph: Graph = {vertex: set() for vertex in vertices}
    for scope in scopes:
        deadline.check()
        for vertex in scope:
            graph[vertex].update(scope)
    for vertex, neighbours in graph.items():
        neighbours.discard(vertex)
    return graph


def eliminate(graph: Graph, order: Sequence[int]) -> Iterator[tuple[int, set[int], int | None]]:
    """Yield each vertex, its neighbours when it is eliminated, and the first of those to follow."""
    rank = {vertex: position for position, vertex in enumerate(order)}
    inherited: Graph = {}
    for position, vertex in enumerate(order):
        deadline.check()
        later = inherited.pop(vertex, None) or set()
        later.discard(vertex)
        later.update([other for other in graph[vertex] if rank[other] > position])
        parent = min(later, key=rank.__getitem__) if later else None
        if parent is not None:
            inherited.setdefault(parent, set()).update(later)
        yield vertex, later, parent


def measure(graph: Graph, counts: Sequence[int], order: list[int]) -> Order:
    """The width and cost of a given order; `counts` are the cardinalities."""
    width, entries = 0, 0.0
    for vertex, later, _ in eliminate(graph, order):
        if (width := max(width, len(later))) >= MAX_WIDTH:
            return Order(order, MAX_WIDTH, math.inf)
        entries += _entries(counts, vertex, later)
    return Order(order, width, entries)


def find_order(graph: Graph, counts: Sequence[int], method: str = "search") -> Order:
    """An order by one of `HEURISTICS`, or by a repeatable search that tries them all."""
    if method == "search":
        return _search(graph, counts)
    if method not in HEURISTICS:
        raise InputError(f"unknown order {method!r}; choose search, {', '.join(HEURISTICS)}")
    return greedy(graph, counts, method)[0]


def sweep(graph: Graph) -> list[int]:
    """Breadth first from a remote vertex: on lattices, far better than any greedy order."""

    def visit(start: int) -> list[int]:
        queue, seen = [start], {start}
        for vertex in queue:
            deadline.check()
            fresh = sorted(graph[vertex] - seen, key=lambda other: (len(graph[other]), other))
            seen.update(fresh)
            queue += fresh
        return queue

    order: dict[int, None] = {}
    for vertex in graph:
        if vertex not in order:
            order.update(dict.fromkeys(reversed(visit(visit(vertex)[-1]))))
    return list(order)


def _entries(counts: Sequence[int], vertex: int, neighbours: Iterable[int]) -> float:
    return math.prod(map(counts.__getitem__, neighbours), start=float(counts[vertex]))


def _search(graph: Graph, counts: Sequence[int]) -> Order:
    """Greedy orders and a sweep; then noisy greedy runs on the costly top of the best order."""
    best, steps = greedy(graph, counts, "min-fill")
    if best.entries > _ENTRIES_PER_STEP * len(graph) / 2:
        best = min(best, measure(graph, counts, sweep(graph)), key=lambda order: order.entries)
    rng, trial = random.Random(0), 0
    # An order that no machine could run is not worth polishing.
    while steps < (
        min(best.entries / _ENTRIES_PER_STEP, _MAX_STEPS) if best.entries < 2**42 else 0
    ):
        threshold = best.entries ** (rng.uniform(0.15, 0.75) if trial > 1 else 0.15)
        kept, core = _split(graph, counts, best.variables, threshold)
        steps += 4 * sum(map(len, graph.values()))
        for _ in range(4):
            method = HEURISTICS[(trial := trial + 1) % 2]
            noise = rng.choice([0.05, 0.3, 1.0]) if trial > 1 else 0.0
            jitter = {vertex: 1 + noise * rng.random() for vertex in core}
            found, spent = greedy(core, counts, method, jitter, best.entries - kept.entries)
            steps += spent
            if (entries := kept.entries + found.entries) < best.entries:
                best = Order(
                    kept.variables + found.variables, max(kept.width, found.width), entries
                )
    return best


def _split(
    graph: Graph, counts: Sequence[int], order: list[int], threshold: float
) -> tuple[Order, Graph]:
    """The branches of an elimination whose cliques are all small, and the graph that they leave."""
    kept, width, total = [], 0, 0.0
    costly: set[int | None] = set()
    borders = []
    for vertex, later, parent in eliminate(graph, order):
        if vertex in costly or (entries := _entries(counts, vertex, later)) > threshold:
            costly.update((vertex, parent))
        else:
            kept.append(vertex)
            width, total = max(width, len(later)), total + entries
            borders.append((parent, later))
    core = {vertex: graph[vertex] & costly for vertex in graph if vertex in costly}
    for parent, later in borders:
        if parent in core:
            for vertex in later:
                core[vertex] |= later - {vertex}
    return Order(kept, width, total), core


def greedy(
    graph: Graph,
    counts: Sequence[int],
    method: str,
    jitter: dict[int, float] | None = None,
    ceiling: float = math.inf,
    evict: Callable[[int, Graph], int | None] | None = None,
) -> tuple[Order, int]:
    """Eliminate the lowest-scoring vertex in turn. Returns the order and the steps taken.

    A missing edge between neighbours a and b adds weight[a] × weight[b] to a vertex's fill, which
    is kept up to date edge by edge. Past `ceiling` entries the order is abandoned. Before a vertex
    goes, `evict` may name one to delete from the graph instead, which the order then lacks.
    """
    graph = {vertex: set(neighbours) for vertex, neighbours in graph.items()}
    weighted = method == "weighted-min-fill"
    weight = counts if weighted else [1] * len(counts)
    total = (lambda group: sum(map(weight.__getitem__, group))) if weighted else len
    around = {vertex: total(neighbours) for vertex, neighbours in graph.items()}
    fill = {}
    for v, near in graph.items():
        deadline.check()
        missing = [weight[a] * (around[v] - weight[a] - total(near & graph[a])) for a in near]
        fill[v] = sum(missing) // 2
    score = around if method == "min-degree" else fill
    noise = jitter or dict.fromkeys(graph, 1.0)
    queued = {v: (score[v] * noise[v], around[v], v) for v in graph}
    heap = sorted(queued.values())
    order, width, entries, steps = list[int](), 0, 0.0, 2 * sum(map(len, graph.values()))

    def requeue(vertices: Iterable[int]) -> None:
        for other in vertices:
            queued[other] = key = (score[other] * noise[other], around[other], other)
            heapq.heappush(heap, key)

    while graph:
        key = heapq.heappop(heap)
        if queued[vertex := key[2]] is not key or vertex not in graph:
            continue
        deadline.check()
        if evict and (victim := evict(vertex, graph)) is not None:
            for a in (near := graph.pop(victim)):
                graph[a].remove(victim)
                around[a] -= weight[victim]
                fill[a] -= weight[victim] * (around[a] - total(graph[a] & near))
            requeue(near | {vertex})
            continue
        near = graph[vertex]
        width, entries = max(width, len(near)), entries + _entries(counts, vertex, near)
        if width >= MAX_WIDTH or entries > ceiling:
            return Order(
                order + sorted(graph, key=queued.__getitem__), min(width, MAX_WIDTH), math.inf
            ), steps
        changed = set(near)
        for a in near if fill[vertex] else ():
            for b in near - graph[a]:
                if b > a:
                    common = graph[a] & graph[b]
                    edge, shared = weight[a] * weight[b], total(common)
                    for other in common:
                        fill[other] -= edge
                    fill[a] += weight[b] * (around[a] - shared)
                    fill[b] += weight[a] * (around[b] - shared)
                    around[a] += weight[b]
                    around[b] += weight[a]
                    graph[a].add(b)
                    graph[b].add(a)
                    changed |= common
                    steps += 6 + len(common) // 2
        for a in near:
            graph[a].remove(vertex)
            around[a] -= weight[vertex]
            fill[a] -= weight[vertex] * (around[a] - around[vertex] + weight[a])
        changed.discard(vertex)
        requeue(changed)
        steps += 8 + 4 * len(changed)
        order.append(vertex)
        del graph[vertex]
    return Order(order, width, entries), steps
