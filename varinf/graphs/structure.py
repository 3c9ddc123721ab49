"""Everything about a model but its numbers."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from varinf._base.arrays import Bools, Ints, ranges
from varinf.graphs.scopes import Scopes
from varinf.graphs.variables import Variables


@dataclass(frozen=True, eq=False)
class Structure:
    """Variables, factor scopes and hard evidence. Compared by content, as `jit` needs.

    `scopes` is in storage order, where tables of one shape are adjacent; the factor that was given
    i-th is stored `positions[i]`-th. `observed` holds each variable's observed state, or -1.
    `groups` has the count and the arity of each group's clusters, which are stored last.
    """

    variables: Variables
    scopes: Scopes
    positions: Ints
    observed: Ints
    groups: tuple[tuple[int, int], ...] = ()

    @cached_property
    def table_scopes(self) -> Scopes:
        """The scopes of the factors that are in no group."""
        if not self.groups:
            return self.scopes
        count = len(self.scopes) - sum(count for count, _ in self.groups)
        return Scopes(
            self.scopes.members[: self.scopes.offsets[count]], self.scopes.arities[:count]
        )

    @cached_property
    def group_scopes(self) -> list[Ints]:
        """Each group's variables, `[cluster, link]`."""
        start = len(self.table_scopes.members)
        matrices = []
        for count, arity in self.groups:
            matrices.append(self.scopes.members[start : start + count * arity].reshape(-1, arity))
            start += count * arity
        return matrices

    @cached_property
    def without_groups(self) -> "Structure":
        """With just the factors that are in no group."""
        if not self.groups:
            return self
        positions = self.positions[self.positions < len(self.table_scopes)]
        return replace(self, scopes=self.table_scopes, positions=positions, groups=())

    @cached_property
    def released(self) -> "Structure":
        """Without the evidence on the groups' variables, which keep all their states."""
        members = self.scopes.members[len(self.table_scopes.members) :]
        if (self.observed[members] < 0).all():
            return self
        observed = self.observed.copy()
        observed[members] = -1
        return replace(self, observed=observed)

    @cached_property
    def cardinalities(self) -> Ints:
        """How many states the evidence leaves each variable."""
        return np.where(self.observed < 0, self.variables.cardinalities, 1)

    @cached_property
    def free(self) -> Bools:
        """Which variables are left to infer: those with more than one state."""
        return self.cardinalities > 1

    @cached_property
    def free_scopes(self) -> Scopes:
        """The factors' scopes over the free variables."""
        return self.scopes.within(self.free)

    @cached_property
    def allowed(self) -> Bools:
        """Over the states of all variables, which ones the evidence allows."""
        counts = self.variables.cardinalities
        observed = np.repeat(self.observed, counts)
        return (observed < 0) | (observed == ranges(0, counts))

    @cached_property
    def digest(self) -> bytes:
        """Equal just for equal structures."""
        digest = hashlib.sha1(repr((self.variables.names, self.variables.labels)).encode())
        if self.groups:
            digest.update(repr(self.groups).encode())
        scopes, counts = self.scopes, self.variables.cardinalities
        for array in (counts, self.observed, scopes.arities, self.positions, scopes.members):
            digest.update(np.ascontiguousarray(array).data)
        return digest.digest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Structure) and self.digest == other.digest)


class Structured(Protocol):
    """A model, as the graph routines see it."""

    @property
    def structure(self) -> Structure: ...
