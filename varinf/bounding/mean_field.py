"""Mean field by block coordinate ascent: a lower bound at every step.

Q is a product over blocks of variables. The best Q_k given the others is a model over block k
alone, whose log tables are the expectations of ours; the exact engine calibrates it. Then

    ln Z ≥ E_Q[ln P̃] + H(Q) = ln Z_k + Σ_{j≠k} H(Q_j).

With no two neighbours in a block, this is naive mean field.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from varinf.arrays import Floats, Ints, finite_or_zero, offsets
from varinf.elimination.engine import Engine, Limits
from varinf.elimination.factors import Factors
from varinf.elimination.network import Network
from varinf.graphs.orders import Order
from varinf.graphs.scopes import project

_SETTLED = 1e-7


class _Block:
    """One block's share of every table, and its current marginal on that share."""

    def __init__(self, factors: Factors, order: Order) -> None:
        inside = np.zeros(len(factors.counts), bool)
        inside[order.variables] = True
        parts = factors.scopes.within(inside)
        structure = replace(factors.model.structure, scopes=parts, observed=np.where(inside, -1, 0))
        self.network = Network(structure, structure.allowed)
        self.engine = Engine(self.network.leaves, self.network.counts, order)
        starts = offsets(parts.sizes(factors.counts))
        self.size, self.part = (
            starts[-1],
            project(factors.scopes, parts, factors.counts, starts[:-1]),
        )
        self.marginal, self.entropy = np.zeros(self.size), 0.0


class BlockMeanField:
    """Mean field over blocks, each given by an elimination order of its variables."""

    def __init__(self, factors: Factors, blocks: Sequence[Order]) -> None:
        self.factors = factors
        self.blocks = [_Block(factors, order) for order in blocks]

    def ascend(self, start: Ints) -> Iterator[float]:
        """The bound after each block's update, from all mass on an assignment, until it settles.

        An update gives no mass to anything that a zero forbids, so Q's support stays feasible.
        """
        factors, scopes = self.factors, self.factors.scopes
        steps = scopes.strides(factors.counts) * start[scopes.members]
        entries = factors.starts[:-1] + np.bincount(scopes.owners, steps, len(scopes)).astype(int)
        for block in self.blocks:
            block.marginal, block.entropy = np.zeros(block.size), 0.0
            block.marginal[block.part[entries]] = 1
        before, bound = -math.inf, float(factors.logs[entries].sum())
        yield bound
        while bound > before + _SETTLED * (1 + abs(bound)):
            before = bound
            for block in self.blocks:
                yield (bound := self._update(block))

    def _update(self, block: _Block) -> float:
        others = [other for other in self.blocks if other is not block]
        weights: Floats = np.ones(len(self.factors.logs))
        for other in others:
            weights *= other.marginal[other.part]
        expected = np.bincount(block.part, weights * np.where(weights > 0, self.factors.logs, 0))
        logs = block.network.tables(expected)
        log_z, beliefs = block.engine.calibrate(logs, Limits(None, math.inf))
        block.marginal = block.network.factor_marginals(beliefs[:, 0])
        block.entropy = float(log_z[0] - beliefs[:, 0] @ finite_or_zero(logs))
        return float(log_z[0]) + sum(other.entropy for other in others)
