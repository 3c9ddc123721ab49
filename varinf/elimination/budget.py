"""What a contraction costs in memory and time, and how to trade the one for the other."""

import math
from collections import Counter
from typing import NamedTuple

from varinf.elimination.arithmetic import CHUNK
from varinf.elimination.contraction import ContractionTree

# Both passes together, on one ordinary core. It only decides what is out of reach.
_SECONDS_PER_MULTIPLY_ADD = 2e-10
# A step holds rearranged copies, messages and, on the log path, temporaries of its largest table.
_SCRATCH_TABLES = 7
# Logs, beliefs and index maps are kept for every entry of the leaves.
_LEAF_COPIES = 8
_STEP_OVERHEAD = 150


class Budget(NamedTuple):
    """A way to run a contraction: the variables to condition on, and where to cut it in stages."""

    tree: ContractionTree
    conditioned: tuple[int, ...]
    cuts: tuple[int, ...]
    memory: float
    seconds: float


def plain(tree: ContractionTree) -> Budget:
    """Keep every table from the upward pass for the downward one."""
    return _staged(tree, (), 1, math.inf)


def fit(start: Budget, memory: float, seconds: float) -> Budget | None:
    """The first way found to stay within both limits: recompute, then also condition."""
    tree, conditioned, cases = start.tree, start.conditioned, 1
    while (budget := _staged(tree, conditioned, cases, math.inf)).seconds <= seconds:
        if budget.memory <= memory:
            return budget
        sizes = {node: tree.size(tree.legs[node]) for node in tree.steps()}
        largest = max(sizes.values(), default=1)
        stage = math.sqrt(sum(sizes.values()) * largest)
        staged = [_staged(tree, conditioned, cases, stage * scale) for scale in (0.5, 1, 2)]
        budget = min(staged, key=lambda budget: budget.memory)
        if budget.memory <= memory and budget.seconds <= seconds:
            return budget
        weights = Counter[int]()
        for node, size in sizes.items():
            for variable in tree.legs[node]:
                if tree.counts[variable] > 1:
                    weights[variable] += size * size
        if not weights:
            break
        variable = max(sorted(weights), key=weights.__getitem__)
        conditioned, cases = (*conditioned, variable), cases * tree.counts[variable]
        tree = tree.fixed(variable)
        tree.refine()
    return None


def _staged(
    tree: ContractionTree, conditioned: tuple[int, ...], cases: int, stage: float
) -> Budget:
    """The cost when a stage ends as soon as it has made `stage` entries."""
    steps = tree.steps()
    size = {node: tree.size(tree.legs[node]) for node in steps}
    cuts, begun, made, fullest, carried = [], dict[int, int](), 0, 0, 0
    for index, node in enumerate(steps):
        if made > stage:
            cuts.append(index)
            made = 0
        begun[node], made = len(cuts), made + size[node]
        fullest = max(fullest, made)
        if cuts:
            carried += sum(
                size[c] for c in tree.children[node] if begun.get(c, math.inf) < len(cuts)
            )
    entries = carried + fullest + _SCRATCH_TABLES * (max(size.values(), default=0) + CHUNK)
    entries += _LEAF_COPIES * sum(map(tree.size, tree.legs[: len(steps) + 1]))
    work = sum(map(tree.cost, steps)) * (4 / 3 if cuts else 1) + 5e4 * len(steps)
    memory = 8.0 * (entries + _STEP_OVERHEAD * len(steps))
    return Budget(tree, conditioned, tuple(cuts), memory, cases * work * _SECONDS_PER_MULTIPLY_ADD)
