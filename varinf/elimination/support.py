"""The search for an assignment of positive weight, around which mean field finds its support."""

import heapq
from collections import defaultdict
from collections.abc import Generator

import numpy as np

from varinf._base import deadline
from varinf._base.arrays import Bools, Floats, Ints, logsumexp, offsets, ranges, run_sum
from varinf._base.errors import TooLargeError
from varinf.elimination.factors import Factors
from varinf.graphs.scopes import Scopes
from varinf.models.model import Model

_REVISIONS_PER_YIELD = 2000
_MAX_YIELDS = 10_000


def _bits(mask: np.ndarray) -> int:
    return int.from_bytes(np.packbits(mask.ravel(), bitorder="little").tobytes(), "little")


class SupportSearch:
    """Backtracking that maintains arc consistency, and branches where it has failed most.

    Domains and the nonzero entries of a table are bit sets.
    """

    def __init__(self, factors: Factors) -> None:
        self.counts: list[int] = factors.counts.tolist()
        self.tables: list[tuple[int, list[tuple[int, list[int]]]]] = []
        self.watching: list[list[int]] = [[] for _ in self.counts]
        self.failures = [1.0] * len(self.counts)
        for index in np.flatnonzero(run_sum(factors.logs == -np.inf, factors.sizes)).tolist():
            deadline.check()
            live, scope = factors.table(index) > -np.inf, factors.scopes[index]
            members = []
            for variable, states in zip(scope, np.indices(live.shape), strict=True):
                members.append(
                    (variable, [_bits(states == s) for s in range(self.counts[variable])])
                )
                self.watching[variable].append(len(self.tables))
            self.tables.append((_bits(live), members))
        self._revisions = 0

    def find(self, preference: Floats) -> Generator[None, None, Ints | None]:
        """An assignment, trying each variable's states by `preference`; None if there is none.

        Yields now and then, so that the caller can keep to its time.
        """
        counts = np.array(self.counts, np.int64)
        starts = offsets(counts)
        states = ranges(0, counts)[np.lexsort((-preference, np.repeat(starts[:-1], counts)))]
        if not self.tables:
            return states[starts[:-1]]
        ranked = [part.tolist() for part in np.split(states, starts[1:-1])]
        patience = 50.0
        while True:
            domains = [2**count - 1 for count in self.counts]
            if not self._propagate(domains, set(range(len(self.tables))), []):
                return None
            found = yield from self._descend(domains, ranked, patience)
            if found is not None:
                chosen = (
                    next(s for s in r if d >> s & 1) for r, d in zip(ranked, domains, strict=True)
                )
                return np.fromiter(chosen, np.int64) if found else None
            patience *= 1.3

    def _descend(
        self, domains: list[int], ranked: list[list[int]], patience: float
    ) -> Generator[None, None, bool | None]:
        """Whether the domains could be narrowed to a solution; None after too many failures."""

        def urgency(variable: int) -> tuple[float, int]:
            return domains[variable].bit_count() / self.failures[variable], variable

        agenda = sorted(urgency(v) for v, tables in enumerate(self.watching) if tables)
        trail: list[tuple[int, int]] = []
        choices: list[tuple[int, int, int]] = []
        while agenda:
            variable = heapq.heappop(agenda)[1]
            if domains[variable].bit_count() == 1:
                continue
            kept = 1 << next(s for s in ranked[variable] if domains[variable] >> s & 1)
            choices.append((mark := len(trail), variable, domains[variable] ^ kept))
            while True:
                if self._revisions > _REVISIONS_PER_YIELD:
                    self._revisions = 0
                    yield
                trail.append((variable, domains[variable]))
                domains[variable] = kept
                if self._propagate(domains, set(self.watching[variable]), trail):
                    break
                if not choices or (patience := patience - 1) < 0:
                    return None if choices else False
                mark, variable, kept = choices.pop()
                while len(trail) > mark:
                    undone, domains[undone] = trail.pop()
                    heapq.heappush(agenda, urgency(undone))
            for changed, _ in trail[mark:]:
                heapq.heappush(agenda, urgency(changed))
        return True

    def _propagate(
        self, domains: list[int], pending: set[int], trail: list[tuple[int, int]]
    ) -> bool:
        while pending:
            deadline.check()
            self._revisions += 1
            live, members = self.tables[index := pending.pop()]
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


def feasible_box(model: Model, guarded: Bools) -> Bools:
    """States for each variable, such that no `guarded` factor has a zero among their combinations,
    and that hold an assignment of positive weight. None at all if there is no such assignment."""
    structure, values = model.structure, model.host_flat()
    counts, starts = structure.variables.cardinalities, structure.variables.offsets
    whole = Factors(structure.scopes, counts, values)
    risky = np.flatnonzero(guarded & (run_sum(values == -np.inf, whole.sizes) > 0)).tolist()
    if not risky:
        return structure.allowed
    preference = np.where(structure.allowed, 0.0, -np.inf)
    evidence = Factors(
        whole.scopes + Scopes.singles(np.arange(len(counts))), counts, np.append(values, preference)
    )
    for index, scope in enumerate(whole.scopes):
        for axis, variable in enumerate(scope):
            rows = np.moveaxis(whole.table(index), axis, 0).reshape(counts[variable], -1)
            preference[starts[variable] : starts[variable + 1]] += logsumexp(rows, 1)
    box, assignment = np.zeros(starts[-1], bool), finish(SupportSearch(evidence).find(preference))
    if assignment is None:
        return box
    box[starts[:-1] + assignment] = True
    states = np.split(box, starts[1:-1])  # Views, so that widening one widens the box.
    watching: defaultdict[int, list[int]] = defaultdict(list)
    for index in risky:
        for variable in whole.scopes[index]:
            watching[variable].append(index)
    for variable in range(len(counts)):
        states[variable][:] = True
        safe = structure.allowed[starts[variable] : starts[variable + 1]].copy()
        for index in watching[variable]:
            scope = whole.scopes[index]
            part = np.moveaxis(
                whole.table(index)[np.ix_(*(states[v] for v in scope))], scope.index(variable), 0
            )
            safe &= (part > -np.inf).reshape(len(safe), -1).all(1)
        states[variable][:] = safe
    return box


def finish(search: Generator[None, None, Ints | None]) -> Ints | None:
    """The answer of `SupportSearch.find`, within a budget."""
    try:
        for _ in range(_MAX_YIELDS):
            next(search)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise TooLargeError("the search found no assignment of positive weight within its budget")
