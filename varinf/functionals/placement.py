"""A model's tables placed on the regions, without the entries that zeros rule out."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, is_jax, namespace, run_sum, scatter_add
from varinf._base.precision import as_jax, is_near_host, precise
from varinf._base.programs import Program
from varinf.functionals.point import Beliefs
from varinf.models.arc_consistency import live_entries
from varinf.models.model import Model
from varinf.operator.domains import LOG
from varinf.operator.groups import MAX_DENSE_ENTRIES, ClusterGroup, GroupBlock
from varinf.operator.layout import Layout, Placement
from varinf.operator.operator import Operator
from varinf.operator.pruning import live_sepsets, traced_live_entries

_WORTH_A_SECOND_LOOK = 2**26
"""In bytes. A layout is known to fit in float32, and asking for the free memory takes time."""


class Placed(NamedTuple):
    """θ on the clusters and on the sepsets, and the log of the factors with no free variable."""

    groups: tuple[ClusterGroup, ...]
    sepsets: Array
    constant: Array


class Potentials(NamedTuple):
    """A model's flat log tables and `zero_potentials`, and those logs as they were placed."""

    logs: Array
    zeros: Array
    placed: Placed


def undefined_at_zeros(model: Model, placed: Placed) -> Placed:
    """With a derivative of NaN, and not a false 0, with respect to a potential that is 0."""
    nothing = model.undefined_at_zeros(0)
    return jax.tree.map(lambda leaf: leaf + nothing if leaf.dtype.kind == "f" else leaf, placed)


def place_tables(model: Model, layout: Layout) -> Placed:
    """On the host where it can see the tables, so that nothing is compiled."""
    operator = layout.operator
    if layout.memory.at(np.float64) > _WORTH_A_SECOND_LOOK:
        layout.memory.require(model.like_parameters(np.zeros(0)).dtype)
    if layout.graph.groups:
        groups = tuple(group.prepared() for group in model.groups)
        values = model.without_groups().flat()
        return _place_groups(operator, layout.factors, layout.excluded, values, groups)
    given = [stack for stack in model.tables if is_jax(stack)]
    if not given:
        tables, constant = _place_on_host(layout, model.flat())
    elif is_near_host(given):
        dtype = jnp.result_type(*given, float)
        tables, constant = _place_on_host(layout, model.host_flat())
        # Cut before they cross over, since slicing a JAX array compiles.
        parts = operator.tables_by_group(tables.clusters)
        parts, sepsets, constant = as_jax((parts, tables.sepsets, constant), dtype)
        pairs = zip(operator.maps, parts, strict=True)
        return Placed(tuple(own.group(part) for own, part in pairs), sepsets, constant)
    else:
        tables, constant = _place_on_device(operator, layout.factors, model.flat())
    return Placed(operator.dense_groups(tables.clusters), tables.sepsets, constant)


def _place_on_host(layout: Layout, values: Array) -> tuple[Beliefs, Array]:
    tables, constant = _summed(layout.operator, layout.factors, values)
    if values.min(initial=0) == -np.inf:
        return _pruned_on_host(layout, tables, constant)
    return tables, constant


def with_evidence(placed: Placed, layout: Layout, allowed: Array) -> Placed:
    """With zeros at the states that are not `allowed`, a mask over the states of all variables."""
    operator = layout.operator
    if layout.graph.groups or is_jax(placed.constant) or is_jax(allowed):
        return _with_evidence_on_device(operator, layout.states, placed, allowed)
    tables, constant = _masked(operator, layout.states, placed, allowed)
    tables, constant = _pruned_on_host(layout, tables, constant)
    return Placed(operator.dense_groups(tables.clusters), tables.sepsets, constant)


def _masked(
    operator: Operator, states: Placement, placed: Placed, allowed: Array
) -> tuple[Beliefs, Array]:
    """The tables that are in no group, and the constant, with the evidence in their regions."""
    xp = namespace(placed.constant, allowed)
    logs = xp.where(allowed, 0, -np.inf).astype(placed.constant.dtype)
    dense = placed.groups[len(operator.group_maps) :]
    clusters = xp.concatenate([group.dense().ravel() for group in dense])
    masks, constant = _summed(operator.without_groups, states, logs)
    tables = Beliefs(clusters + masks.clusters, placed.sepsets + masks.sepsets)
    return tables, placed.constant + constant


@precise
@Program
def _with_evidence_on_device(
    operator: Operator, states: Placement, placed: Placed, allowed: Array
) -> Placed:
    tables, constant = _masked(operator, states, placed, allowed)
    if operator.group_maps:
        blocks = cast(Sequence[GroupBlock], placed.groups[: len(operator.group_maps)])
        return _pruned_with_groups(operator, blocks, tables, constant)
    tables, constant = _pruned_on_device(operator, tables, constant)
    return Placed(operator.dense_groups(tables.clusters), tables.sepsets, constant)


def _summed(operator: Operator, factors: Placement, values: Array) -> tuple[Beliefs, Array]:
    split = operator.clusters.size
    flat = scatter_add(factors.targets, values[factors.sources], split + operator.sepsets.size + 1)
    return Beliefs(flat[:split], flat[split:-1]), flat[-1]


def _pruned_on_host(layout: Layout, tables: Beliefs, constant: Array) -> tuple[Beliefs, Array]:
    live = live_entries(*layout.incidence, *(table > -np.inf for table in tables))
    kept = run_sum(np.concatenate(live, dtype=int), layout.region_sizes)
    return _restricted(tables, constant, Beliefs(*live), kept.all())


@precise
@Program
def _place_on_device(
    operator: Operator, factors: Placement, values: Array
) -> tuple[Beliefs, Array]:
    return _pruned_on_device(operator, *_summed(operator, factors, values))


def _pruned_on_device(
    operator: Operator, tables: Beliefs, constant: Array
) -> tuple[Beliefs, Array]:
    live = traced_live_entries(operator, *(table > -jnp.inf for table in tables))
    kept = [
        regions.sum(mask.astype(constant.dtype))
        for regions, mask in zip(operator.regions, live, strict=True)
    ]
    return _restricted(tables, constant, Beliefs(*live), jnp.concatenate(kept).all())


@precise
@Program
def _place_groups(
    operator: Operator,
    factors: Placement,
    excluded: Array,
    values: Array,
    groups: tuple[ClusterGroup, ...],
) -> Placed:
    """On a factor graph. The groups' tables are not formed, so all pruning is through `send`."""
    tables, constant = _summed(operator.without_groups, factors, values)
    tables = tables._replace(sepsets=tables.sepsets.at[excluded].set(-jnp.inf))
    pairs = zip(operator.group_maps, groups, strict=True)
    return _pruned_with_groups(
        operator, [GroupBlock(*p, None, True) for p in pairs], tables, constant
    )


def _pruned_with_groups(
    operator: Operator, blocks: Sequence[GroupBlock], tables: Beliefs, constant: Array
) -> Placed:
    """`tables` are those of the clusters that are in no group, and of the sepsets."""
    maps = operator.group_maps
    dense = operator.without_groups
    senders = [own.converted(LOG) for own in (*blocks, *dense.dense_groups(tables.clusters))]
    live = live_sepsets(operator, *jax.lax.stop_gradient((senders, tables.sepsets)))
    possible = operator.sepsets.sum(live.astype(constant.dtype)).all()

    masks = operator.select(jnp.where(live, 0, -jnp.inf).astype(constant.dtype))
    *group_masks, dense_masks = jnp.split(masks, np.cumsum([own.link_size for own in maps]))
    live_clusters = dense.absorb(LOG, tables.clusters, dense_masks) != -jnp.inf
    tables, constant = _restricted(tables, constant, Beliefs(live_clusters, live), possible)
    fits = sum(block.group.entries for block in blocks) <= MAX_DENSE_ENTRIES
    blocks = [
        block.replace(live=mask if fits else None, possible=possible)
        for block, mask in zip(blocks, group_masks, strict=True)
    ]
    return Placed((*blocks, *dense.dense_groups(tables.clusters)), tables.sepsets, constant)


def _restricted(
    tables: Beliefs, constant: Array, live: Beliefs, possible: Array
) -> tuple[Beliefs, Array]:
    """With -inf at dead entries. If Z = 0 the constant says so, and the tables are left at 0."""
    xp = namespace(constant)
    restricted = (
        xp.where(possible, xp.where(mask, table, -np.inf), 0)
        for table, mask in zip(tables, live, strict=True)
    )
    return Beliefs(*restricted), xp.where(possible, constant, -np.inf)[()]
