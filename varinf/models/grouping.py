"""Groups of clusters within a model: their variables, their tables and their chains."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from varinf._base.arrays import Array, Ints, jax_leaves, namespace, offsets
from varinf._base.errors import InputError, TooLargeError
from varinf._base.memory import require
from varinf.graphs.scopes import Scopes
from varinf.graphs.structure import Structure
from varinf.graphs.variables import Name, Variables, listed
from varinf.groups.base import ClusterGroup

_BYTES_PER_ENTRY = 48
"""What uses a dense table holds it, a flat copy, and index maps in 64 bits."""
_BYTES_PER_STATE = 5
"""`evaluate` is given each variable's state at each entry of one table."""
_MAX_ENTRIES = 2**31
_MAX_AXES = 32
_SMALL_TABLE = 2**6
"""A table of up to this size costs less than a chain's hidden variables."""


class Bound(NamedTuple):
    """A group that has its `shape`, its scopes by index, and its clusters' places as given."""

    group: ClusterGroup
    scopes: Scopes
    clusters: Ints


def placed(
    structure: Structure, given: Sequence[tuple[int, ClusterGroup]]
) -> tuple[Structure, list[ClusterGroup]]:
    """A structure with further groups, and those groups with their shapes.

    Each is given with the number of the structure's factors that precede it.
    """
    scopes = structure.scopes
    groups = []
    places = []
    positions = []
    for factors_before, group in given:
        parts = list(_bound(group, structure.variables))
        stored = np.empty(group.count, np.int64)
        for part in parts:
            stored[part.clusters] = len(scopes) + np.arange(len(part.clusters))
            scopes += part.scopes
            groups.append(part.group)
        places.append(np.full(group.count, factors_before))
        positions.append(stored)
    wider = replace(
        structure,
        scopes=scopes,
        positions=np.insert(structure.positions, np.concatenate(places), np.concatenate(positions)),
        groups=(*structure.groups, *((group.count, len(group.shape)) for group in groups)),
    )
    return wider, groups


def _bound(group: ClusterGroup, variables: Variables) -> Iterator[Bound]:
    """The group on these variables. Clusters that differ in shape become groups of their own."""
    if not isinstance(group, ClusterGroup):
        raise InputError(f"expected a ClusterGroup, not a {type(group).__name__}")
    if getattr(group, "scopes", None) is None:
        raise InputError(f"{group.label} has no scopes: call ClusterGroup.__init__(self, scopes)")
    scopes = group.scopes.resolve(variables)
    if not scopes.arities.all():
        raise InputError(f"{group.label} has a cluster with no variable")
    for index in scopes.repeats()[:1]:
        names = listed(variables.spell(scopes[index]))
        raise InputError(f"{group.label} lists a variable twice in ({names})")
    shapes = Scopes(variables.cardinalities[scopes.members], scopes.arities)
    kinds = shapes.kinds()
    if kinds.any() and group.per_cluster is None:
        other = shapes[int(np.argmax(kinds > 0))]
        raise InputError(f"{group.label} has clusters of shapes {shapes[0]} and {other}")
    for kind in range(kinds.max(initial=-1) + 1):
        clusters = np.flatnonzero(kinds == kind)
        part = group
        if len(clusters) < group.count:
            _require_one_for_each(group)
            named = group.scopes.numbered(group.scopes.scopes.take(clusters), group.scopes.names)
            part = group.take(clusters).replace(scopes=named)
        part = part.replace(shape=shapes[clusters[0]])
        part.check()
        yield Bound(part, scopes.take(clusters), clusters)


def _require_one_for_each(group: ClusterGroup) -> None:
    for name, axes in (group.per_cluster or {}).items():
        values = getattr(group, name)
        if np.ndim(values) > axes and len(values) != group.count:
            raise InputError(f"{name} of {group.label} must be one for all, or one for each")


def dense_tables(groups: Sequence[ClusterGroup]) -> list[Array]:
    """Each group's log tables, or a refusal that names the largest group."""
    if not groups:
        return []
    largest = max(groups, key=lambda group: group.entries)
    entries = sum(group.entries for group in groups)
    job = f"forming the tables of {largest.label}"
    if entries >= _MAX_ENTRIES or max(len(group.shape) for group in groups) > _MAX_AXES:
        size = largest.entries.bit_length() - 1
        raise TooLargeError(f"{job}, which this needs, would take 2^{size} entries or more")
    states = len(largest.shape) * largest.entries // largest.count
    require(_BYTES_PER_ENTRY * entries + _BYTES_PER_STATE * states, job)
    tables = [namespace(*jax_leaves(group)).asarray(group.dense()) for group in groups]
    for group, own in zip(groups, tables, strict=True):
        if own.shape != (group.count, *group.shape):
            raise InputError(f"the tables of {group.label} have the wrong shape, {own.shape}")
    return tables


class SmallFactors(NamedTuple):
    """A model's groups as stacks of tables, over its variables and then hidden ones."""

    variables: Variables
    scopes: Scopes
    stacks: list[Array]


def small_factors(structure: Structure, groups: Sequence[ClusterGroup]) -> SmallFactors | None:
    """Chains where they are worth using, and tables for the rest. None if there is no chain."""
    names: list[Name] = []
    cardinalities = []
    scopes = []
    stacks = []
    whole = []
    for number, own in enumerate(structure.group_scopes):
        chain = _chain(groups[number], number, own, len(structure.variables) + len(names))
        if chain is None:
            whole.append(number)
            continue
        names += chain.names
        cardinalities.append(chain.cardinalities)
        scopes += chain.scopes
        stacks += chain.tables
    if not scopes:
        return None
    scopes += [structure.group_scopes[number] for number in whole]
    stacks += dense_tables([groups[number] for number in whole])
    joined = Scopes(
        members=np.concatenate([own.ravel() for own in scopes]),
        arities=np.concatenate([np.full(*own.shape) for own in scopes]),
    )
    variables = structure.variables.extended(names, np.concatenate(cardinalities))
    return SmallFactors(variables, joined, stacks)


class Chain(NamedTuple):
    """A group as small factors over its variables and hidden ones. Each has a stack of tables."""

    names: list[Name]
    cardinalities: Ints
    scopes: list[Ints]
    tables: list[Array]


def _chain(group: ClusterGroup, number: int, scopes: Ints, first_hidden: int) -> Chain | None:
    """The chain of the model's `number`-th group, if it has one that is worth using.

    The hidden variable `("group", number, cluster, k)` holds the state after k + 1 links.
    """
    if not group.defines("chain") or group.entries <= _SMALL_TABLE * group.count:
        return None
    links = group.chain()
    if links is None:
        return None
    count, arity = scopes.shape
    require(_BYTES_PER_ENTRY * count * sum(own[0].size for own in links), f"{group.label}'s chain")
    hidden = first_hidden + np.arange(count * (arity - 1)).reshape(count, -1)
    chain = Chain(
        names=[("group", number, cluster, k) for cluster in range(count) for k in range(arity - 1)],
        cardinalities=np.tile([table.shape[-1] for table in links[:-1]], count).astype(np.int64),
        scopes=[],
        tables=[],
    )
    for link, table in enumerate(links):
        before = hidden[:, max(link - 1, 0) : link]
        after = hidden[:, link : link + 1]
        chain.scopes.append(np.hstack([before, scopes[:, link : link + 1], after]))
        table = namespace(table).broadcast_to(table, (count, *table.shape[1:]))
        table = table if after.size else table[..., 0]
        chain.tables.append(table if before.size else table[:, 0])
    return chain


def log_weights_of_tables(stacks: Sequence[Array], scopes: Scopes, states: Array) -> Array:
    """Σ θ over stacks of dense tables, for each row of `states`."""
    xp = namespace(states, *stacks)
    total = xp.zeros(len(states))
    starts = scopes.offsets[offsets(np.array([len(stack) for stack in stacks], np.int64))]
    for stack, start, stop in zip(stacks, starts[:-1], starts[1:], strict=True):
        members = scopes.members[start:stop].reshape(len(stack), stack.ndim - 1)
        own = (states[:, variables] for variables in members.T)
        total = total + xp.asarray(stack)[(np.arange(len(stack))[None], *own)].sum(1)
    return total
