"""What every result shares: the kind of its ln Z, and tables looked up by name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from varinf._base.arrays import Array, Ints, namespace, register_pytree
from varinf.graphs.scopes import Scopes
from varinf.graphs.structure import Structure
from varinf.graphs.variables import Name


class Kind(StrEnum):
    """What a figure says about the true ln Z."""

    EXACT = "exact"
    LOWER = "lower"
    UPPER = "upper"
    ESTIMATE = "estimate"


@dataclass(frozen=True, eq=False, repr=False)
class Marginals(Mapping[Any, Array]):
    """Each variable's distribution by name. `flat` holds them end to end on its last axis."""

    structure: Structure
    flat: Array

    def __getitem__(self, name: Name) -> Array:
        variables = self.structure.variables
        try:
            index = variables.index(name)
        except ValueError as error:
            raise KeyError(str(error)) from None
        return self.flat[..., variables.offsets[index] : variables.offsets[index + 1]]

    def __iter__(self) -> Iterator[Name]:
        return iter(self.structure.variables.names)

    def __len__(self) -> int:
        return len(self.structure.variables)

    def __repr__(self) -> str:
        return repr(dict(self)) if len(self) <= 50 else f"Marginals({len(self)} variables)"


register_pytree(
    Marginals,
    lambda marginals: ((marginals.flat,), marginals.structure),
    lambda structure, leaves: Marginals(structure, *leaves),
)


@dataclass(frozen=True, eq=False, repr=False)
class Tables(Sequence[Array]):
    """The beliefs of a list of clusters or sepsets, each with an axis for every variable.

    `flat` holds only the entries that the evidence allows; table i starts at `starts[i]`.
    """

    structure: Structure
    regions: Scopes
    starts: Ints
    flat: Array

    @property
    def scopes(self) -> list[tuple[Name, ...]]:
        """The variables of each table, by name."""
        return [self.structure.variables.spell(scope) for scope in self.regions]

    def __len__(self) -> int:
        return len(self.regions)

    def __getitem__(self, index: int | slice) -> Array:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        structure = self.structure
        scope = list(self.regions[index])
        start = self.starts[index]
        shape = structure.cardinalities[scope]
        batch = self.flat.shape[:-1]
        table = self.flat[..., start : start + shape.prod()].reshape((*batch, *shape))
        # An observed variable's other states are put back as zeros, before and after its own.
        before = np.maximum(structure.observed[scope], 0)
        after = structure.variables.cardinalities[scope] - shape - before
        if not (before + after).any():
            return table
        padding = [(0, 0)] * len(batch) + list(zip(before, after, strict=True))
        return namespace(table).pad(table, padding)

    def __repr__(self) -> str:
        return f"Tables({len(self)} beliefs)"
