"""The regions of the cluster variation method."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from varinf._base.arrays import Floats
from varinf._base.errors import TooLargeError
from varinf.graphs.clusters import assign_factors
from varinf.graphs.orders import Graph
from varinf.graphs.regions import RegionGraph
from varinf.graphs.scopes import Scopes
from varinf.graphs.structure import Structure

Region = frozenset[int]

# Loops and intersections multiply on dense graphs; this many steps a region are taken, no more.
_STEPS_PER_REGION = 300
_LEAST_STEPS = 3_000_000


def _bounded(steps: Iterator[Region | None], regions: int) -> Iterator[Region]:
    """The regions that a search finds, if it ends in time. A step that finds none is None."""
    yield from filter(None, islice(steps, _LEAST_STEPS + _STEPS_PER_REGION * regions))
    for _ in steps:
        raise TooLargeError("the graph is too dense for these regions: give shorter loops or fewer")


def short_loops(graph: Graph, length: int) -> set[Region]:
    """The variables of every loop of three to `length` of them."""

    def walk(path: list[int]) -> Iterator[Region | None]:
        for step in graph[path[-1]]:
            yield frozenset(path) if step == path[0] and len(path) > 2 else None
            if step > path[0] and step not in path and len(path) < length:
                yield from walk([*path, step])

    return set(_bounded((loop for start in graph for loop in walk([start])), len(graph)))


class _Index:
    """Regions by the variables that they hold."""

    def __init__(self) -> None:
        self.regions: dict[Region, int] = {}
        self.holders: defaultdict[int, list[Region]] = defaultdict(list)

    def add(self, region: Region) -> None:
        self.regions[region] = len(self.regions)
        for variable in region:
            self.holders[variable].append(region)

    def above(self, region: Region) -> list[Region]:
        """The regions that contain this one."""
        fewest = min((self.holders[variable] for variable in region), key=len)
        return [other for other in fewest if region <= other]


def _largest_first(regions: Iterable[Region]) -> list[Region]:
    return sorted(regions, key=lambda region: (-len(region), sorted(region)))


def kikuchi_regions(
    structure: Structure, regions: Iterable[Iterable[int]]
) -> tuple[RegionGraph, Floats]:
    """The region graph of the cluster variation method, and its sepsets' counting numbers.

    The clusters are the maximal sets among `regions` and the factors' scopes. The sepsets are all
    their intersections, with the Möbius numbers c_s = 1 − Σ_{r ⊃ s} c_r.
    """
    free = frozenset(np.flatnonzero(structure.free).tolist())
    singles = ([variable] for variable in free)
    wanted = {free.intersection(r) for r in (*regions, *structure.free_scopes, *singles)}
    outer = _Index()
    for region in _largest_first(wanted - {frozenset()}):
        if not outer.above(region):
            outer.add(region)

    inner = _Index()
    counting_numbers: list[int] = []
    links: list[tuple[int, int]] = []
    for region in _largest_first(_intersections(outer)):
        parents = outer.above(region)
        larger = sum(counting_numbers[inner.regions[other]] for other in inner.above(region))
        counting_numbers.append(1 - len(parents) - larger)
        links += [(outer.regions[parent], len(inner.regions)) for parent in parents]
        inner.add(region)
    clusters = Scopes.of(map(sorted, outer.regions))
    sepsets = Scopes.of(map(sorted, inner.regions))
    pairs = np.array(sorted(links), np.int64).reshape(-1, 2)
    graph = RegionGraph(clusters, sepsets, pairs, assign_factors(structure, clusters))
    return graph, np.array(counting_numbers, float)


def _intersections(outer: _Index) -> list[Region]:
    """Every non-empty intersection of two or more of these regions."""
    queue = list(outer.regions)
    seen = set(queue)
    # The queue grows as it is read, so intersections are intersected again.
    overlaps = (region & other for region in queue for v in region for other in outer.holders[v])
    for overlap in _bounded(overlaps, len(queue)):
        if overlap not in seen:
            seen.add(overlap)
            queue.append(overlap)
    return queue[len(outer.regions) :]
