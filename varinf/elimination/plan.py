"""A contraction tree compiled to matrix products, and its two passes.

The upward pass multiplies the leaves into Z. The downward pass is its adjoint: it brings each
table the product of everything outside it, which is that table's incoming message.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from varinf._base import deadline
from varinf._base.arrays import Floats, Ints
from varinf._base.progress import Progress, no_progress
from varinf.elimination.arithmetic import CHUNK, Arithmetic, Table
from varinf.elimination.contraction import WRITE_COST, ContractionTree

# Matrices whose product takes fewer multiply-adds than this are not worth a BLAS call each.
_TINY_MATRIX = 64
_NO_VARIABLES: tuple[int, ...] = ()


class Operand(NamedTuple):
    """How a node's table becomes a stack of matrices."""

    node: int
    shape: tuple[int, ...]
    axes: tuple[int, ...] | None
    matrices: tuple[int, int, int]

    def arrange(self, array: Floats) -> Floats:
        if self.axes is not None:
            array = array.reshape(self.shape).transpose(self.axes)
        return array.reshape(self.matrices)

    def restore(self, array: Floats) -> Floats:
        """The inverse of `arrange`, up to a reshape."""
        if self.axes is None:
            return array
        inverse = sorted(range(len(self.axes)), key=self.axes.__getitem__)
        return array.reshape([self.shape[axis] for axis in self.axes]).transpose(inverse)

    def entry(self, b: Ints, row: Ints, column: Ints, last: bool) -> Ints:
        """Where these entries of the matrices lie in the node's own table."""
        index = np.ravel_multi_index((row, column, b) if last else (b, row, column), self.matrices)
        if self.axes is None:
            return index
        states = np.unravel_index(index, [self.shape[axis] for axis in self.axes])
        return np.ravel_multi_index([states[axis] for axis in np.argsort(self.axes)], self.shape)


class Step(NamedTuple):
    """node[b, n, m] = Σ_k small[b, n, k] large[b, k, m], with b last if `last` is set."""

    node: int
    small: Operand
    large: Operand
    matrices: tuple[int, int, int]
    last: bool
    cost: int


class Plan:
    """The steps that contract a tree's leaves, whose tables have their axes as in `leaves`.

    `cuts` splits the steps into stages. Only the last stage keeps its tables for the downward pass;
    the others keep their inputs and are run again when their turn comes.
    """

    def __init__(
        self, tree: ContractionTree, leaves: Sequence[tuple[int, ...]], cuts: Sequence[int] = ()
    ) -> None:
        self.counts, self.root = tree.counts, tree.root
        self.sizes = np.array([tree.size(leaf) for leaf in leaves], np.int64)
        steps = []
        layout = dict(enumerate(leaves))
        size = dict(enumerate(self.sizes.tolist()))
        for node in tree.steps():
            deadline.check()
            small, large = tree.children[node]
            if size[small] > size[large]:
                small, large = large, small
            ours, theirs, kept = layout.pop(small), layout.pop(large), tree.legs[node]
            batch = summed = columns = _NO_VARIABLES
            for variable in theirs:
                if variable not in ours:
                    columns += (variable,)
                elif variable in kept:
                    batch += (variable,)
                else:
                    summed += (variable,)
            rows = tuple([variable for variable in ours if variable not in theirs])
            b, k, m = tree.size(batch), tree.size(summed), tree.size(columns)
            n = size[small] // (b * k)
            last = b > 8 and b > m and (k == 1 or n * k * m < _TINY_MATRIX)
            if last:
                first = self._operand(small, ours, rows + summed + batch, (n, k, b))
                second = self._operand(large, theirs, summed + columns + batch, (k, m, b))
            else:
                first = self._operand(small, ours, batch + rows + summed, (b, n, k))
                second = self._operand(large, theirs, batch + summed + columns, (b, k, m))
            layout[node] = rows + columns + batch if last else batch + rows + columns
            size[node] = b * n * m
            matrices = (n, m, b) if last else (b, n, m)
            steps.append(Step(node, first, second, matrices, last, size[node] * (k + WRITE_COST)))
        self.stages = [steps[start:stop] for start, stop in pairwise([0, *cuts, len(steps)])]
        self.result_size = size[tree.root]
        self._work = sum(step.cost for step in steps)

    def _operand(
        self,
        node: int,
        legs: tuple[int, ...],
        wanted: tuple[int, ...],
        matrices: tuple[int, int, int],
    ) -> Operand:
        if legs == wanted:
            return Operand(node, (), None, matrices)
        shape = tuple([self.counts[variable] for variable in legs])
        return Operand(node, shape, tuple(map(legs.index, wanted)), matrices)

    def upward(self, arithmetic: Arithmetic, logs: Floats, progress: Progress) -> dict[int, Table]:
        """The root's table, and those that the way back down will need."""
        tables = dict(enumerate(arithmetic.leaves(logs, self.sizes)))
        for stage in self.stages[:-1]:
            inner = [operand.node for step in stage for operand in (step.small, step.large)]
            made = {node: tables[node] for node in inner if node in tables}
            self._run(arithmetic, stage, made, progress)
            for node in inner:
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
        for node, small, large, _, last, cost in stage:
            deadline.check()
            x, y = tables[small.node], tables[large.node]
            x = tables[small.node] = (small.arrange(x[0]), *x[1:])
            y = tables[large.node] = (large.arrange(y[0]), *y[1:])
            tables[node] = arithmetic.product(x, y, last)
            progress(cost / self._work / 3)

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
        messages = {self.root: arithmetic.ones(self.result_size)}
        for (node, small, large, matrices, last, cost), x, y in self._backward(arithmetic, tables):
            above = messages.pop(node)
            above = (above[0].reshape(matrices), *above[1:])
            swap = (1, 0, 2) if last else (0, 2, 1)
            y = arithmetic.product(above, (y[0].transpose(swap), *y[1:]), last)
            messages[small.node] = (small.restore(y[0]), *y[1:])
            x = arithmetic.product((x[0].transpose(swap), *x[1:]), above, last)
            messages[large.node] = (large.restore(x[0]), *x[1:])
            progress(2 * cost / self._work / 3)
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
        for (node, small, large, matrices, last, _), x, y in self._backward(arithmetic, tables):
            where = np.unravel_index(chosen.pop(node), matrices)
            b, n, m = (where[2], *where[:2]) if last else where
            rows, columns = (t[0].transpose(2, 0, 1) if last else t[0] for t in (x, y))
            k = np.zeros(count, np.int64)
            for start in range(0, count, size := max(CHUNK // columns.shape[1], 1)):
                part = slice(start, start + size)
                logs = arithmetic.logs(rows[b[part], n[part]])
                logs = logs + arithmetic.logs(columns[b[part], :, m[part]])
                k[part] = (logs + rng.gumbel(size=logs.shape) if rng else logs).argmax(1)
            chosen[small.node] = small.entry(b, n, k, last)
            chosen[large.node] = large.entry(b, k, m, last)
        return np.array([chosen[leaf] for leaf in range(len(self.sizes))])
