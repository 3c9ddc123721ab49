"""What a contraction costs in memory and time, and how to trade the one for the other."""

import math
from collections import Counter
from typing import NamedTuple

from varinf.elimination.arithmetic import CHUNK
from varinf.elimination.contraction import ContractionTree

# Both passes together, on one ordinary core. It only decides what is out of reach.
_SECONDS_PER_MULTIPLY_ADD = 2e-10
# Python's share of a step takes as long as this many multiply-adds.
_WORK_PER_STEP = 5e4
# The two passes make three products a step, and recomputing makes a fourth.
_RECOMPUTING = 4 / 3
# A step holds rearranged copies, messages and, on the log path, temporaries of its largest table.
_SCRATCH_TABLES = 7
# Logs, beliefs and index maps are kept for every entry of the leaves.
_LEAF_COPIES = 8
# The Python objects of a step take as much memory as this many entries.
_ENTRIES_PER_STEP = 150
_BYTES_PER_ENTRY = 8.0
# Stages of about √(all entries × largest table) hold the least. These multiples of that are tried.
_STAGE_SCALES = (0.5, 1, 2)


class Budget(NamedTuple):
    """A way to run a contraction: the variables to condition on, and where to cut it in stages."""

    tree: ContractionTree
    conditioned: tuple[int, ...]
    cuts: tuple[int, ...]
    memory: float
    seconds: float


def plain(tree: ContractionTree) -> Budget:
    """Keep every table from the upward pass for the downward one."""
    return _staged(tree, conditioned=(), cases=1, stage_size=math.inf)


def fit(start: Budget, memory: float, seconds: float) -> Budget | None:
    """The first way found to stay within both limits: recompute, then also condition."""
    tree = start.tree
    conditioned = start.conditioned
    cases = 1
    while True:
        whole = _staged(tree, conditioned, cases, math.inf)
        if whole.seconds > seconds:
            return None
        if whole.memory <= memory:
            return whole

        sizes = {node: tree.size(tree.scopes[node]) for node in tree.steps()}
        stage_size = math.sqrt(sum(sizes.values()) * max(sizes.values(), default=1))
        options = [_staged(tree, conditioned, cases, scale * stage_size) for scale in _STAGE_SCALES]
        staged = min(options, key=lambda option: option.memory)
        if staged.memory <= memory and staged.seconds <= seconds:
            return staged

        variable = _costliest_variable(tree, sizes)
        if variable is None:
            return None
        conditioned = (*conditioned, variable)
        cases *= tree.counts[variable]
        tree = tree.fixed(variable)
        tree.refine()


def _costliest_variable(tree: ContractionTree, sizes: dict[int, int]) -> int | None:
    """The variable that is in the largest tables, weighing a table by the square of its size."""
    weights = Counter[int]()
    for node, size in sizes.items():
        for variable in tree.scopes[node]:
            if tree.counts[variable] > 1:
                weights[variable] += size * size
    return max(sorted(weights), key=weights.__getitem__, default=None)


def _staged(
    tree: ContractionTree, conditioned: tuple[int, ...], cases: int, stage_size: float
) -> Budget:
    """The cost when a stage ends as soon as it has made `stage_size` entries."""
    steps = tree.steps()
    sizes = {node: tree.size(tree.scopes[node]) for node in steps}
    cuts: list[int] = []
    stage_of: dict[int, int] = {}
    in_stage = 0
    fullest_stage = 0
    between_stages = 0
    for index, node in enumerate(steps):
        if in_stage > stage_size:
            cuts.append(index)
            in_stage = 0
        stage = len(cuts)
        stage_of[node] = stage
        in_stage += sizes[node]
        fullest_stage = max(fullest_stage, in_stage)
        for child in tree.children[node]:
            if stage_of.get(child, stage) < stage:
                between_stages += sizes[child]

    scratch = _SCRATCH_TABLES * (max(sizes.values(), default=0) + CHUNK)
    leaves = _LEAF_COPIES * sum(map(tree.size, tree.scopes[: len(steps) + 1]))
    entries = between_stages + fullest_stage + scratch + leaves + _ENTRIES_PER_STEP * len(steps)
    work = sum(map(tree.cost, steps)) * (_RECOMPUTING if cuts else 1) + _WORK_PER_STEP * len(steps)
    seconds = cases * work * _SECONDS_PER_MULTIPLY_ADD
    return Budget(tree, conditioned, tuple(cuts), _BYTES_PER_ENTRY * entries, seconds)
