"""A small operator padded to a standard size, so that many models share one compiled program.

The added clusters, sepsets and links form a component of their own. Each has one live entry, so
its belief is 1 and it adds nothing to F. Every other added entry is dead.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from varinf._base.arrays import Bools, Floats, Ints
from varinf.operator.layout import Layout
from varinf.operator.operator import Operator
from varinf.operator.ragged import RaggedMap
from varinf.operator.segments import Segments

LARGEST_PADDED = 100_000
"""From this many cluster entries on, a solve is long enough to repay a program of its own."""

_PAIRS = tuple(2**power for power in range(11, 20))
"""The sizes of the ragged classes. Below the first, a sweep's time is mostly fixed cost."""
_MANY_PAIRS = 2**14
"""From here on, like tables stay a block, and large tables get classes with few link entries."""
_PAIRS_PER_LINK_ENTRY = (2, 8)
"""Binary pairwise models have 2, and real networks 4 to 20."""
_LINK_ENTRY_COST = 3
"""A sweep passes over the link entries this many times as often as over the pairs."""
_BLOCK_PAIR_COST = 1 / 8
"""A block does without index arrays."""


class Tables(NamedTuple):
    """A number of tables, and of the entries in them."""

    count: int  # type: ignore[assignment]
    size: int

    def holds(self, real: Segments) -> bool:
        """Whether there is room to add a table, a live entry for each one added, and a dead one."""
        added = self.count - real.count
        return added > 0 and self.size - real.size > added


class SizeClass(NamedTuple):
    """A ragged operator's sizes. All follow from two, so that there are few classes."""

    pairs: int
    link_entries: int

    @property
    def clusters(self) -> Tables:
        return Tables(self.link_entries // 4, self.pairs // 2)

    @property
    def sepsets(self) -> Tables:
        return Tables(self.link_entries // 4, self.link_entries // 2)

    @property
    def links(self) -> Tables:
        return Tables(self.link_entries // 2, self.link_entries)

    @property
    def cost(self) -> int:
        return self.pairs + _LINK_ENTRY_COST * self.link_entries

    def holds(self, operator: Operator, pairs: int) -> bool:
        """Whether an operator with this many pairs fits, with a pair for each added link."""
        return (
            self.pairs - pairs >= self.links.count - operator.links.count
            and self.links.holds(operator.links)
            and self.clusters.holds(operator.clusters)
            and self.sepsets.holds(operator.sepsets)
        )


def _size_classes() -> Iterator[SizeClass]:
    for pairs in _PAIRS:
        for ratio in _PAIRS_PER_LINK_ENTRY[: 1 if pairs < _MANY_PAIRS else None]:
            yield SizeClass(pairs, pairs // ratio)


_CLASSES = sorted(_size_classes(), key=lambda size: size.cost)


@dataclass(frozen=True, eq=False)
class Padding:
    """A padded operator. Its cluster and sepset vectors begin with the real ones.

    Attributes:
        cluster_tables: θ at the added cluster entries, each 0 or -inf. `sepset_tables` likewise.
        sepset_counts: 1 − degree for each added sepset. Each added cluster counts 1.
        real_links: which entries of the link vector are real.
        cost: about the time of a sweep, in the time of one pair of a ragged operator.
    """

    operator: Operator
    cluster_tables: Floats
    sepset_tables: Floats
    sepset_counts: Floats
    real_links: slice | Bools
    cost: float


def padding_for(layout: Layout, least_pairs: int = 0) -> Padding | None:
    """The padding to the smallest class that fits; None if the layout is too large for any."""
    operator = layout.operator
    if operator.clusters.size >= LARGEST_PADDED:
        return None
    pairs = len(operator.rest.entries)
    pairs += sum(block.tables.size * len(block.links) for block in operator.blocks)
    if pairs >= _MANY_PAIRS and _is_uniform(operator):
        return _padded_block(operator)
    for size in _CLASSES:
        if size.pairs >= least_pairs and size.holds(operator, pairs):
            return _padded_ragged(layout, size)
    return None


def _padded_ragged(layout: Layout, size: SizeClass) -> Padding:
    real = layout.operator
    incidence = layout.incidence
    clusters = _Added(real.clusters, size.clusters)
    sepsets = _Added(real.sepsets, size.sepsets)
    links = _Added(real.links, size.links)

    # Added links join added clusters and sepsets in turn, live entry to live entry. The rest is
    # spread over the dead entries, since a scatter is slow where it hits one entry repeatedly.
    link_clusters = _cycle(0, clusters.count, links.count)
    link_sepsets = _cycle(0, sepsets.count, links.count)
    spare_pairs = size.pairs - len(incidence.entries) - links.count
    entries = [incidence.entries, clusters.first + link_clusters, clusters.dead(spare_pairs)]
    link_entries = [incidence.link_entries, links.live(), links.dead(spare_pairs)]
    spare_links = links.size - links.count
    copied = [incidence.sepset_entries, sepsets.first + link_sepsets, sepsets.dead(spare_links)]
    operator = Operator(
        blocks=(),
        rest=RaggedMap(
            clusters.segments(), size.link_entries, _joined(*entries), _joined(*link_entries)
        ),
        sepsets=sepsets.segments(),
        links=links.segments(),
        link_clusters=_joined(real.link_clusters, real.clusters.count + link_clusters),
        link_sepsets=_joined(real.link_sepsets, real.sepsets.count + link_sepsets),
        width=1,
        sepset_rows=_joined(*copied),
    )
    return Padding(
        operator,
        cluster_tables=clusters.log_tables(),
        sepset_tables=sepsets.log_tables(),
        sepset_counts=1.0 - np.bincount(link_sepsets, minlength=sepsets.count),
        real_links=slice(real.links.size),
        cost=size.cost,
    )


class _Added:
    """What is added to one vector: a live entry for each of `count` tables, then dead entries."""

    def __init__(self, real: Segments, padded: Tables) -> None:
        self.real = real
        self.first = real.size
        self.count = padded.count - real.count
        self.size = padded.size - self.first

    def live(self) -> Ints:
        return _cycle(self.first, self.count, self.count)

    def dead(self, length: int) -> Ints:
        return _cycle(self.first + self.count, self.size - self.count, length)

    def segments(self) -> Segments:
        real = self.real
        ids = _joined(_table_of_each_entry(real), _cycle(real.count, self.count, self.size))
        return Segments((), real.count + self.count, ids)

    def log_tables(self) -> Floats:
        logs = np.full(self.size, -np.inf)
        logs[: self.count] = 0
        return logs


def _table_of_each_entry(tables: Segments) -> Ints:
    counts, sizes = np.array(tables.runs, int).reshape(-1, 2).T
    dense = counts.sum()
    return np.concatenate([np.arange(dense).repeat(sizes.repeat(counts)), dense + tables.ids])


def _is_uniform(operator: Operator) -> bool:
    """Whether all clusters are one block, and all sepsets of one size."""
    one_block = len(operator.blocks) == 1 and not operator.rest.count
    return one_block and operator.sepsets.size == operator.sepsets.count * operator.width


def _padded_block(real: Operator) -> Padding:
    """Clusters and sepsets are both padded to one power of two, and all keep their shape."""
    (block,) = real.blocks
    count = 1 << max(block.count, real.sepsets.count).bit_length()
    padded = block._replace(count=count)
    degree = len(block.links)
    added_clusters = count - block.count
    added_sepsets = count - real.sepsets.count

    link_sepsets = np.empty((degree, count), np.int32)
    link_sepsets[:, : block.count] = real.link_sepsets.reshape(degree, -1)
    link_sepsets[:, block.count :] = _cycle(real.sepsets.count, added_sepsets, added_clusters)
    degrees = np.bincount(link_sepsets.ravel(), minlength=count)
    operator = Operator(
        blocks=(padded,),
        rest=real.rest,
        sepsets=Segments.uniform(count, real.width),
        links=Segments.uniform(degree * count, real.width),
        link_clusters=_cycle(0, count, degree * count),
        link_sepsets=link_sepsets.ravel(),
        width=real.width,
        sepset_rows=link_sepsets.ravel(),
    )
    return Padding(
        operator,
        cluster_tables=_first_live(added_clusters, block.tables.size // block.count),
        sepset_tables=_first_live(added_sepsets, real.width),
        sepset_counts=1.0 - degrees[real.sepsets.count :],
        real_links=np.repeat(operator.link_clusters < block.count, real.width),
        cost=_BLOCK_PAIR_COST * degree * padded.tables.size + operator.links.size,
    )


def _first_live(count: int, size: int) -> Floats:
    logs = np.full((count, size), -np.inf)
    logs[:, 0] = 0
    return logs.ravel()


def _cycle(first: int, period: int, length: int) -> Ints:
    """`length` numbers that count up from `first`, and start again after each `period`."""
    once = np.arange(first, first + min(period, length), dtype=np.int32)
    return once if length <= period else np.tile(once, -(-length // period))[:length]


def _joined(*parts: Ints) -> Ints:
    return np.concatenate(parts, dtype=np.int32)
