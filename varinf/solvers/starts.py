"""Where a solver begins."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from varinf._base.errors import InputError
from varinf.functionals.functional import Beliefs, Functional, Multipliers, Point
from varinf.operator.domains import PLAIN
from varinf.solvers.solution import Solution

Start: TypeAlias = Solution | Point | Beliefs | str | int | None

_TILT = 0.02


def starting_point(functional: Functional, start: Start) -> Point:
    """The point that `solve`'s `start` argument stands for."""
    operator, dtype = functional.operator, functional.constant.dtype
    if isinstance(start, Beliefs):
        start = Point(start, Multipliers(np.zeros(operator.links.size, dtype)))
    if isinstance(start, Solution | Point):
        sizes = [np.shape(vector) for vector in (*start.beliefs, start.multipliers.links)]
        wanted = [(part.size,) for part in (operator.clusters, operator.sepsets, operator.links)]
        if sizes != wanted:
            raise InputError(f"the start is from other regions: sizes {sizes}, not {wanted}")
        return Point(start.beliefs, Multipliers(start.multipliers.links))
    # Mean field has no sepsets: its clusters are tilted instead.
    tilted = operator.sepsets if functional.conditionals is None else operator.clusters
    tilt = np.zeros(tilted.size)
    if start is None:
        # With no field, uniform beliefs are stationary even where they are a saddle. The tilt leans
        # all tables one way, which avoids domain walls, and each a little at random.
        tilt = np.random.default_rng(0).uniform(0, _TILT / 4, len(tilt))
        layout = functional.layout
        tilt[
            layout.sepset_starts if functional.conditionals is None else layout.cluster_starts
        ] += _TILT
    elif isinstance(start, int | np.integer) and start >= 0:
        tilt = np.random.default_rng(start).normal(size=len(tilt))
    elif start != "uniform":
        raise InputError(f"start must be a result, a seed or 'uniform', not {start!r}")
    beliefs = (
        np.exp(tilt).astype(dtype)
        if regions is tilted
        else np.broadcast_to(dtype.type(1), regions.size)
        for regions in operator.regions
    )
    return starting_point(functional, Beliefs(*beliefs))


def normalized(functional: Functional, start: Point) -> Point:
    """A start whose beliefs are distributions that are positive on just the live entries."""
    regions, tiny = functional.operator.regions, jnp.finfo(functional.constant.dtype).tiny
    # A belief that underflowed is no zero: no update could raise it again.
    beliefs = (
        segments.normalize(PLAIN, jnp.where(live, jnp.maximum(b, 1e6 * tiny), 0))
        for segments, b, live in zip(regions, start.beliefs, functional.live, strict=True)
    )
    return Point(Beliefs(*beliefs), start.multipliers)


def nudged(functional: Functional, start: Solution) -> Point:
    """A solution with the default tilt added, so that it does not stay put if it is now a
    saddle."""
    tilt = starting_point(functional, None).beliefs
    return Point(jax.tree.map(lambda b, t: b * t, start.beliefs, tilt), start.multipliers)
