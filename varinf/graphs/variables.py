"""Names of variables and of their states."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import TypeAlias

import numpy as np

from varinf._base.arrays import Ints, offsets
from varinf._base.errors import InputError, TooLargeError

Name: TypeAlias = Hashable

MAX_STATES = 2**26
"""The most states that a model's variables may have between them."""


@dataclass(frozen=True, eq=False)
class Variables:
    """Variables 0..n-1 with their names. `labels` is None when states are just numbered."""

    names: Sequence[Name]
    cardinalities: Ints
    labels: tuple[Sequence[Name], ...] | None = None

    @classmethod
    def numbered(cls, cardinalities: Ints, names: Sequence[Name] | None = None) -> "Variables":
        """Variables whose states are 0, 1, ..., named by their index unless `names` is given."""
        names = range(len(cardinalities)) if names is None else names
        if len(empty := np.flatnonzero(cardinalities < 1)):
            raise InputError(f"variable {names[int(empty[0])]} has no states")
        if (total := cardinalities.sum(dtype=float)) > MAX_STATES:
            raise TooLargeError(f"the variables have {total:.0f} states; the limit is {MAX_STATES}")
        return cls(names, cardinalities.astype(np.int64))

    @classmethod
    def named(cls, states: Mapping[Name, int | Iterable[Name]]) -> "Variables":
        """Variables from a map of each name to its states' labels, or to their number."""
        labels = tuple(tuple(s) if isinstance(s, Iterable) else range(s) for s in states.values())
        counts = cls.numbered(np.array([len(s) for s in labels], float), tuple(states))
        for name, own in zip(states, labels, strict=True):
            if isinstance(own, tuple) and len(set(own)) < len(own):
                raise InputError(f"variable {name} lists a state twice: {_listed(own)}")
        return cls(counts.names, counts.cardinalities, labels)

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: Name) -> bool:
        return name in self._positions

    @cached_property
    def offsets(self) -> Ints:
        """Where each variable's states start in a vector over all states."""
        return offsets(self.cardinalities)

    @cached_property
    def _positions(self) -> dict[Name, int]:
        spelled: dict[Name, int] = {str(name): i for i, name in enumerate(self.names)}
        return spelled | {name: i for i, name in enumerate(self.names)}

    def index(self, name: Name) -> int:
        """The index of a variable. An integer name may be given as text."""
        if isinstance(self.names, range) and isinstance(name, int) and name in self.names:
            return name
        if name in self._positions:
            return self._positions[name]
        spelled = {str(known).casefold(): known for known in self.names[:10_000]}
        close = get_close_matches(str(name).casefold(), spelled, n=1, cutoff=0.75)
        hint = f"did you mean {spelled[close[0]]}?" if close else f"it has {_listed(self.names)}"
        raise InputError(f"the model has no variable {name}; {hint}")

    def states(self, variable: int) -> Sequence[Name]:
        """The labels of a variable's states, in table order."""
        return self.labels[variable] if self.labels else range(self.cardinalities[variable])

    def state(self, variable: int, label: Name) -> int:
        """The index of a state, given its label or, as an integer, that index."""
        states, name, text = self.states(variable), self.names[variable], str(label)
        if isinstance(states, range):
            matches = {int(text)} if text.isdecimal() and len(text) < 20 else set()
        elif label in states:
            return states.index(label)
        else:
            matches = {i for i, state in enumerate(states) if str(state) == text}
        if isinstance(label, int | np.integer):
            matches.add(int(label))
        matches = {i for i in matches if 0 <= i < len(states)}
        if len(matches) > 1:
            raise InputError(
                f"state {label} of variable {name} could be a label or an index; "
                f"give the label as text, one of {_listed(states)}"
            )
        if not matches:
            raise InputError(f"variable {name} has no state {label}; it has {_listed(states)}")
        return matches.pop()

    def indices(self, names: Iterable[Name]) -> tuple[int, ...]:
        """The indices of distinct variables."""
        scope = tuple(map(self.index, names))
        if len(set(scope)) < len(scope):
            raise InputError(f"a variable is listed twice in ({_listed(self.spell(scope))})")
        return scope

    def spell(self, scope: Iterable[int]) -> tuple[Name, ...]:
        """The names of these variables."""
        return tuple(self.names[i] for i in scope)


def _listed(names: Sequence[Name], most: int = 12) -> str:
    return ", ".join(map(str, names[:most])) + (", ..." if len(names) > most else "")
