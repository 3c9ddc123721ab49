"""A model's tables placed on the regions, without the entries that zeros rule out."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, is_jax, namespace, run_sum, scatter_add
from varinf._base.precision import precise
from varinf._base.programs import Program
from varinf.functionals.point import Beliefs
from varinf.models.arc_consistency import live_entries
from varinf.models.model import Model
from varinf.operator.groups import ClusterGroup
from varinf.operator.layout import Layout, Placement
from varinf.operator.operator import Operator
from varinf.operator.pruning import traced_live_entries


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
    """On the host for NumPy tables, so that new values compile nothing."""
    values = model.flat()
    operator = layout.operator
    if is_jax(values):
        tables, constant = _place_on_device(operator, layout.factors, values)
    else:
        tables, constant = _summed(operator, layout.factors, values)
        if values.min(initial=0) == -np.inf:
            tables, constant = _pruned_on_host(layout, tables, constant)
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
    tables, constant = _summed(operator, factors, values)
    live = traced_live_entries(operator, *(table > -jnp.inf for table in tables))
    kept = [
        regions.sum(mask.astype(values.dtype))
        for regions, mask in zip(operator.regions, live, strict=True)
    ]
    return _restricted(tables, constant, Beliefs(*live), jnp.concatenate(kept).all())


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
