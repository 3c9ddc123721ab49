"""A model boiled down for elimination: evidence applied and impossible states removed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from varinf._base.arrays import Array, Bools, Floats, Ints, offsets, ranges, run_sum, scatter_add
from varinf.graphs.scopes import Scopes, kept_entries, project, seats
from varinf.graphs.structure import Structure

# Pruning only saves time, so a long chain of implications is not followed to its end.
_PRUNING_ROUNDS = 20


def possible_states(structure: Structure, values: Floats) -> Bools:
    """The states that the evidence allows and that arc consistency does not rule out.

    If some variable would be left with none, then Z = 0 and the last sound answer is returned.
    """
    counts, kept = structure.variables.cardinalities, structure.allowed
    sizes, zero = structure.scopes.sizes(counts), values == -np.inf
    if not zero.any():
        return kept
    has_zero = run_sum(zero, sizes) > 0
    scopes, live = structure.scopes.take(has_zero), ~zero[np.repeat(has_zero, sizes)]
    entry, seat, state = seats(scopes, counts)  # Each seat needs a live entry that takes it.
    for _ in range(_PRUNING_ROUNDS):
        entry, seat = entry[stays := live[entry]], seat[stays]
        live[entry[~kept[state][seat]]] = False
        supported = np.zeros(len(state), bool)
        supported[seat[live[entry]]] = True
        fewer = kept.copy()
        fewer[state[~supported]] = False
        if (fewer == kept).all() or not run_sum(fewer, counts).all():
            break
        kept = fewer
    return kept


@dataclass(frozen=True, eq=False)
class Network:
    """The factors of a model over its `kept` states, merged into as few tables as is cheap.

    Each distinct scope of two or more free variables is a leaf. Factors over one variable join the
    smallest leaf that holds it, or a leaf of their own. The last leaf holds the constants.
    """

    structure: Structure
    kept: Bools

    @cached_property
    def counts(self) -> Ints:
        """How many states each variable keeps."""
        return run_sum(self.kept.astype(np.int64), self.structure.variables.cardinalities)

    @cached_property
    def free(self) -> Ints:
        """The variables that keep more than one."""
        return np.flatnonzero(self.counts > 1)

    @cached_property
    def _layout(self) -> tuple[Scopes, Scopes, Ints, Ints]:
        """The factors' scopes, the leaves, each factor's leaf and each free variable's."""
        scopes = self.structure.scopes.within(self.counts > 1)
        wide = np.flatnonzero(scopes.arities > 1)
        kinds = scopes.take(wide).sorted().kinds()
        leaves = scopes.take(wide[np.unique(kinds, return_index=True)[1]])
        alone = self.free[np.bincount(leaves.members, minlength=len(self.counts))[self.free] == 0]
        leaves = leaves + Scopes.singles(alone) + Scopes.of([()])
        holders = leaves.smallest_holders(self.counts)
        homes = np.full(len(scopes), len(leaves) - 1)
        homes[wide] = kinds
        single = scopes.arities == 1
        homes[single] = holders[scopes.take(single).members]
        return scopes, leaves, homes, holders[self.free]

    @property
    def leaves(self) -> Scopes:
        """The scopes of the merged tables."""
        return self._layout[1]

    @cached_property
    def _factor_map(self) -> tuple[Ints, Ints]:
        """Pairs of an entry of the leaves and an entry of the model's tables that it includes."""
        scopes, _, homes, _ = self._layout
        ours, theirs = self._pairs(homes, scopes, offsets(scopes.sizes(self.counts))[:-1])
        full = self.structure.variables.cardinalities
        return ours, kept_entries(self.structure.scopes, full, self.kept)[theirs]

    @cached_property
    def _state_map(self) -> tuple[Ints, Ints]:
        """Pairs of an entry of the leaves and a state; each state's entries add up to it."""
        homes = np.full(len(self.counts), len(self.leaves) - 1)
        homes[self.free] = self._layout[3]
        singles = Scopes.singles(np.arange(len(homes))).within(self.counts > 1)
        ours, states = self._pairs(homes, singles, offsets(self.counts)[:-1])
        return ours, np.flatnonzero(self.kept)[states]

    def _pairs(self, homes: Ints, parts: Scopes, starts: Ints) -> tuple[Ints, Ints]:
        sizes = self.leaves.sizes(self.counts)
        ours = ranges(offsets(sizes)[homes], sizes[homes])
        return ours, project(self.leaves.take(homes), parts, self.counts, starts)

    def tables(self, values: Array) -> Array:
        """The leaves' log tables, from the model's flat ones."""
        ours, theirs = self._factor_map
        return scatter_add(ours, values[theirs], self.leaves.sizes(self.counts).sum())

    def state_tables(self, weights: Array) -> Array:
        """What a log weight on each state of each variable adds to the leaves' tables."""
        ours, states = self._state_map
        return scatter_add(ours, weights[states], self.leaves.sizes(self.counts).sum())

    def marginals(self, beliefs: Array) -> Array:
        """The distribution of every variable over all its states, from the leaves' beliefs."""
        ours, states = self._state_map
        return scatter_add(states, beliefs[ours], len(self.kept))

    def factor_marginals(self, beliefs: Array) -> Array:
        """The distribution of every factor's scope, laid out like the model's flat tables."""
        ours, theirs = self._factor_map
        size = self.structure.scopes.sizes(self.structure.variables.cardinalities).sum()
        return scatter_add(theirs, beliefs[ours], size)

    def states(self, entries: Ints) -> Ints:
        """Assignments `[variable, n]`, from the flat entry that each leaf takes: `[leaf, n]`."""
        leaves, homes = self.leaves, self._layout[3]
        holders = leaves.take(homes)
        strides = holders.strides(self.counts)[holders.locate(Scopes.singles(self.free))]
        within = entries[homes] - offsets(leaves.sizes(self.counts))[homes, None]
        ranks = np.zeros((len(self.counts), entries.shape[1]), np.int64)
        ranks[self.free] = within // strides[:, None] % self.counts[self.free, None]
        states = ranges(0, self.structure.variables.cardinalities)[self.kept]
        return states[offsets(self.counts)[:-1, None] + ranks]
