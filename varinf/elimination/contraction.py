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
from typing import TypeAlias

import cotengrust

from varinf._base import deadline

Scope: TypeAlias = frozenset[int]

# Writing an entry, and moving it about later, costs about as much as this many multiply-adds.
WRITE_COST = 48
# The optimal plan of a subtree takes time exponential in its inputs; this many are quick.
_SUBTREE_INPUTS = 6
# A step is re-planned if it takes longer than re-planning does, in multiply-adds...
_WORTH_REPLANNING = 1.5e6
# ...and if it is at least one part in this many of the whole. No more subtrees than that are tried.
_MAX_REPLANS = 5000
# Re-planning stops after a round that saves no more than this share of the work.
_LEAST_SAVING = 1 / 50
# Comparing all pairs of tables is quadratic, so larger sets are first cut down to this size.
_ALL_PAIRS_UP_TO = 24
# Stands for the result among the holders of an open variable, so that it is never summed.
_RESULT = -1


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
        self.scopes: list[Scope] = [frozenset(leaf) for leaf in leaves]
        self.children: dict[int, tuple[int, int]] = {}
        self._holders: defaultdict[int, set[int]] = defaultdict(set)
        for node, scope in enumerate(self.scopes):
            for variable in scope:
                self._holders[variable].add(node)
        for variable in open_variables:
            self._holders[variable].add(_RESULT)
        for variable in order:
            self._merge(sorted(self._holders[variable] - {_RESULT}))
        used = {child for pair in self.children.values() for child in pair}
        self.root = self._merge([node for node in range(len(self.scopes)) if node not in used])
        del self._holders

    def size(self, scope: Iterable[int]) -> int:
        """The entries of a table over these variables."""
        return math.prod(map(self.counts.__getitem__, scope))

    def cost(self, node: int) -> int:
        """The work of the product at this node, in multiply-adds."""
        deadline.check()
        left, right = self.children[node]
        return self._cost(self.scopes[left] | self.scopes[right], self.scopes[node])

    def _cost(self, involved: Scope, result: Scope) -> int:
        return self.size(involved) + WRITE_COST * self.size(result)

    def fixed(self, variable: int) -> "ContractionTree":
        """A copy in which a variable has one state."""
        tree = copy.copy(self)
        tree.counts = [1 if v == variable else count for v, count in enumerate(self.counts)]
        tree.scopes = list(self.scopes)
        tree.children = dict(self.children)
        return tree

    def steps(self) -> list[int]:
        """The inner nodes, children first."""
        nodes = []
        stack = [self.root]
        while stack:
            node = stack.pop()
            if node in self.children:
                nodes.append(node)
                stack += self.children[node]
        return nodes[::-1]

    def _result(self, left: int, right: int) -> Scope:
        """The scope of two tables' product, less the variables that no other table holds."""
        first, second = self.scopes[left], self.scopes[right]
        return (first | second).difference(
            [v for v in first & second if len(self._holders[v]) == 2]
        )

    def _join(self, left: int, right: int) -> int:
        deadline.check()
        node = len(self.scopes)
        scope = self._result(left, right)
        for child in (left, right):
            for variable in self.scopes[child]:
                self._holders[variable].remove(child)
        for variable in scope:
            self._holders[variable].add(node)
        self.scopes.append(scope)
        self.children[node] = (left, right)
        return node

    def _merge(self, nodes: list[int]) -> int:
        """Multiply tables into one, always the pair with the smallest product."""
        if len(nodes) > _ALL_PAIRS_UP_TO:
            heap = sorted((self.size(self.scopes[node]), node) for node in nodes)
            while len(heap) > _ALL_PAIRS_UP_TO:
                node = self._join(heapq.heappop(heap)[1], heapq.heappop(heap)[1])
                heapq.heappush(heap, (self.size(self.scopes[node]), node))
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
        if len(nodes) == 2:
            return self._join(*nodes)
        return nodes[0] if nodes else _RESULT

    def refine(self) -> None:
        """Re-plan the costly parts of the tree, a few inputs at a time, while that helps."""
        seen: set[frozenset[int]] = set()
        while len(seen) < _MAX_REPLANS:
            costs = {node: self.cost(node) for node in self.steps()}
            total = sum(costs.values())
            floor = max(_WORTH_REPLANNING, total / _MAX_REPLANS)
            saved = 0
            for node in sorted(costs, key=costs.__getitem__, reverse=True):
                if costs[node] < floor or len(seen) >= _MAX_REPLANS:
                    break
                if node in self.children:
                    saved += self._replan(node, seen)
            if saved <= _LEAST_SAVING * total:
                break

    def _replan(self, top: int, seen: set[frozenset[int]]) -> int:
        """Replace the subtree under `top` by the best one on its inputs. Gives the work saved."""
        deadline.check()
        inner, inputs = self._subtree(top)
        if len(inputs) < 3 or frozenset(inputs) in seen:
            return 0
        seen.add(frozenset(inputs))

        scopes = [self.scopes[node] for node in inputs]
        path = self._best_path(scopes, self.scopes[top])
        saved = sum(map(self.cost, inner))
        waiting = set(range(len(scopes)))
        for i, j in path:
            waiting -= {i, j}
            involved = scopes[i] | scopes[j]
            result = involved & self.scopes[top].union(*(scopes[other] for other in waiting))
            saved -= self._cost(involved, result)
            waiting.add(len(scopes))
            scopes.append(result)
        if saved <= 0:
            return 0

        for node in inner:
            del self.children[node]
        first_new = len(self.scopes)
        self.scopes += scopes[len(inputs) : -1]
        products = [*range(first_new, len(self.scopes)), top]
        nodes = inputs + products
        for node, (i, j) in zip(products, path, strict=True):
            self.children[node] = (nodes[i], nodes[j])
        return saved

    def _subtree(self, top: int) -> tuple[list[int], list[int]]:
        """The costliest few products under `top`, and their inputs."""
        inner = [top]
        inputs = list(self.children[top])
        while len(inputs) < _SUBTREE_INPUTS:
            candidates = [node for node in inputs if node in self.children]
            if not candidates:
                break
            costliest = max(candidates, key=self.cost)
            inner.append(costliest)
            inputs.remove(costliest)
            inputs += self.children[costliest]
        return inner, inputs

    def _best_path(self, inputs: list[Scope], output: Scope) -> list[list[int]]:
        """The pairs to multiply in turn. Each product is numbered next after the inputs."""
        # Variables that are in just the same tables are one index to the optimiser.
        tables = [*inputs, output]
        groups: defaultdict[tuple[bool, ...], float] = defaultdict(lambda: 1.0)
        for variable in sorted(output.union(*inputs)):
            groups[tuple([variable in scope for scope in tables])] *= self.counts[variable]
        letters = {chr(ord("A") + index): group for index, group in enumerate(groups)}
        *terms, result = (
            [letter for letter, group in letters.items() if group[position]]
            for position in range(len(tables))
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
