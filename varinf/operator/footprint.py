"""The memory that a functional takes at its peak, while it is built or solved by messages.

The factors below were fitted to the measured peaks of dense blocks, ragged tables and groups.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from varinf._base.arrays import Floats, Ints
from varinf._base.errors import TooLargeError
from varinf._base.memory import require
from varinf.graphs.regions import RegionGraph

_FLOATS_PER_ENTRY = 4
"""The tables on the host, on the device, as plain numbers, and one temporary."""
_FLOATS_PER_LINK_ENTRY = 17
"""The messages, the start, the verdict, and the judge's temporaries."""
_FLOATS_PER_PAIR = 2
"""A ragged cluster's entry is gathered once for each of its links."""
_FLOATS_PER_BELIEF = 25
"""For a solver that moves the cluster beliefs themselves, as Adam does."""
_BYTES_PER_INDEX = 24
"""Two maps in 32 bits, which are built in 64."""
_BYTES_PER_LINK = 100
"""The region graph and its arrangement."""
_LARGEST_LOG2_SIZE = 200
"""Sizes are capped here before they are added up, so that the sum is finite."""
_MAX_INDICES = 2**31


class Memory(NamedTuple):
    """Bytes of indices, and a number of floats."""

    index_bytes: float
    floats: float

    def at(self, dtype: DTypeLike) -> float:
        """The bytes at this precision."""
        return self.index_bytes + np.dtype(dtype).itemsize * self.floats

    def require(self, dtype: DTypeLike, job: str = "this functional") -> None:
        """Refuse the job if it would not fit."""
        require(self.at(dtype), job)


def require_cluster_beliefs(entries: int, dtype: DTypeLike, solver: str) -> None:
    """Refuse a solver that holds its own cluster beliefs, if they would not fit."""
    Memory(0, _FLOATS_PER_BELIEF * entries).require(dtype, f"the solver {solver}")


class Sizes(NamedTuple):
    """The entries of each region of a graph, as floats, which cannot overflow."""

    graph: RegionGraph
    entries: Floats

    @classmethod
    def of(cls, graph: RegionGraph, log2_sizes: Floats, groups: Sequence[Ints] = ()) -> "Sizes":
        """The clusters of the `groups` have no entries."""
        entries = np.exp2(np.minimum(log2_sizes, _LARGEST_LOG2_SIZE))
        for members in groups:
            entries[members] = 0
        return cls(graph, entries)

    def _pairs(self) -> Floats:
        """For each link, the entries of its cluster."""
        return self.entries[self.graph.links[:, 0]]  # type: ignore[no-any-return]

    def _placed(self) -> float:
        homes = self.graph.homes
        return float(self.entries[homes[homes >= 0]].sum())

    def _link_entries(self) -> float:
        return float(self.entries[len(self.graph.clusters) + self.graph.links[:, 1]].sum())

    def require_indices(self) -> None:
        """Refuse vectors that 32 bits cannot index; for their memory, if that is lacking too."""
        total = self.entries.sum()
        if total * (len(self.graph.links) + len(self.graph.homes) + 1) < _MAX_INDICES:
            return
        most = max(self._pairs().sum() + self._placed(), self._link_entries(), total)
        if most >= _MAX_INDICES:
            self.memory().require(np.float32)
            raise TooLargeError(f"this functional needs {most:.3g} indices; the limit is 2^31")

    def memory(self, in_blocks: Ints | None = None) -> Memory:
        """The clusters that are `in_blocks` need no indices for their links."""
        links = self.graph.links
        pairs = self._pairs()
        if in_blocks is not None and len(in_blocks):
            is_ragged = np.ones(len(self.graph.clusters), bool)
            is_ragged[in_blocks] = False
            pairs = pairs[is_ragged[links[:, 0]]]
        return Memory(
            index_bytes=_BYTES_PER_INDEX * (pairs.sum() + self._placed())
            + _BYTES_PER_LINK * len(links),
            floats=_FLOATS_PER_ENTRY * self.entries.sum()
            + _FLOATS_PER_LINK_ENTRY * self._link_entries()
            + _FLOATS_PER_PAIR * pairs.sum(),
        )
