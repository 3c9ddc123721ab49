"""From a point that is stationary in probabilities to one that is stationary in logs.

Two beliefs of 1e-12 and 1e-40 agree to any tolerance of a solver. But the diagnostics divide by
beliefs, so they need each one to a small relative error, even where it underflows.
"""

from typing import NamedTuple

import jax
import numpy as np
from scipy.sparse import linalg

from varinf._base.arrays import Array, Floats
from varinf._base.errors import InputError
from varinf._base.precision import in_float64
from varinf.diagnostics.regions import flat
from varinf.functionals import Beliefs, Functional, Point, linearized
from varinf.functionals.stationarity import Update, completed, incoming_of
from varinf.operator.domains import LOG
from varinf.solvers import Solution
from varinf.solvers.roots import decode, defect, encode

STATIONARY = 1e-7
"""The most that the update may move a log message at what counts as a fixed point."""
# Polishing that moves a belief further than this has found another point than the one given.
_SAME_POINT = 1e-4
# A run's distance from its fixed point is its residual over the rate of contraction.
_DISTANCE_PER_RESIDUAL = 100
# A run that did not converge, as with tol=0, is taken if it would have converged in float32.
_LARGEST_RESIDUAL = 1e-5
# On the boundary no log belief may grow by more than this in a sweep.
_LARGEST_GROWTH = 1e-5
# The rounding error of one update, as a share of the largest log message.
_ROUNDING = 2e-15
# Beyond a defect of one nat the update is far from linear, so sweeps go before Newton's method.
_NEARLY_LINEAR = 1.0
# Half-damped sweeps halve a defect as they pass it on, so a round mends a path of some 50 links.
_SWEEPS_PER_ROUND = 200
_ROUNDS = 4
# On the boundary logs can fall exponentially. Past this fall their rounding would spoil the rest.
_RUNAWAY = 1e5
# From a good start Newton's method needs three or four steps.
_NEWTON_STEPS = 8
_KRYLOV_BASIS = 100


class Polished(NamedTuple):
    """A fixed point of the update.

    Attributes:
        point: its beliefs and multipliers.
        state: what the update acts on: the normalised log messages, then any log beliefs.
        log_beliefs: laid out like `flat`, and finite even where a belief underflows.
        interior: False on the boundary, where some beliefs fall for ever and have no finite log.
    """

    point: Point
    state: Floats
    log_beliefs: Floats
    interior: bool


def require_fixed_point(
    functional: Functional, at: Solution | Point, tol: float = STATIONARY
) -> Polished:
    """As `polish`, but with an `InputError` that says why there is no fixed point."""
    if isinstance(at, Solution) and not (at.converged or at.residual <= _LARGEST_RESIDUAL):
        raise InputError(f"this needs a fixed point, but the run's status is {at.status}")
    polished = polish(functional, at, tol)
    if polished is None:
        raise InputError(
            "this needs a fixed point, but in logs the update still moves these beliefs, and no "
            "fixed point was found near them"
        )
    return polished


def polish(
    functional: Functional, at: Solution | Point, tol: float = STATIONARY
) -> Polished | None:
    """The fixed point that `at` is near, or None if none is found.

    It aims at an error of `tol` in every log message, and settles for `STATIONARY`.
    """
    allowed = _SAME_POINT
    if isinstance(at, Solution) and at.converged:
        allowed = max(allowed, _DISTANCE_PER_RESIDUAL * float(at.residual))

    with in_float64((functional.bare(), Point(at.beliefs, at.multipliers))) as (bare, given):
        probabilities = flat(functional.joints(given.beliefs))

        def if_near(state: Floats, interior: bool) -> Polished | None:
            point, log_beliefs = jax.device_get(_decode(bare, state))
            moves = flat(functional.joints(point.beliefs)) - probabilities
            if not _largest(moves) <= allowed:
                return None
            return Polished(point, state, flat(log_beliefs), interior)

        state = np.asarray(_encode(bare, given))
        limit = _RUNAWAY + _largest(state)
        for round_number in range(_ROUNDS):
            if round_number > 0 or _largest(_defect(bare, state)) < _NEARLY_LINEAR:
                root = _newton(bare, state, tol)
                polished = None if root is None else if_near(root, interior=True)
                if polished is not None:
                    return polished
            state = _swept(bare, state, _SWEEPS_PER_ROUND, limit)
            if not _largest(state) < limit:
                break

        before = if_near(state, interior=False)
        after = if_near(_swept(bare, state, 1, np.inf), interior=False)
    if before is None or after is None:
        return None
    live = flat(functional.live) > 0
    with np.errstate(invalid="ignore"):
        growth = after.log_beliefs[live] - before.log_beliefs[live]
    return after if growth.max(initial=0) <= _LARGEST_GROWTH else None


def jacobian(functional: Functional, state: Floats) -> linalg.LinearOperator:
    """That of the defect, the update minus the identity. To be used within `in_float64`."""
    slope = _linearize(functional, state)
    return linalg.LinearOperator(
        (len(state), len(state)), lambda v: np.array(_apply(slope, v.ravel())), dtype=float
    )


def _newton(functional: Functional, state: Floats, tol: float) -> Floats | None:
    """A root of the defect by Newton's method, or None if it does not arrive."""
    enough = max(tol, _ROUNDING * _largest(state))
    best = None
    least = STATIONARY
    for _ in range(_NEWTON_STEPS):
        gaps = np.asarray(_defect(functional, state))
        size = _largest(gaps)
        if size <= enough:
            return state
        if size <= least:
            best, least = state, size
        if not size < 1 / _ROUNDING:
            break
        slope = jacobian(functional, state)
        if not np.isfinite(slope @ gaps).all():
            break
        step, _ = linalg.gmres(
            slope, -gaps, rtol=1e-10, atol=enough / 2, restart=_KRYLOV_BASIS, maxiter=1
        )
        state = state + step
    return best


def _swept(functional: Functional, state: Floats, sweeps: int, limit: float) -> Floats:
    """The state after some half-damped sweeps, or as soon as a log in it passes the limit."""
    for _ in range(sweeps):
        if not _largest(state) < limit:
            break
        state = state + np.asarray(_defect(functional, state)) / 2
    return state


def _largest(values: Array) -> float:
    return float(np.abs(np.asarray(values)).max(initial=0))


@jax.jit
def _decode(functional: Functional, state: Array) -> tuple[Point, Beliefs]:
    """The point that a state stands for, and its log beliefs."""
    point = decode(functional, state)
    update = Update.of(linearized(functional, point.beliefs))
    incoming = incoming_of(functional, point.multipliers)
    operator = functional.operator
    point, _ = completed(functional, point)
    return point, Beliefs(
        operator.clusters.normalize(LOG, update.clusters(incoming)),
        operator.sepsets.normalize(LOG, update.sepsets(update.outgoing(incoming))),
    )


_encode = jax.jit(encode)
_defect = jax.jit(defect)
_linearize = jax.jit(lambda functional, z: jax.linearize(lambda z: defect(functional, z), z)[1])
_apply = jax.jit(lambda linear, vector: linear(vector))
