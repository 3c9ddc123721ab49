"""Mean field by block coordinate ascent: a lower bound at every step.

Q is a product over blocks of variables. The best Q_k given the others is a model over block k
alone, whose log tables are the expectations of ours; the exact engine calibrates it. Then

    ln Z ≥ E_Q[ln P̃] + H(Q) = ln Z_k + Σ_{j≠k} H(Q_j).

With no two neighbours in a block, this is naive mean field.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from varinf._base import deadline
from varinf._base.arrays import Floats, Ints, finite_or_zero, log, offsets, ranges, run_max, run_sum
from varinf.elimination.engine import Engine, Limits
from varinf.elimination.factors import Factors
from varinf.elimination.network import Network
from varinf.graphs.orders import Order
from varinf.graphs.scopes import project

_NO_LIMITS = Limits(math.inf, math.inf)


class Share(NamedTuple):
    """One block's Q_k: its marginal on its part of every table, its entropy, and its log tables."""

    marginal: Floats
    entropy: float
    logs: Floats | None = None


class Ascent(NamedTuple):
    """Q, and the bound that it gives."""

    bound: float
    shares: tuple[Share, ...]


class _Block:
    """One block's part of every table, and the engine that calibrates a model on those parts."""

    def __init__(self, factors: Factors, order: Order) -> None:
        deadline.check()
        self.inside = np.zeros(len(factors.counts), bool)
        self.inside[order.variables] = True
        parts = factors.scopes.within(self.inside)
        observed = np.where(self.inside, -1, 0)
        structure = replace(factors.model.structure, scopes=parts, observed=observed)
        self.network = Network(structure, structure.allowed)
        self.engine = Engine(self.network.leaves, self.network.counts, order, replan=False)
        starts = offsets(parts.sizes(factors.counts))
        self.size, self.touches = starts[-1], parts.arities > 0
        self.part = project(factors.scopes, parts, factors.counts, starts[:-1])

    def best(self, expected: Floats) -> tuple[float, Share]:
        """ln Z_k and Q_k, given the expectation of each entry of the model's tables."""
        logs = self.network.tables(np.bincount(self.part, expected))
        if self.engine.order.width:
            (log_z,), beliefs = self.engine.calibrate(logs, _NO_LIMITS)
            beliefs = beliefs[:, 0]
        else:  # Independent variables, which need no elimination.
            sizes = self.engine.sizes
            top = finite_or_zero(run_max(logs, sizes))
            totals = run_sum(beliefs := np.exp(logs - np.repeat(top, sizes)), sizes)
            log_z = (top + log(totals)).sum()
            beliefs /= np.repeat(np.maximum(totals, 1), sizes)
        entropy = log_z - beliefs @ finite_or_zero(logs)
        return float(log_z), Share(self.network.factor_marginals(beliefs), float(entropy), logs)


class BlockMeanField:
    """Mean field over blocks, each given by an elimination order of its variables."""

    def __init__(self, factors: Factors, blocks: Sequence[Order]) -> None:
        self.factors = factors
        self.blocks = [_Block(factors, order) for order in blocks]
        # Q at an entry is a product over the few blocks that its table touches. Each has a slot.
        used, self._seats = np.zeros(len(factors.scopes), np.int64), []
        for block in self.blocks:
            sizes = factors.sizes[block.touches]
            entries = ranges(factors.starts[:-1][block.touches], sizes)
            self._seats.append(
                ((np.repeat(used[block.touches], sizes), entries), block.part[entries])
            )
            used += block.touches
        self._slots = used.max(initial=0)

    def at(self, assignment: Ints) -> Ascent:
        """All mass on one assignment."""
        entries = self.factors.entries(assignment)
        shares = (Share(np.bincount(b.part[entries], minlength=b.size), 0) for b in self.blocks)
        return Ascent(float(self.factors.logs[entries].sum()), tuple(shares))

    def ascend(
        self, start: Ascent, enough: float, logs: Floats | None = None, first: int | None = None
    ) -> Iterator[Ascent]:
        """Q after each block's update, until a round gains less than `enough`.

        An update gives no mass to anything that a zero forbids, so Q's support stays feasible.
        `logs` replaces the tables, and the block of the variable `first` moves first.
        """
        logs, shares = self.factors.logs if logs is None else logs, list(start.shares)
        turns = sorted(
            range(len(shares)), key=lambda k: first is None or not self.blocks[k].inside[first]
        )
        bound, slots = -math.inf, np.ones((self._slots, len(logs)))
        for (seats, sources), share in zip(self._seats, shares, strict=True):
            slots[seats] = share.marginal[sources]
        while True:
            before = bound
            for k in turns:
                seats, sources = self._seats[k]
                slots[seats] = 1
                weights = slots.prod(0)
                entropy = sum(share.entropy for j, share in enumerate(shares) if j != k)
                log_z, shares[k] = self.blocks[k].best(weights * np.where(weights > 0, logs, 0))
                if log_z == -math.inf:
                    return
                slots[seats] = shares[k].marginal[sources]
                yield Ascent(bound := log_z + entropy, tuple(shares))
            if bound < before + enough or len(turns) == 1:
                return

    def choose(self, ascent: Ascent, rng: np.random.Generator | None) -> Ints:
        """A sample of Q, or with no `rng` its mode. Each block must have been updated."""
        assignment = np.zeros(len(self.factors.counts), np.int64)
        for block, share in zip(self.blocks, ascent.shares, strict=True):
            assert share.logs is not None
            entries = block.engine.choose(share.logs, _NO_LIMITS, 1, rng)
            assignment += block.network.states(entries)[:, 0]
        return assignment
