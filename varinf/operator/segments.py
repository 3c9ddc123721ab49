"""A flat vector cut into consecutive tables."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from varinf._base.arrays import Array, Ints
from varinf.operator.domains import MAX, PLAIN, SUM, Domain, Monoid, finite_or_zero, gather

DENSE_ENTRIES = 2**14
"""Like tables are handled as one dense array once they have this many entries between them."""
_MAX_RUNS = 4

STATIC = {"static": True}
"""Marks a dataclass field as part of a pytree's structure, not a leaf."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Segments:
    """A few dense `runs` of (count, size), then `ragged` tables, whose entries have `ids`."""

    runs: tuple[tuple[int, int], ...] = field(metadata=STATIC)
    ragged: int = field(metadata=STATIC)
    ids: Array

    @classmethod
    def of(cls, sizes: Ints) -> "Segments":
        """The segments of these sizes."""
        ends = [*(np.flatnonzero(np.diff(sizes))[:_MAX_RUNS] + 1).tolist(), len(sizes)][:_MAX_RUNS]
        runs, start = [], 0
        for end in ends if len(sizes) else ():
            if (end - start) * sizes[start] < max(
                DENSE_ENTRIES, sizes.sum() / 8
            ) and end - start < len(sizes):
                break
            runs.append((end - start, int(sizes[start])))
            start = end
        rest = sizes[start:]
        return cls(tuple(runs), len(rest), np.repeat(np.arange(len(rest), dtype=np.int32), rest))

    @property
    def count(self) -> int:
        """The number of tables."""
        return sum(count for count, _ in self.runs) + self.ragged

    @property
    def size(self) -> int:
        """The number of entries."""
        return sum(count * size for count, size in self.runs) + int(self.ids.shape[-1])

    def reduce(self, monoid: Monoid, values: Array) -> Array:
        """One value for each table."""
        parts, start = [], 0
        for count, size in self.runs:
            parts.append(monoid.runs(values[start : start + count * size], size))
            start += count * size
        if self.ragged or not parts:
            parts.append(monoid.segments(values[start:], self.ids, self.ragged))
        return jnp.concatenate(parts)

    def expand(self, values: Array) -> Array:
        """Each table's value at all its entries."""
        parts, start, values = [], 0, jnp.asarray(values)
        for count, size in self.runs:
            parts.append(
                jnp.broadcast_to(values[start : start + count, None], (count, size)).ravel()
            )
            start += count
        parts.append(gather(values[start:], self.ids) if self.ragged else values[:0])
        return jnp.concatenate(parts)

    def sum(self, values: Array) -> Array:
        """The sum of each table."""
        return self.reduce(SUM, values)

    def normalize(self, domain: Domain, values: Array) -> Array:
        """Each table scaled to sum to 1."""
        return domain.over(values, self.expand(domain.sum(values, self.reduce, self.expand)))

    def softmax(self, logs: Array) -> Array:
        """Each table of logs as a distribution."""
        return self.normalize(PLAIN, jnp.exp(self.shifted(logs)))

    def shifted(self, logs: Array) -> Array:
        """Each table of logs with its largest entry moved to 0."""
        return logs - self.expand(finite_or_zero(self.reduce(MAX, lax.stop_gradient(logs))))
