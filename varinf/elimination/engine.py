"""Exact inference on a list of tables: plan once, then run on any numbers."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from varinf._base.arrays import Floats, Ints, finite_or_zero, offsets, run_max, run_sum
from varinf._base.errors import TooLargeError
from varinf._base.memory import allowance, format_bytes
from varinf._base.progress import Progress, no_progress
from varinf.elimination import budget
from varinf.elimination.arithmetic import (
    Arithmetic,
    Jets,
    Logs,
    Maxima,
    RangeError,
    Scaled,
    Table,
)
from varinf.elimination.contraction import ContractionTree
from varinf.elimination.plan import Plan
from varinf.graphs.orders import MAX_WIDTH, Order
from varinf.graphs.scopes import Scopes, kept_entries

T = TypeVar("T")

REMEMBERED_PLANS = 4
"""Enough for a model and a few queries on it; few enough that memory stays level."""
# Rows are batched until a pass touches about this many entries, which keeps it in cache.
_BATCH_ENTRIES = 2**21
# A batch takes no more than this share of the memory, since its size is only an estimate.
_BATCH_SHARE = 0.25
# No plan is made for cliques with more entries than this: none could be run.
_HOPELESS_ENTRIES = 2.0**48


class Limits(NamedTuple):
    """Bytes (None: a safe share of what is free) and estimated seconds that a run may take."""

    memory: float | None
    seconds: float


class _Case(NamedTuple):
    """Tables to contract; `entries` says which of the whole problem's they are, unless all."""

    plan: Plan
    logs: Floats
    entries: Ints | None
    progress: Progress


@dataclass(frozen=True, eq=False)
class Engine:
    """Contracts tables over `leaves` along `order`.

    With `rows` above 1, every leaf but the first `shared` has a last axis that runs over that many
    independent problems. Without `replan`, every table lies within a clique of the order.
    """

    leaves: Scopes
    counts: Ints
    order: Order
    rows: int = 1
    shared: int = 0
    replan: bool = True

    @cached_property
    def sizes(self) -> Ints:
        """The entries of each leaf that is not shared, for one row."""
        return self.leaves.sizes(self.counts)[self.shared :]

    @cached_property
    def _padding(self) -> Ints:
        """The variables in just one leaf. Each gets a table of ones to be summed against."""
        return np.flatnonzero(np.bincount(self.leaves.members, minlength=len(self.counts)) == 1)

    @cached_property
    def _scopes(self) -> list[tuple[int, ...]]:
        """The axes of each table to contract. The rows are one more variable, after the last."""
        scopes = list(self.leaves)
        scopes[self.shared :] = [scope + self._row_axis for scope in scopes[self.shared :]]
        return scopes + [(variable,) for variable in self._padding.tolist()]

    @property
    def _row_axis(self) -> tuple[int, ...]:
        return (len(self.counts),) if self.rows > 1 else ()

    @cached_property
    def _plain(self) -> budget.Budget:
        counts = [*self.counts.tolist(), self.rows]
        tree = ContractionTree(self._scopes, counts, self.order.variables, self._row_axis)
        if self.replan:
            tree.refine()
        return budget.plain(tree)

    @cached_property
    def _plain_plan(self) -> Plan:
        return Plan(self._plain.tree, self._scopes)

    @property
    def memory(self) -> float:
        """The bytes needed with nothing recomputed or conditioned on."""
        hopeless = self.order.entries > _HOPELESS_ENTRIES
        return 8 * self.order.entries if hopeless else self._plain.memory

    def fit(self, limits: Limits, copies: int = 1) -> budget.Budget:
        """A way to run within the limits, holding `copies` of every table."""
        allowed = allowance(limits.memory)
        if self.order.entries <= _HOPELESS_ENTRIES:
            if copies * self._plain.memory <= allowed and self._plain.seconds <= limits.seconds:
                return self._plain
            found = budget.fit(self._plain, allowed / copies, limits.seconds)
            if found is not None:
                return found
        if self.order.width >= MAX_WIDTH:
            need = f"the width is {MAX_WIDTH} or more"
        else:
            need = f"width {self.order.width} needs {format_bytes(copies * self.memory)} of memory"
        raise TooLargeError(
            f"exact inference is out of reach: {need}, and no way was found to run within "
            f"{format_bytes(allowed)} and about {limits.seconds:g} s; `bounds` gives an interval"
        )

    def batched(self, rows: int, limits: Limits, leaves: Scopes | None = None) -> "Engine":
        """The engine for as many of `rows` at a time as pays. Only `leaves` vary, if given."""
        batch_bytes = min(8 * _BATCH_ENTRIES, _BATCH_SHARE * allowance(limits.memory))
        row_bytes = 8 * (self.order.entries + self.sizes.sum())
        batches = math.ceil(rows / max(batch_bytes // row_bytes, 1))
        rows = math.ceil(rows / batches)
        if leaves is not None:
            return Engine(self.leaves + leaves, self.counts, self.order, rows, len(self.leaves))
        return self if rows == 1 else _with_rows(self, rows)

    def _cases(self, limits: Limits, logs: Floats, progress: Progress) -> Iterator[_Case]:
        """The tables `[part, entry]` at each joint state of the variables conditioned on."""
        way = self.fit(limits, len(logs))
        plan = self._plain_plan if way is self._plain else Plan(way.tree, self._scopes, way.cuts)
        ones = np.full((len(logs), self.counts[self._padding].sum()), -np.inf)
        ones[0] = 0
        logs = np.concatenate([logs, ones], axis=1)
        if not way.conditioned:
            yield _Case(plan, logs, None, progress)
            return
        counts = np.append(self.counts, self.rows)
        scopes = Scopes.of(self._scopes)
        starts = offsets(counts)
        states = [range(starts[variable], starts[variable + 1]) for variable in way.conditioned]
        share = 1 / math.prod(map(len, states))
        for case in itertools.product(*states):
            kept = np.repeat(np.array(way.tree.counts) == counts, counts)
            kept[list(case)] = True
            entries = kept_entries(scopes, counts, kept)
            yield _Case(plan, logs[:, entries], entries, lambda done: progress(done * share))

    def calibrate(
        self, logs: Floats, limits: Limits, progress: Progress = no_progress
    ) -> tuple[Floats, Floats]:
        """ln Z `[row]` and the beliefs `[entry, row]` of the leaves that are not shared."""
        log_z = np.full(self.rows, -np.inf)
        beliefs = np.zeros((self.sizes.sum(), self.rows))
        for case in self._cases(limits, logs[None], progress):
            case_log_z, messages = _safely(partial(self._passes, case))
            entries, sizes = self._unshared(case.plan)
            weights = messages[0]
            weights += case.logs[0, entries].reshape(weights.shape)
            case_beliefs = _normalized(weights, sizes)
            if case.entries is None:
                return case_log_z, case_beliefs
            merged = np.logaddexp(log_z, case_log_z)
            beliefs *= np.exp(log_z - finite_or_zero(merged))
            case_beliefs *= np.exp(case_log_z - finite_or_zero(merged))
            beliefs[self._places(case.entries[entries])] += case_beliefs
            log_z = merged
        return log_z, beliefs

    def log_messages(self, jets: Floats, limits: Limits) -> tuple[Floats, Floats]:
        """ln Z `[row]`, and the logs of ∂Z/∂entry: the message into each leaf, not normalised.

        The jets and the messages are `[part, entry, row]`, with parts as in `Jets`.
        """
        order = len(jets).bit_length() - 1
        log_z = np.full(self.rows, -np.inf)
        total = np.full(jets.shape, -np.inf)
        for case in self._cases(limits, jets.reshape(len(jets), -1), no_progress):
            run = partial(self._passes, case, scaled=True)
            case_log_z, messages = run(Jets(order)) if order else _safely(run)
            if case.entries is None:
                return case_log_z, messages
            places = self._places(case.entries[self._unshared(case.plan)[0]])
            total[:, places] = np.logaddexp(total[:, places], messages)
            log_z = np.logaddexp(log_z, case_log_z)
        return log_z, total

    def _passes(
        self, case: _Case, arithmetic: Arithmetic, scaled: bool = False
    ) -> tuple[Floats, Floats]:
        """ln Z, and the log messages `[part, entry, row]` into the leaves that are not shared.

        Unless `scaled`, each message lacks a constant, which normalising would remove.
        """
        plan = case.plan
        tables = plan.upward(arithmetic, case.logs, case.progress)
        log_z = _log_root(arithmetic, tables[plan.root])[: self.rows]
        incoming = plan.downward(arithmetic, tables, case.progress)[self.shared : len(self.leaves)]
        messages = arithmetic.flat_logs(incoming)
        messages = messages.reshape(len(case.logs), -1, self.rows)
        if scaled:
            scales = [table.log_scale for table in incoming]
            messages += np.repeat(scales, self._unshared(plan)[1])[:, None]
        return log_z, messages

    def _unshared(self, plan: Plan) -> tuple[slice, Ints]:
        """Where the leaves that are not shared lie in a plan's tables, and their sizes a row."""
        bounds = offsets(plan.sizes)
        sizes = plan.sizes[self.shared : len(self.leaves)] // self.rows
        return slice(bounds[self.shared], bounds[len(self.leaves)]), sizes

    def _places(self, entries: Ints) -> Ints:
        """From entries of all the tables to those of one row of the leaves that are not shared."""
        shared_entries = self.leaves.sizes(self.counts)[: self.shared].sum()
        return (entries[:: self.rows] - shared_entries) // self.rows

    def choose(
        self, logs: Floats, limits: Limits, count: int, rng: np.random.Generator | None
    ) -> Ints:
        """The entry that each leaf takes, `[leaf, count]`: samples or, with no `rng`, the mode."""
        so_far = -np.inf  # The log of the cases' total weight or, for the mode, of the largest.
        chosen = np.zeros((len(self.leaves), count), np.int64)
        for case in self._cases(limits, logs[None], no_progress):
            run = partial(self._choose, case, count, rng)
            weight, entries = run(Maxima()) if rng is None else _safely(run)
            if weight == -np.inf:
                continue
            if rng is None:
                replaced = np.full(count, weight > so_far)
                so_far = max(so_far, weight)
            else:
                so_far = np.logaddexp(so_far, weight)
                replaced = rng.random(count) <= np.exp(weight - so_far)
            if case.entries is not None:
                entries = case.entries[entries]
            chosen[:, replaced] = entries[:, replaced]
        return chosen

    def _choose(
        self, case: _Case, count: int, rng: np.random.Generator | None, arithmetic: Arithmetic
    ) -> tuple[float, Ints]:
        plan = case.plan
        tables = plan.upward(arithmetic, case.logs, case.progress)
        weight = _log_root(arithmetic, tables[plan.root]).item()
        entries = plan.choose(arithmetic, tables, count, rng) + offsets(plan.sizes)[:-1, None]
        return weight, entries[: len(self.leaves)]


@lru_cache(maxsize=REMEMBERED_PLANS)
def _with_rows(engine: Engine, rows: int) -> Engine:
    return Engine(engine.leaves, engine.counts, engine.order, rows)


def _safely(run: Callable[[Arithmetic], T]) -> T:
    """Run on plain numbers if their range allows, and otherwise on logs."""
    with contextlib.suppress(RangeError):
        return run(Scaled())
    return run(Logs())


def _log_root(arithmetic: Arithmetic, root: Table) -> Floats:
    return arithmetic.flat_logs([root]) + root.log_scale


def _normalized(logs: Floats, sizes: Ints) -> Floats:
    """Each run of logs as a distribution, in place. A run of zeros stays so."""
    logs -= np.repeat(finite_or_zero(run_max(logs, sizes)), sizes, axis=0)
    weights = np.exp(logs, out=logs)
    weights /= np.repeat(np.maximum(run_sum(weights, sizes), 1.0), sizes, axis=0)
    return weights
