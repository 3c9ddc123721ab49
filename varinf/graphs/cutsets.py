"""Variables to set aside so that the rest can be eliminated within a cap."""

from collections.abc import Sequence

from varinf.graphs.mini_buckets import Cap
from varinf.graphs.orders import Graph, Order, greedy


def cutset(
    graph: Graph, counts: Sequence[int], cap: Cap, costs: Sequence[float]
) -> tuple[Order, list[int]]:
    """An order within the cap for most variables, and the others.

    Whenever min-fill's next clique is too large, the member with the most neighbours for its cost
    is set aside.
    """
    aside: list[int] = []

    def evict(vertex: int, graph: Graph) -> int | None:
        clique = graph[vertex] | {vertex}
        if len(clique) == 1 or cap.admits(clique, counts):
            return None
        aside.append(max(clique, key=lambda other: len(graph[other]) / costs[other]))
        return aside[-1]

    return greedy(graph, counts, "min-fill", evict=evict)[0], aside


def tractable_blocks(
    graph: Graph, counts: Sequence[int], cap: Cap, costs: Sequence[float]
) -> list[Order]:
    """A partition of the variables into blocks, each with an order within the cap."""
    blocks: list[Order] = []
    while graph or not blocks:
        order, aside = cutset(graph, counts, cap, costs)
        blocks.append(order)
        left = set(aside)
        graph = {vertex: graph[vertex] & left for vertex in aside}
    return blocks
