"""Which two tables to multiply next: a contraction tree, from an elimination order.

Each pairwise product sums at once over the variables that no other table needs, so it is one
batched matrix product, and a whole clique is seldom built.
"""

import copy
import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations

import cotengrust

from varinf._base import deadline

Legs = frozenset[int]

# Writing an entry, and moving it about later, costs about as much as this many multiply-adds.
WRITE_COST = 48
# Subtrees with up to this many inputs are re-planned optimally, where a step costs enough to pay.
_SUBTREE_INPUTS = 6
_WORTH_REPLANNING = 1.5e6
_MAX_REPLANS = 5000
_ALL_PAIRS_UP_TO = 24


class ContractionTree:
    """A binary tree over tables. Nodes below `len(leaves)` are the inputs.

    Every variable must be in two leaves or more, or be `open`: left unsummed in the result.
    """

    def __init__(
        self,
        leaves: Sequence[Sequence[int]],
        counts: Sequence[int],
        order: Iterable[int],
        open_variables: Iterable[int] = (),
    ) -> None:
        self.counts = counts
        self.legs: list[Legs] = [frozenset(leaf) for leaf in leaves]
        self.children: dict[int, tuple[int, int]] = {}
        self._holders: defaultdict[int, set[int]] = defaultdict(set)
        for node, legs in enumerate(self.legs):
            for variable in legs:
                self._holders[variable].add(node)
        for variable in open_variables:
            self._holders[variable].add(-1)
        for variable in order:
            self._merge(sorted(self._holders[variable] - {-1}))
        used = {child for pair in self.children.values() for child in pair}
        self.root = self._merge([node for node in range(len(self.legs)) if node not in used])
        del self._holders

    def size(self, legs: Iterable[int]) -> int:
        """The entries of a table over these variables."""
        return math.prod(map(self.counts.__getitem__, legs))

    def cost(self, node: int) -> int:
        """The work of the product at this node, in multiply-adds."""
        deadline.check()
        left, right = self.children[node]
        return self._cost(self.legs[left] | self.legs[right], self.legs[node])

    def _cost(self, involved: Legs, result: Legs) -> int:
        return self.size(involved) + WRITE_COST * self.size(result)

    def fixed(self, variable: int) -> "ContractionTree":
        """A copy in which a variable has one state."""
        tree = copy.copy(self)
        tree.counts = [1 if v == variable else count for v, count in enumerate(self.counts)]
        tree.legs, tree.children = list(self.legs), dict(self.children)
        return tree

    def steps(self) -> list[int]:
        """The inner nodes, children first."""
        nodes, stack = [], [self.root]
        while stack:
            if (node := stack.pop()) in self.children:
                nodes.append(node)
                stack += self.children[node]
        return nodes[::-1]

    def _result(self, left: int, right: int) -> Legs:
        first, second = self.legs[left], self.legs[right]
        return (first | second).difference(
            [v for v in first & second if len(self._holders[v]) == 2]
        )

    def _join(self, left: int, right: int) -> int:
        deadline.check()
        node, legs = len(self.legs), self._result(left, right)
        for child in (left, right):
            for variable in self.legs[child]:
                self._holders[variable].remove(child)
        for variable in legs:
            self._holders[variable].add(node)
        self.legs.append(legs)
        self.children[node] = (left, right)
        return node

    def _merge(self, nodes: list[int]) -> int:
        """Multiply tables into one, always the pair with the smallest product."""
        if len(nodes) > _ALL_PAIRS_UP_TO:
            heap = sorted((self.size(self.legs[node]), node) for node in nodes)
            while len(heap) > _ALL_PAIRS_UP_TO:
                node = self._join(heapq.heappop(heap)[1], heapq.heappop(heap)[1])
                heapq.heappush(heap, (self.size(self.legs[node]), node))
            nodes = [node for _, node in heap]
        if len(nodes) > 2:
            live = dict.fromkeys(nodes)
            pairs = sorted((self.size(self._result(*p)), *p) for p in combinations(nodes, 2))
            while len(live) > 2:
                _, left, right = heapq.heappop(pairs)
                if left in live and right in live:
                    del live[left], live[right]
                    node = self._join(left, right)
                    for other in live:
                        heapq.heappush(pairs, (self.size(self._result(other, node)), other, node))
                    live[node] = None
            nodes = list(live)
        return self._join(*nodes) if len(nodes) == 2 else nodes[0] if nodes else -1

    def refine(self) -> None:
        """Re-plan the costly parts of the tree, a few inputs at a time, while that helps."""
        seen: set[frozenset[int]] = set()
        while len(seen) < _MAX_REPLANS:
            costs = {node: self.cost(node) for node in self.steps()}
            total = sum(costs.values())
            floor = max(_WORTH_REPLANNING, total / 5000)
            saved = 0
            for node in sorted(costs, key=costs.__getitem__, reverse=True):
                if costs[node] < floor or len(seen) >= _MAX_REPLANS:
                    break
                if node in self.children:
                    saved += self._replan(node, seen)
            if saved <= total / 50:
                break

    def _replan(self, top: int, seen: set[frozenset[int]]) -> int:
        deadline.check()
        inner, inputs = [top], list(self.children[top])
        while len(inputs) < _SUBTREE_INPUTS:
            if not (candidates := [node for node in inputs if node in self.children]):
                break
            inner.append(node := max(candidates, key=self.cost))
            inputs.remove(node)
            inputs += self.children[node]
        if len(inputs) < 3 or frozenset(inputs) in seen:
            return 0
        seen.add(frozenset(inputs))
        before = sum(map(self.cost, inner))
        legs = [self.legs[node] for node in inputs]
        after, products = 0, []
        waiting = set(range(len(legs)))
        for i, j in self._best_path(legs, self.legs[top]):
            waiting -= {i, j}
            both = legs[i] | legs[j]
            result = both & self.legs[top].union(*(legs[other] for other in waiting))
            after += self._cost(both, result)
            waiting.add(len(legs))
            legs.append(result)
            products.append((i, j, result))
        if after >= before:
            return 0
        for node in inner:
            del self.children[node]
        for i, j, result in products:
            inputs.append(top if len(inputs) == len(legs) - 1 else len(self.legs))
            if inputs[-1] != top:
                self.legs.append(result)
            self.children[inputs[-1]] = (inputs[i], inputs[j])
        return before - after

    def _best_path(self, inputs: list[Legs], output: Legs) -> list[list[int]]:
        # Variables that go everywhere together are one index to the optimiser.
        groups: defaultdict[tuple[bool, ...], float] = defaultdict(lambda: 1.0)
        for variable in sorted(output.union(*inputs)):
            groups[tuple([variable in legs for legs in (*inputs, output)])] *= self.counts[variable]
        letters = {chr(65 + index): group for index, group in enumerate(groups)}
        *terms, result = (
            [letter for letter, group in letters.items() if group[position]]
            for position in range(len(inputs) + 1)
        )
        sizes = {letter: groups[group] for letter, group in letters.items()}
        path: list[list[int]] = cotengrust.optimize_optimal(
            terms,
            result,
            sizes,
            minimize=f"combo-{WRITE_COST}",
            search_outer=True,
            simplify=False,
            use_ssa=True,
        )
        return path
