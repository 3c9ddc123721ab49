"""A certificate that belief propagation converges, after Mooij and Kappen (2007).

Measure two messages' distance by the range of their log ratio. A sweep takes the distances d, one
for each link, to at most A d, where A follows the factor graph without turning back:

    A[(a, i), (b, j)] = N(a, i, j)    for j ∈ a ∖ i and b ∋ j, b ≠ a.

For a pairwise spin coupling N is tanh |J|. If A's spectral radius is below 1 there is one fixed
point, and n sweeps come within Aⁿ (I − A)⁻¹ d₀ of it, d₀ being the move of the first.
"""

from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from varinf._base.arrays import Floats, ranges, run_max
from varinf._base.errors import InputError
from varinf._base.memory import require
from varinf.diagnostics.dynamics import sweep
from varinf.diagnostics.regions import require_possible
from varinf.diagnostics.spectra import radius_of
from varinf.functionals import Bethe, Functional
from varinf.graphs.scopes import Scopes
from varinf.models.model import Model

_MAX_SWEEPS = 100_000


class Contraction(NamedTuple):
    """A's spectral radius; whether convergence was proved; and if so, the sweeps that suffice."""

    radius: float
    holds: bool
    sweeps: int | None


def contraction(model: Model, tol: float = 1e-9) -> Contraction:
    """Whether parallel, undamped BP on the factor graph must converge, and how soon.

    After `sweeps` sweeps from uniform messages, every message's log ratio to the fixed point's has
    a range of at most `tol`. The test is sufficient, not necessary. A table with a zero counts as
    coupling its variables fully.
    """
    if not tol > 0:
        raise InputError(f"tol must be positive, not {tol}")
    require_possible(bethe := Bethe(model))
    strengths, variables = _strengths(bethe), bethe.links[:, 1]

    def spread(d: Floats) -> Floats:
        return strengths @ (np.bincount(variables, d)[variables] - d)

    radius = 0.0 if bethe.layout.graph.is_forest else radius_of(spread, len(variables))
    # Any v > 0 with v − Av ≥ ½ is the proof, and bounds (I − A)⁻¹ 1 by 2v.
    v, first = np.ones(len(variables)), _first_move(bethe)
    for _ in range(0 if radius >= 1 else _MAX_SWEEPS):
        if (v - (image := spread(v)) >= 0.5).all():
            error = v * (first / (v - image)).max(initial=0)
            for sweeps in range(_MAX_SWEEPS):
                if error.max(initial=0) <= tol:
                    return Contraction(radius, True, sweeps)
                error = spread(error)
            return Contraction(radius, True, None)
        if (v := 1 + image).max() > 1e15:
            break
    return Contraction(radius, False, None)


def _first_move(bethe: Functional) -> Floats:
    logs, order = np.asarray(sweep(bethe), float), np.argsort(bethe.layout.link_starts)
    sizes = np.diff(bethe.layout.link_starts[order], append=len(logs))
    lowest = -run_max(np.where(logs == -np.inf, logs, -logs), sizes)
    return (run_max(logs, sizes) - lowest)[np.argsort(order)]


def _strengths(bethe: Functional) -> csr_array:
    """N(a, i, j) = tanh(¼ of the largest log cross ratio), between the links (a, i) and (a, j)."""
    layout, flat = bethe.layout, np.asarray(bethe.tables.clusters, float)
    clusters, counts = layout.graph.clusters, layout.structure.cardinalities
    kinds = Scopes(counts[clusters.members], clusters.arities).kinds()
    parts = [np.zeros((3, 0))]
    for kind in range(kinds.max(initial=-1) + 1):
        group = np.flatnonzero(kinds == kind)
        shape = counts[list(clusters[group[0]])]
        require(32 * len(group) * shape.prod() * shape.max(), "the contraction test")
        entries = ranges(layout.cluster_starts[group], np.full(len(group), shape.prod()))
        tables = flat[entries].reshape(len(group), -1)
        zeros = (tables == -np.inf).any(1)
        tables = np.where(zeros[:, None], 0, tables).reshape(len(group), *shape)
        for i, j in permutations(range(len(shape)), 2):
            t = np.moveaxis(tables, (i + 1, j + 1), (1, 2)).reshape(len(group), *shape[[i, j]], -1)
            ratios = t[:, :, None] - t[:, None]
            high, low = ratios.max(-1), ratios.min(-1)
            cross = np.max(
                [(high - np.roll(low, k, -1)).max((1, 2, 3)) for k in range(1, shape[j])], axis=0
            )
            first = clusters.offsets[group]
            parts.append(np.stack([np.where(zeros, 1, np.tanh(cross / 4)), first + i, first + j]))
    values, *ends = np.concatenate(parts, axis=1)
    return coo_array((values, np.array(ends, int)), shape=(len(bethe.links),) * 2).tocsr()
