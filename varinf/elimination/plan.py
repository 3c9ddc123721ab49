"""A contraction tree compiled to matrix products, and its two passes.

The upward pass multiplies the leaves into Z. The downward pass is its adjoint: it brings each
table the product of everything outside it, which is that table's incoming message.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from varinf._base import deadline
from varinf._base.arrays import Floats, Ints
from varinf._base.progress import Progress, no_progress
from varinf.elimination.arithmetic import CHUNK, Arithmetic, Table, batch_first
from varinf.elimination.contraction import WRITE_COST, ContractionTree

Axes: TypeAlias = tuple[int, ...]
"""The variables of a table, in the order of its axes."""

# Matrices whose product takes fewer multiply-adds than this are not worth a BLAS call each.
_TINY_MATRIX = 64
# A batch must be longer than this for a loop along it to beat a loop over its matrices.
_SHORT_BATCH = 8
# A step makes one product on the way up and two on the way down.
_PRODUCTS_PER_STEP = 3


class Operand(NamedTuple):
    """How a node's table becomes a stack of matrices. `permutation` is None if it already is."""

    node: int
    shape: tuple[int, ...]
    permutation: tuple[int, ...] | None
    matrices: tuple[int, int, int]

    def arrange(self, table: Table) -> Table:
        """The table as matrices."""
        array = table.array
        if self.permutation is not None:
            array = array.reshape(self.shape).transpose(self.permutation)
        return Table(array.reshape(self.matrices), table.log_scale, table.low, table.high)

    def restore(self, array: Floats) -> Floats:
        """The inverse of `arrange` on an array, up to a reshape."""
        permutation = self.permutation
        if permutation is None:
            return array
        inverse = sorted(range(len(permutation)), key=permutation.__getitem__)
        return array.reshape([self.shape[axis] for axis in permutation]).transpose(inverse)

    def entry(self, batch: Ints, row: Ints, column: Ints, batch_last: bool) -> Ints:
        """Where these entries of the matrices lie in the node's own table."""
        position = (row, column, batch) if batch_last else (batch, row, column)
        index = np.ravel_multi_index(position, self.matrices)
        if self.permutation is None:
            return index
        states = np.unravel_index(index, [self.shape[axis] for axis in self.permutation])
        inverse = np.argsort(self.permutation)
        return np.ravel_multi_index([states[axis] for axis in inverse], self.shape)


class Step(NamedTuple):
    """node[b, n, m] = Σ_k small[b, n, k] large[b, k, m], with b last if `batch_last` is set."""

    node: int
    small: Operand
    large: Operand
    matrices: tuple[int, int, int]
    batch_last: bool
    cost: int


class Plan:
    """The steps that contract a tree's leaves, whose tables have their axes as in `leaves`.

    `cuts` splits the steps into stages. Only the last stage keeps its tables for the downward pass;
    the others keep their inputs and are run again when their turn comes.
    """

    def __init__(
        self, tree: ContractionTree, leaves: Sequence[Axes], cuts: Sequence[int] = ()
    ) -> None:
        self.root = tree.root
        self.sizes = np.array([tree.size(leaf) for leaf in leaves], np.int64)
        axes = dict(enumerate(leaves))
        sizes = dict(enumerate(self.sizes.tolist()))
        steps = [_step(tree, node, axes, sizes) for node in tree.steps()]
        self.stages = [steps[start:stop] for start, stop in pairwise([0, *cuts, len(steps)])]
        self._root_size = sizes[tree.root]
        self._work = _PRODUCTS_PER_STEP * sum(step.cost for step in steps)

    def upward(self, arithmetic: Arithmetic, logs: Floats, progress: Progress) -> dict[int, Table]:
        """The root's table, and those that the way back down will need."""
        tables = dict(enumerate(arithmetic.leaves(logs, self.sizes)))
        for stage in self.stages[:-1]:
            operands = [operand.node for step in stage for operand in (step.small, step.large)]
            made = {node: tables[node] for node in operands if node in tables}
            self._run(arithmetic, stage, made, progress)
            for node in operands:
                del made[node]
            tables |= made
        self._run(arithmetic, self.stages[-1], tables, progress)
        return tables

    def _run(
        self,
        arithmetic: Arithmetic,
        stage: list[Step],
        tables: dict[int, Table],
        progress: Progress,
    ) -> None:
        """Add each step's table to `tables`, and leave its operands there as it arranged them."""
        for step in stage:
            deadline.check()
            small = tables[step.small.node] = step.small.arrange(tables[step.small.node])
            large = tables[step.large.node] = step.large.arrange(tables[step.large.node])
            tables[step.node] = arithmetic.product(small, large, step.batch_last)
            progress(step.cost / self._work)

    def _backward(
        self, arithmetic: Arithmetic, tables: dict[int, Table]
    ) -> Iterator[tuple[Step, Table, Table]]:
        """The steps from the root down, with their operands, which leave `tables` as they go."""
        for stage in reversed(self.stages):
            if stage is not self.stages[-1]:
                self._run(arithmetic, stage, tables, no_progress)
            for step in reversed(stage):
                deadline.check()
                tables.pop(step.node, None)
                yield step, tables.pop(step.small.node), tables.pop(step.large.node)

    def downward(
        self, arithmetic: Arithmetic, tables: dict[int, Table], progress: Progress
    ) -> list[Table]:
        """The message into each leaf. Uses up `tables`."""
        messages = {self.root: arithmetic.ones(self._root_size)}
        for step, small, large in self._backward(arithmetic, tables):
            above = messages.pop(step.node)
            above.array = above.array.reshape(step.matrices)
            swap = (1, 0, 2) if step.batch_last else (0, 2, 1)

            large.array = large.array.transpose(swap)
            message = arithmetic.product(above, large, step.batch_last)
            message.array = step.small.restore(message.array)
            messages[step.small.node] = message
            del large  # Frees the large table before its message is made.

            small.array = small.array.transpose(swap)
            message = arithmetic.product(small, above, step.batch_last)
            message.array = step.large.restore(message.array)
            messages[step.large.node] = message
            progress(2 * step.cost / self._work)
        return [messages[leaf] for leaf in range(len(self.sizes))]

    def choose(
        self,
        arithmetic: Arithmetic,
        tables: dict[int, Table],
        count: int,
        rng: np.random.Generator | None,
    ) -> Ints:
        """Pick an entry of each leaf, `[leaf, count]`, from the root down. Uses up `tables`.

        Each step's summed variables are sampled, or maximised if there is no `rng`.
        """
        chosen = {self.root: np.zeros(count, np.int64)}
        for step, small, large in self._backward(arithmetic, tables):
            position = np.unravel_index(chosen.pop(step.node), step.matrices)
            b, n, m = (position[2], *position[:2]) if step.batch_last else position
            rows = batch_first(small.array, step.batch_last)
            columns = batch_first(large.array, step.batch_last)
            k = np.zeros(count, np.int64)
            at_a_time = max(CHUNK // columns.shape[1], 1)
            for start in range(0, count, at_a_time):
                part = slice(start, start + at_a_time)
                logs = arithmetic.logs(rows[b[part], n[part]])
                logs = logs + arithmetic.logs(columns[b[part], :, m[part]])
                if rng is not None:  # The maximum under Gumbel noise is a sample.
                    logs += rng.gumbel(size=logs.shape)
                k[part] = logs.argmax(1)
            chosen[step.small.node] = step.small.entry(b, n, k, step.batch_last)
            chosen[step.large.node] = step.large.entry(b, k, m, step.batch_last)
        return np.array([chosen[leaf] for leaf in range(len(self.sizes))])


def _step(tree: ContractionTree, node: int, axes: dict[int, Axes], sizes: dict[int, int]) -> Step:
    """The product at a node. Its children leave `axes`, and it joins `axes` and `sizes`."""
    deadline.check()
    small, large = tree.children[node]
    if sizes[small] > sizes[large]:
        small, large = large, small
    small_axes = axes.pop(small)
    large_axes = axes.pop(large)

    # Shared variables keep their order in the large table, so that it is moved the least.
    batch: Axes = ()
    summed: Axes = ()
    columns: Axes = ()
    for variable in large_axes:
        if variable not in small_axes:
            columns += (variable,)
        elif variable in tree.scopes[node]:
            batch += (variable,)
        else:
            summed += (variable,)
    rows = tuple([variable for variable in small_axes if variable not in large_axes])

    b, k, m = tree.size(batch), tree.size(summed), tree.size(columns)
    n = sizes[small] // (b * k)
    batch_last = b > max(_SHORT_BATCH, m) and (k == 1 or n * k * m < _TINY_MATRIX)
    if batch_last:
        first = _operand(tree, small, small_axes, rows + summed + batch, (n, k, b))
        second = _operand(tree, large, large_axes, summed + columns + batch, (k, m, b))
        axes[node] = rows + columns + batch
        matrices = (n, m, b)
    else:
        first = _operand(tree, small, small_axes, batch + rows + summed, (b, n, k))
        second = _operand(tree, large, large_axes, batch + summed + columns, (b, k, m))
        axes[node] = batch + rows + columns
        matrices = (b, n, m)
    sizes[node] = b * n * m
    return Step(node, first, second, matrices, batch_last, sizes[node] * (k + WRITE_COST))


def _operand(
    tree: ContractionTree, node: int, axes: Axes, wanted: Axes, matrices: tuple[int, int, int]
) -> Operand:
    if axes == wanted:
        return Operand(node, (), None, matrices)
    shape = tuple([tree.counts[variable] for variable in axes])
    return Operand(node, shape, tuple(map(axes.index, wanted)), matrices)
