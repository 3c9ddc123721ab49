"""The search for an assignment of positive weight, around which mean field finds its support."""

import heapq
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from varinf._base import deadline
from varinf._base.arrays import Bools, Floats, Ints, offsets, ranges, run_sum
from varinf._base.errors import TooLargeError
from varinf.elimination.factors import Factors

# The caller has a turn after this many revisions: often enough to keep to its time.
_REVISIONS_PER_YIELD = 2000
# `finish` gives up after this many turns.
_MAX_YIELDS = 10_000
# The search starts afresh after this many dead ends, and allows this many times more each time.
_FIRST_PATIENCE = 50.0
_PATIENCE_GROWTH = 1.3


class _Constraint(NamedTuple):
    """A table with a zero, as bit sets over its entries.

    `members` pairs each of its variables with the entries that take each of its states.
    """

    nonzero: int
    members: list[tuple[int, list[int]]]


class _Choice(NamedTuple):
    """A branch: how long the trail was, the variable, and the states that have yet to be tried."""

    trail_length: int
    variable: int
    untried: int


def _bits(mask: Bools) -> int:
    return int.from_bytes(np.packbits(mask.ravel(), bitorder="little").tobytes(), "little")


class SupportSearch:
    """Backtracking that maintains arc consistency, and branches where it has failed most.

    A variable's domain is a bit set of its states. The trail lists each variable that was narrowed,
    with the domain that it had, so that a branch can be undone. That need is why this does not
    call `live_entries`, which only ever removes.
    """

    def __init__(self, factors: Factors) -> None:
        self.counts: list[int] = factors.counts.tolist()
        self.constraints: list[_Constraint] = []
        self.watching: list[list[int]] = [[] for _ in self.counts]
        self.failures = [1.0] * len(self.counts)
        for index in np.flatnonzero(run_sum(factors.logs == -np.inf, factors.sizes)).tolist():
            deadline.check()
            nonzero = factors.table(index) > -np.inf
            members = []
            scope = factors.scopes[index]
            for variable, taken in zip(scope, np.indices(nonzero.shape), strict=True):
                entries = [_bits(taken == state) for state in range(self.counts[variable])]
                members.append((variable, entries))
                self.watching[variable].append(len(self.constraints))
            self.constraints.append(_Constraint(_bits(nonzero), members))
        self._revisions = 0

    def find(self, preference: Floats) -> Generator[None, None, Ints | None]:
        """An assignment, trying each variable's states by `preference`; None if there is none.

        Yields now and then, so that the caller can keep to its time.
        """
        counts = np.array(self.counts, np.int64)
        starts = offsets(counts)
        states = ranges(0, counts)[np.lexsort((-preference, np.repeat(starts[:-1], counts)))]
        if not self.constraints:
            return states[starts[:-1]]
        ranked = [part.tolist() for part in np.split(states, starts[1:-1])]
        patience = _FIRST_PATIENCE
        while True:
            domains = [2**count - 1 for count in self.counts]
            if not self._propagate(domains, set(range(len(self.constraints))), []):
                return None
            solved = yield from self._descend(domains, ranked, patience)
            if solved is None:
                patience *= _PATIENCE_GROWTH
            elif solved:
                return np.fromiter(map(_preferred, ranked, domains), np.int64)
            else:
                return None

    def _descend(
        self, domains: list[int], ranked: list[list[int]], patience: float
    ) -> Generator[None, None, bool | None]:
        """Whether the domains could be narrowed to a solution; None after too many dead ends."""

        def urgency(variable: int) -> tuple[float, int]:
            return domains[variable].bit_count() / self.failures[variable], variable

        agenda = sorted(urgency(v) for v, watched in enumerate(self.watching) if watched)
        trail: list[tuple[int, int]] = []
        choices: list[_Choice] = []
        while agenda:
            _, variable = heapq.heappop(agenda)
            if domains[variable].bit_count() == 1:
                continue
            trying = 1 << _preferred(ranked[variable], domains[variable])
            trail_length = len(trail)
            choices.append(_Choice(trail_length, variable, domains[variable] ^ trying))
            while True:
                if self._revisions > _REVISIONS_PER_YIELD:
                    self._revisions = 0
                    yield
                trail.append((variable, domains[variable]))
                domains[variable] = trying
                if self._propagate(domains, set(self.watching[variable]), trail):
                    break
                if not choices:
                    return False
                patience -= 1
                if patience < 0:
                    return None
                trail_length, variable, trying = choices.pop()
                while len(trail) > trail_length:
                    undone, domain = trail.pop()
                    domains[undone] = domain
                    heapq.heappush(agenda, urgency(undone))
            for changed, _ in trail[trail_length:]:
                heapq.heappush(agenda, urgency(changed))
        return True

    def _propagate(
        self, domains: list[int], pending: set[int], trail: list[tuple[int, int]]
    ) -> bool:
        """Revise the pending constraints, and any that they disturb. False at a dead end."""
        while pending:
            deadline.check()
            self._revisions += 1
            index = pending.pop()
            live, members = self.constraints[index]
            for variable, entries in members:
                live &= sum([e for s, e in enumerate(entries) if domains[variable] >> s & 1])
            if not live:
                for variable, _ in members:
                    self.failures[variable] += 1
                return False
            for variable, entries in members:
                supported = sum([1 << s for s, e in enumerate(entries) if e & live])
                if supported != domains[variable]:
                    trail.append((variable, domains[variable]))
                    domains[variable] = supported
                    pending.update(self.watching[variable])
            pending.discard(index)
        return True


def _preferred(ranked: list[int], domain: int) -> int:
    """The first of the ranked states that is in the domain."""
    return next(state for state in ranked if domain >> state & 1)


def finish(search: Generator[None, None, Ints | None]) -> Ints | None:
    """The answer of `SupportSearch.find`, within a budget."""
    try:
        for _ in range(_MAX_YIELDS):
            next(search)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise TooLargeError("the search found no assignment of positive weight within its budget")
