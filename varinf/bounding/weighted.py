"""The weighted mini-bucket bound, as a function of its cost shifts and weights.

Hölder's inequality lets a bucket's sum be split: for weights w_r ≥ 0 that sum to 1,

    Σ_x Π_r f_r(x) ≤ Π_r (Σ_x f_r(x)^(1/w_r))^w_r.

A cost shift multiplies one mini-bucket by a table and divides another by it, leaving the model as
it was. So any shifts and any such weights give an upper bound on ln Z, which is convex in both.
"""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from varinf._base import deadline
from varinf._base.arrays import (
    Floats,
    Ints,
    finite_or_zero,
    offsets,
    ranges,
    run_max,
    run_sum,
    scatter_add,
)
from varinf.elimination.factors import Factors
from varinf.graphs.mini_buckets import MiniBuckets
from varinf.graphs.scopes import Scopes, project

# Raising a term to e^-100 of the largest only raises the bound, and keeps 0 × -inf away.
_FLOOR = -100.0
_LEAST_LOGIT = -12.0


class _Stage(NamedTuple):
    """Mini-buckets that wait for nothing more and sum over equally many states: one matrix."""

    entries: slice
    rows: slice
    states: int
    receive: csr_array
    send_back: csr_array


class Details(NamedTuple):
    """Each tie's marginal on its two sides, whose difference is the slope along its shift; each
    mini-bucket's weight; and each factor's belief."""

    raised: Floats
    lowered: Floats
    weights: Floats
    beliefs: Floats


class WeightedMiniBuckets:
    """Mini-buckets compiled to stages of flat arrays, so that no Python runs for each of them."""

    def __init__(self, factors: Factors, buckets: MiniBuckets) -> None:
        self.factors, counts = factors, factors.counts
        scopes, parents = Scopes.of(buckets.scopes), np.array(buckets.parents, np.int64)
        rests = Scopes.of(scope[1:] for scope in buckets.scopes)
        self._scopes = scopes
        self.variables = scopes.members[scopes.offsets[:-1]]
        states, rows, sizes = counts[self.variables], rests.sizes(counts), scopes.sizes(counts)
        heights = [0] * (len(scopes) + 1)
        for bucket, parent in enumerate(buckets.parents):
            heights[parent] = max(heights[parent], heights[bucket] + 1)
        stage = np.unique(
            np.array(heights[:-1], np.int64) * (counts.max(initial=0) + 1) + states,
            return_inverse=True,
        )[1]
        order = np.argsort(stage, kind="stable")
        row_starts = offsets(rows[order])[np.argsort(order)]
        stage_rows = offsets(np.bincount(stage, rows).astype(np.int64))
        stage_entries = offsets(np.bincount(stage, sizes).astype(np.int64))
        # A stage's entries are a matrix [state, row], over the rows of all its mini-buckets.
        first = np.repeat(stage_entries[stage] + row_starts - stage_rows[stage], states)
        first += ranges(0, states) * np.repeat(np.diff(stage_rows)[stage], states)
        place, natural = ranges(first, np.repeat(rows, states)), offsets(sizes)

        def spread(homes: Ints, parts: Scopes, starts: Ints, width: int) -> csr_array:
            """The matrix that broadcasts each part's table into its home, if it has one."""
            deadline.check()
            homes, parts, starts = homes[housed := homes >= 0], parts.take(housed), starts[housed]
            targets = place[ranges(natural[homes], sizes[homes])].astype(np.int32)
            sources = project(scopes.take(homes), parts, counts, starts).astype(np.int32)
            return csr_array((np.ones(len(targets)), (targets, sources)), shape=(len(place), width))

        homes = np.array(buckets.homes, np.int64)
        self._tables = spread(homes, factors.scopes, factors.starts[:-1], len(factors.logs))
        self._logs, self._constants = self._tables @ factors.logs, factors.starts[:-1][homes < 0]
        self.ties = np.array([tie[:2] for tie in buckets.ties], np.int64).reshape(-1, 2)
        shared = Scopes.of(tie[2] for tie in buckets.ties)
        self.tie_sizes = shared.sizes(counts)
        starts = offsets(self.tie_sizes)
        self._sides = [spread(side, shared, starts[:-1], starts[-1]) for side in self.ties.T]
        self._shift = self._sides[0] - self._sides[1]
        messages = spread(parents, rests, row_starts, stage_rows[-1])
        back = messages.T.tocsr()
        self._stages = []
        for index in range(len(stage_rows) - 1):
            deadline.check()
            entries, own = (
                slice(*bounds[index : index + 2]) for bounds in (stage_entries, stage_rows)
            )
            count = (entries.stop - entries.start) // (own.stop - own.start)
            self._stages.append(_Stage(entries, own, count, messages[entries], back[own]))
        self._row_buckets = np.repeat(order, rows[order])
        self._roots = (parents < 0)[self._row_buckets]
        self._runs = np.diff(np.flatnonzero(np.diff(self.variables, prepend=-1, append=-1)))

    @property
    def exact(self) -> bool:
        """Whether no bucket was split, so that the bound is ln Z."""
        return not len(self.ties)

    @property
    def parameters(self) -> int:
        """The number of shifts' entries and weights together."""
        return int(self.tie_sizes.sum()) + len(self.variables)

    def crowding(self) -> Floats:
        """For each variable, how many sides of ties hold it: a guess at what clamping it gains."""
        members = self._scopes.take(self.ties.ravel()).members
        return np.bincount(members, minlength=len(self.factors.counts))

    def with_factors(self, factors: Factors) -> "WeightedMiniBuckets":
        """The same mini-buckets for other numbers on the same scopes."""
        other = copy.copy(self)
        other.factors, other._logs = factors, self._tables @ factors.logs
        return other

    def _over_variable(self, reduce: Callable[[Floats, Ints], Floats], values: Floats) -> Floats:
        """For each mini-bucket, a reduction over all those of its variable."""
        return np.repeat(reduce(values, self._runs), self._runs)

    def evaluate(self, where: Floats) -> tuple[float, Floats, Details]:
        """The bound, rounding included, by a pass up; and its gradient, by a pass down.

        `where` is the shifts, then logits whose softmax over a variable's mini-buckets is their
        weights.
        """
        shifts, logits = np.split(where, [self.tie_sizes.sum()])
        weights = np.exp(np.maximum(logits - self._over_variable(run_max, logits), _LEAST_LOGIT))
        weights /= self._over_variable(run_sum, weights)
        tables, row_weights = self._logs + self._shift @ shifts, weights[self._row_buckets]
        messages, entropies = np.zeros((2, len(row_weights)))
        with np.errstate(divide="ignore"):
            for entries, rows, states, receive, _ in self._stages:
                deadline.check()
                logs = (tables[entries] + receive @ messages).reshape(states, -1)
                top = finite_or_zero(logs.max(0))
                logs = np.maximum((logs - top) / row_weights[rows], _FLOOR)
                conditional = np.exp(logs)
                total = conditional.sum(0)
                conditional /= total
                log_total = np.log(total)
                messages[rows] = np.where(
                    log_total < -1, -np.inf, top + row_weights[rows] * log_total
                )
                entropies[rows] = log_total - (conditional * logs).sum(0)
                tables[entries] = conditional.ravel()
        bound = self.factors.logs[self._constants].sum() + messages[self._roots].sum()
        for entries, rows, states, _, send_back in reversed(self._stages):
            mass = send_back @ tables + self._roots[rows]
            tables[entries].reshape(states, -1)[...] *= mass
            entropies[rows] *= mass
        raised, lowered = (side.T @ tables for side in self._sides)
        entropies = scatter_add(self._row_buckets, entropies, len(weights))
        entropies -= self._over_variable(run_sum, weights * entropies)
        bound += self.factors.rounding + 1e-13 * run_max(np.abs(shifts), self.tie_sizes).sum()
        gradient = np.concatenate([raised - lowered, weights * entropies])
        beliefs = self._tables.T @ tables
        beliefs[self._constants] = 1
        return float(bound), gradient, Details(raised, lowered, weights, beliefs)
