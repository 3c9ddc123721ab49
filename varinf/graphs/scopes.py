"""Lists of scopes as arrays, and the index maps between their tables.

Tables are row-major and laid end to end in one flat vector. Every routine here is vectorised
over scopes, so its cost in Python does not grow with their number.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise

import numpy as np

from varinf._base.arrays import Bools, Ints, offsets, ranges


@dataclass(frozen=True, eq=False)
class Scopes:
    """A list of tuples of variable indices: `members` holds them end to end."""

    members: Ints
    arities: Ints

    @classmethod
    def of(cls, scopes: Iterable[Sequence[int]]) -> "Scopes":
        """From Python sequences."""
        scopes = list(scopes)
        return cls(
            np.fromiter(chain.from_iterable(scopes), np.int64),
            np.fromiter(map(len, scopes), np.int64),
        )

    @classmethod
    def rows(cls, scopes: Ints) -> "Scopes":
        """From the rows of a matrix."""
        return cls(scopes.astype(np.int64).ravel(), np.full(len(scopes), scopes.shape[1]))

    @classmethod
    def singles(cls, variables: Ints) -> "Scopes":
        """One scope for each variable."""
        return cls.rows(variables[:, None])

    def __len__(self) -> int:
        return len(self.arities)

    def __getitem__(self, index: int) -> tuple[int, ...]:
        index = range(len(self))[index]
        return tuple(self.members[self.offsets[index] : self.offsets[index + 1]].tolist())

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        members = tuple(self.members.tolist())
        return (members[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def __add__(self, other: "Scopes") -> "Scopes":
        return Scopes(
            np.concatenate([self.members, other.members]),
            np.concatenate([self.arities, other.arities]),
        )

    @cached_property
    def offsets(self) -> Ints:
        """Where each scope starts in `members`."""
        return offsets(self.arities)

    @property
    def owners(self) -> Ints:
        """The scope that each member belongs to."""
        return np.repeat(np.arange(len(self)), self.arities)

    def take(self, chosen: Ints | Bools) -> "Scopes":
        """The scopes at these indices, or where this mask holds."""
        arities = self.arities[chosen]
        if len(self) and self.arities.min() == self.arities.max() > 0:
            return Scopes(self.members.reshape(len(self), -1)[chosen].ravel(), arities)
        return Scopes(self.members[ranges(self.offsets[:-1][chosen], arities)], arities)

    def within(self, kept: Bools) -> "Scopes":
        """Each scope without the variables that are not `kept`."""
        stays = kept[self.members]
        if stays.all():
            return self
        return Scopes(self.members[stays], np.bincount(self.owners[stays], minlength=len(self)))

    def sorted(self) -> "Scopes":
        """Each scope with its variables in increasing order."""
        base = self.members.max(initial=0) + 1
        return Scopes(np.sort(self.owners * base + self.members) % base, self.arities)

    def log2_sizes(self, cardinalities: Ints) -> np.ndarray:
        """The log of each table's size, which cannot overflow as `sizes` can."""
        return np.bincount(self.owners, np.log2(cardinalities)[self.members], len(self))

    def sizes(self, cardinalities: Ints) -> Ints:
        """The number of entries in each table."""
        sizes = np.ones(len(self), np.int64)
        filled = self.arities > 0
        if filled.any():
            starts = self.offsets[:-1][filled]
            sizes[filled] = np.multiply.reduceat(cardinalities[self.members], starts)
        return sizes

    def strides(self, cardinalities: Ints) -> Ints:
        """How far a step of each member's state moves in its table."""
        strides = np.ones(len(self.members), np.int64)
        for back in range(1, self.arities.max(initial=0)):
            after = self.offsets[1:][self.arities > back] - back
            strides[after - 1] = strides[after] * cardinalities[self.members[after]]
        return strides

    def locate(self, parts: "Scopes") -> Ints:
        """Where each member of `parts[i]` stands in `members`, within this list's scope i."""
        base = self.members.max(initial=0) + 1
        keys = self.owners * base + self.members
        order = np.argsort(keys, kind="stable")
        return order[np.searchsorted(keys[order], parts.owners * base + parts.members)]

    def repeats(self) -> Ints:
        """The scopes that list a variable twice."""
        owners = self.owners
        return owners[1:][(np.diff(self.sorted().members) == 0) & (np.diff(owners) == 0)]

    def kinds(self) -> Ints:
        """A number for each scope, 0 upward by first appearance, shared by equal scopes."""
        if len(self) and self.arities.min() == self.arities.max() > 0:
            rows = self.members.reshape(len(self), -1)
            if (rows[1:] == rows[:-1]).all():
                return np.zeros(len(self), np.int64)
        # A key is the scope as digits. Keys are renumbered before they could overflow.
        keys = self.arities.copy()
        base = self.members.max(initial=0) + 1
        for position in range(self.arities.max(initial=0)):
            if keys.max() > 2**62 // base:
                keys = np.unique(keys, return_inverse=True)[1]
            longer = self.arities > position
            keys *= base
            keys[longer] += self.members[self.offsets[:-1][longer] + position]
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first))[inverse]

    def smallest_holders(self, cardinalities: Ints) -> Ints:
        """For each variable, the first smallest scope that holds it, or -1."""
        owners = self.owners
        unset = np.iinfo(np.int64).max
        keys = np.full(len(cardinalities), unset)  # A key orders by size, and then by index.
        np.minimum.at(keys, self.members, self.sizes(cardinalities)[owners] * len(self) + owners)
        return np.where(keys == unset, -1, keys % max(len(self), 1))


def project(wholes: Scopes, parts: Scopes, cardinalities: Ints, starts: Ints) -> Ints:
    """For each entry of each table `wholes[i]`, the entry of `parts[i]` that agrees with it.

    `parts[i]` lies within `wholes[i]` and its table begins at `starts[i]`. Gathering with the
    result broadcasts the parts' tables; adding up by it marginalises the wholes'.
    """
    if np.array_equal(wholes.members, parts.members):
        return ranges(starts, wholes.sizes(cardinalities))
    strides = np.zeros(len(wholes.members), np.int64)
    strides[wholes.locate(parts)] = parts.strides(cardinalities)
    return _walk(wholes, cardinalities, strides, starts)


def placed_entries(
    regions: Scopes, homes: Ints, parts: Scopes, cardinalities: Ints
) -> tuple[Ints, Ints]:
    """Place each table `parts[i]` in the region `regions[homes[i]]`, which holds its variables.

    Returns:
        Pairs of an entry of the regions' flat tables and the entry of the parts' flat tables that
        agrees with it, as two arrays. Adding by the first multiplies the parts' log tables into
        the regions; adding by the second marginalises the regions' beliefs onto the parts.
    """
    sizes = regions.sizes(cardinalities)
    region_entries = ranges(offsets(sizes)[homes], sizes[homes])
    part_starts = offsets(parts.sizes(cardinalities))[:-1]
    return region_entries, project(regions.take(homes), parts, cardinalities, part_starts)


def factor_graph_links(scopes: Scopes, cardinalities: Ints) -> tuple[Ints, Ints, Ints]:
    """The links of the factor graph. A link entry is one state of one member of one scope.

    Returns:
        Pairs of an entry of the flat tables and a link entry that it sums into, as two arrays; and
        each link entry's place among the states of all variables.
    """
    members = Scopes.singles(scopes.members)
    entries, link_entries = placed_entries(scopes, scopes.owners, members, cardinalities)
    states = ranges(offsets(cardinalities)[scopes.members], cardinalities[scopes.members])
    return entries, link_entries, states


def kept_entries(scopes: Scopes, cardinalities: Ints, kept: Bools) -> Ints:
    """The entries of the flat tables that remain when only the `kept` states do.

    `kept` runs over the states of all variables, and leaves each at least one.
    """
    starts = offsets(scopes.sizes(cardinalities))[:-1]
    if kept.all():
        return np.arange(scopes.sizes(cardinalities).sum())
    counts = np.add.reduceat(kept, offsets(cardinalities)[:-1], dtype=np.int64)
    states = ranges(0, cardinalities)[kept]
    return _walk(scopes, counts, scopes.strides(cardinalities), starts, states)


def _walk(
    scopes: Scopes, counts: Ints, strides: Ints, starts: Ints, states: Ints | None = None
) -> Ints:
    """start + Σ stride × state for every joint state of each scope, one axis at a time.

    Scopes are aligned at their last axis. `states`, if given, lists the states that each variable
    runs through, in place of 0, 1, ...
    """
    index = starts
    sizes = np.ones(len(scopes), np.int64)
    first_state = offsets(counts)
    for back in range(scopes.arities.max(initial=0), 0, -1):
        present = scopes.arities >= back
        member = np.where(present, scopes.offsets[1:] - back, 0)
        variable = scopes.members[member]
        count = np.where(present, counts[variable], 1)
        stride = np.repeat(np.where(present, strides[member], 0), sizes)
        if states is None and (count == count[0]).all():
            index = (index[:, None] + stride[:, None] * np.arange(count[0])).ravel()
        else:
            copies = np.repeat(count, sizes)
            if states is None:
                state = ranges(0, copies)
            else:
                state = states[ranges(np.repeat(first_state[variable], sizes), copies)]
            index = np.repeat(index, copies) + np.repeat(stride, copies) * state
        sizes = sizes * count
    return index
