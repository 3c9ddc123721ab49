"""Facial reduction: the entries that all consistent beliefs leave at 0, and the proof of it.

Zeros can leave the consistent beliefs no interior, as x ≤ y ≤ z ≤ x does. No finite multipliers are
then stationary, and messages close in like 1/t. Arc consistency does not see this.

Write the constraints as A b = 0. If some y on the links has Aᵀy ≤ 0, then ⟨Aᵀy, b⟩ = 0 forces b = 0
wherever Aᵀy < 0. A linear program finds the y that does so for the most entries, and that y is
checked here. Every assignment of positive weight is a consistent b, so none is lost.
"""

import math
import time
from typing import TYPE_CHECKING, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, Bools, Floats, Ints
from varinf._base.callback import on_host
from varinf._base.interrupts import interruptibly
from varinf._base.precision import any_traced, compiled
from varinf.functionals.functional import Functional
from varinf.functionals.point import Beliefs, Point
from varinf.functionals.regional import RegionFunctional
from varinf.functionals.stationarity import with_clusters
from varinf.operator.domains import LOG, MAX, SUM, largest
from varinf.operator.layout import Incidence

if TYPE_CHECKING:
    from scipy import sparse

_MOST_PIVOTS = 20_000
_MOST_PIVOTED_ENTRIES = 3e9
"""Pivots, and pivots times the matrix's entries: a few seconds of the simplex method. If it has not
ended by then nothing is removed, and the solvers must close in on the face by themselves."""
_ROUNDING = 1e-10
"""The most that Aᵀy may add up to where it should be 0. Removed entries hold no more mass."""
_LARGEST_PROOF = 1e3
"""Multipliers moved along a larger y would lose the digits that the residual needs."""
_DEAD = -0.5
"""Aᵀy is 0 at the entries that stay, and at most −1 at those that go."""
_DEPTHS = {64: 800.0, 32: 20.0}
"""In nats, by bits of precision: how far `Face.lifted` pushes a removed entry down. In 64 bits it
underflows. In 32, multipliers that large would be too coarse."""


class Face(NamedTuple):
    """A functional without the dead entries of `whole`, and the y that proves them dead.

    `seconds` is the time that the linear program took, or 0 under a transformation.
    """

    functional: Functional
    whole: Functional
    proof: Array | None = None
    seconds: float = 0.0

    def lifted(self, point: Point) -> Point:
        """A point of the face, with multipliers that suit the whole functional too.

        Moving them along y changes no belief that stays, and takes those removed to 0.
        """
        if self.proof is None:
            return point
        face = cast(RegionFunctional, self.functional)
        whole = cast(RegionFunctional, self.whole)
        return _lifted(face, whole.tables.clusters, self.proof, point)


def smallest_face(functional: Functional, wanted: Array = True, seconds: float = math.inf) -> Face:
    """Remove the dead entries, if the functional has dense tables. If Z = 0, its constant says so.

    Unless `wanted`, which may be traced, nothing is removed.
    """
    if not (functional.has_messages and functional.has_dense):
        return Face(functional, functional)
    functional = cast(RegionFunctional, functional)
    live = functional.live
    if not any_traced(live) and live.clusters.all():
        return Face(functional, functional)
    layout = functional.layout
    sizes = layout.region_sizes[: functional.operator.clusters.count]
    owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    given = (layout.incidence, owners, live, wanted, seconds)
    dtype = functional.constant.dtype
    elapsed = 0.0
    if any_traced(given):
        proof = on_host(_proof, (functional.operator.links.size,), dtype, *given)
    else:
        began = time.perf_counter()
        proof = interruptibly(lambda: _proof(*jax.tree.map(np.asarray, given))).astype(dtype)
        elapsed = time.perf_counter() - began
        if not proof.any():
            return Face(functional, functional, None, elapsed)
    tables, constant = _restricted(functional, proof)
    face = functional.with_tables(tables).replace(constant=constant)
    return Face(face, functional, proof, elapsed)


def _proof(
    incidence: Incidence, owners: Ints, live: Beliefs, wanted: Bools, seconds: Floats
) -> Floats:
    """y, which is all 0 if no entry is proved dead. `owners` has each entry's cluster."""
    from scipy import sparse

    entries, link_entries, sepset_entries = incidence
    nothing = np.zeros(len(sepset_entries))
    if not wanted:
        return nothing

    # A cluster that has no zeros of its own can agree with any beliefs, so it is left out.
    live_links = live.sepsets[sepset_entries]
    own_zeros = ~live.clusters
    own_zeros[entries[~live_links[link_entries]]] = False
    has_zeros = np.bincount(owners, own_zeros) > 0
    binding = np.zeros(len(sepset_entries), bool)
    binding[link_entries] = has_zeros[owners[entries]]
    binding &= live_links
    if not binding.any():
        return nothing

    links = len(sepset_entries)
    sums = sparse.csr_array((np.ones(len(entries)), (link_entries, entries)), (links, len(owners)))
    copies = sparse.csr_array(
        (np.ones(links), (np.arange(links), sepset_entries)), (links, len(live.sepsets))
    )
    constraints = sparse.hstack([sums, -copies], format="csr")[:, np.concatenate(live)]
    proof = nothing.copy()
    proof[binding] = _best_proof(constraints[binding], float(seconds))

    # The clusters left out lose whichever entries need a dead sepset entry.
    dead = copies.T @ proof > -_DEAD
    following = dead[sepset_entries] & live_links & ~binding
    if following.any():
        proof = (1 + np.bincount(sepset_entries[following]).max()) * proof - following

    slopes = constraints.T @ proof
    is_proof = np.abs(slopes[slopes > _DEAD]).sum() <= _ROUNDING and (slopes < _DEAD).any()
    return proof if is_proof and np.abs(proof).max() <= _LARGEST_PROOF else nothing


def _best_proof(constraints: "sparse.csr_array", seconds: float) -> Floats:
    """The multipliers of: minimise Σ shortfall, where b = 1 − shortfall + excess is consistent.

    Nothing normalises b, so every entry that can be positive can be 1 or more at once.
    """
    from scipy import sparse
    from scipy.optimize import linprog

    constraints = constraints[:, np.unique(constraints.indices)]
    ones = np.ones(constraints.shape[1])
    pivots = min(_MOST_PIVOTS, int(_MOST_PIVOTED_ENTRIES / constraints.nnz))
    found = linprog(
        np.concatenate([ones, 0 * ones]),
        A_eq=sparse.hstack([-constraints, constraints]),
        b_eq=-constraints @ ones,
        bounds=np.repeat([[0, 1], [0, np.inf]], len(ones), axis=0),
        method="highs-ds",
        options={"maxiter": pivots, "time_limit": seconds},
    )
    return found.eqlin.marginals if found.success else np.zeros(constraints.shape[0])


def _slopes(functional: RegionFunctional, proof: Array) -> Beliefs:
    """Aᵀy."""
    operator = functional.operator
    clusters, sepsets = (jnp.zeros(tables.size, proof.dtype) for tables in operator.regions)
    return Beliefs(operator.absorb(LOG, clusters, proof), operator.collect(SUM, sepsets, -proof))


@compiled
def _restricted(functional: RegionFunctional, proof: Array) -> tuple[Beliefs, Array]:
    """The tables with -inf at the dead entries. If Z = 0, only the constant changes."""
    slopes = _slopes(functional, proof)
    kept = [live & ~(slope < _DEAD) for live, slope in zip(functional.live, slopes, strict=True)]
    possible = functional.operator.clusters.sum(kept[0].astype(proof.dtype)).all()
    parts = zip(kept, functional.tables, strict=True)
    tables = Beliefs(*(jnp.where(mask | ~possible, table, -jnp.inf) for mask, table in parts))
    return tables, jnp.where(possible, functional.constant, -jnp.inf)


@compiled
def _lifted(face: RegionFunctional, whole_tables: Array, proof: Array, point: Point) -> Point:
    point = with_clusters(face, point)
    clusters = face.operator.clusters
    priced = face.operator.absorb(LOG, whole_tables, -point.multipliers.links)
    kept_top = clusters.reduce(MAX, jnp.where(face.live.clusters, priced, -jnp.inf))
    height = (priced - clusters.expand(kept_top)).max(initial=0)
    depth = _DEPTHS[jnp.finfo(proof.dtype).bits] * largest(face.counts.clusters)
    links = point.multipliers.links - (height + depth) * proof
    return point._replace(multipliers=point.multipliers._replace(links=links))
