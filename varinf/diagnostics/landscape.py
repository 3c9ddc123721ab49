"""The shape of a functional: its stationary points, and its values along a line or a plane."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from varinf._base.arrays import Array, Floats
from varinf._base.errors import InputError
from varinf._base.precision import compiled
from varinf.diagnostics.curvature import curvature
from varinf.diagnostics.dynamics import spectral_radius
from varinf.diagnostics.polytopes import local_polytope
from varinf.diagnostics.regions import flat, require_possible
from varinf.functionals import Beliefs, Functional, constraints, value
from varinf.solvers import Newton, Solution, Solver, solve_batch

_CONSISTENT = 1e-6


class Stationary(NamedTuple):
    """A stationary point, the starts that reached it, its `Curvature.kind`, and its
    `spectral_radius`, below 1 if parallel undamped messages are stable there."""

    solution: Solution
    starts: int
    kind: str
    radius: float


class FixedPoints(NamedTuple):
    """Distinct stationary points by falling ln Z, and the starts that reached none."""

    points: list[Stationary]
    unconverged: int


def fixed_points(
    functional: Functional,
    solver: Solver | None = None,
    *,
    count: int = 16,
    seed: int = 0,
    apart: float = 1e-4,
    **options: Any,
) -> FixedPoints:
    """Solve from the uniform start and `count` random ones; there may be further points.

    Args:
        functional: what is optimised.
        solver: by default `Newton`, which also stops at saddles.
        count: the random starts, from `seed` upward.
        seed: the first of their seeds.
        apart: points differ if some belief does by this much.
        options: for `solve`.
    """
    require_possible(functional)
    starts: list[Any] = ["uniform", *range(seed, seed + count)]
    runs = solve_batch([functional] * len(starts), solver or Newton(), starts=starts, **options)
    groups: list[list[Solution]] = []
    for run in sorted((run for run in runs if run.converged), key=lambda run: -run.log_z):
        for group in groups:
            if np.abs(flat(run.beliefs) - flat(group[0].beliefs)).max(initial=0) < apart:
                group.append(run)
                break
        else:
            groups.append([run])
    points = [
        Stationary(
            run,
            1 + len(rest),
            curvature(functional, run.beliefs).kind,
            spectral_radius(functional, run),
        )
        for run, *rest in groups
    ]
    return FixedPoints(points, len(runs) - sum(map(len, groups)))


class Section(NamedTuple):
    """The steps along each direction, and F at each combination; NaN where a belief is negative."""

    steps: list[Floats]
    values: Floats


def section(
    functional: Functional,
    centre: Beliefs,
    *directions: Beliefs,
    steps: int | Sequence[Floats] = 41,
) -> Section:
    """F(centre + Σ t × direction), along one direction or two.

    A direction must keep the beliefs consistent, as those of `curvature` do, and as the difference
    of two fixed points does. `steps` gives the values of t for each; or their number, and they then
    span the polytope on each axis.
    """
    require_possible(functional)
    if len(directions) not in (1, 2):
        raise InputError("a section takes one direction or two")
    if not local_polytope(functional, centre, _CONSISTENT).inside:
        raise InputError("the centre's beliefs are not consistent")
    for direction in directions:
        links, *sums = constraints(functional, direction)
        worst = np.abs(np.concatenate([links, *(total + 1 for total in sums)])).max(initial=0)
        if not worst < _CONSISTENT * np.abs(flat(direction)).max(initial=0):
            raise InputError("a direction is zero, or does not keep the beliefs consistent")
    if isinstance(steps, int):
        steps = [np.linspace(*_reach(flat(centre), flat(d)), steps) for d in directions]
    axes = [np.asarray(axis, float) for axis in steps]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    values = _values(functional, centre, directions, grid.reshape(-1, len(directions)))
    return Section(axes, np.asarray(values).reshape(grid.shape[:-1]))


def _reach(centre: Floats, direction: Floats) -> tuple[float, float]:
    """How far each way before a belief is zero."""
    back, on = ((centre[s * direction > 0] / -direction[s * direction > 0]) for s in (1, -1))
    return back.max() * (1 - 1e-9), on.min() * (1 - 1e-9)


@compiled
def _values(
    functional: Functional, centre: Beliefs, directions: tuple[Beliefs, ...], grid: Array
) -> Array:
    def at(t: Array) -> Array:
        def move(b: Array, *along: Array) -> Array:
            return b + sum(t[k] * d for k, d in enumerate(along))

        return value(functional, jax.tree.map(move, centre, *directions))

    return jax.lax.map(at, grid)
