"""Message passing as a map, and the stability of its fixed points."""

import jax
import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array
from varinf._base.errors import InputError
from varinf._base.precision import compiled, in_float64
from varinf.diagnostics.regions import require_possible
from varinf.diagnostics.spectra import radius_of
from varinf.functionals import Functional, Point
from varinf.functionals.stationarity import Update
from varinf.models.results import Kind
from varinf.operator.domains import LOG
from varinf.solvers import Solution
from varinf.solvers.roots import defect, encode


@compiled
def sweep(functional: Functional, messages: Array | None = None) -> Array:
    """G_BP: one parallel, undamped update of normalised log messages, by default uniform."""
    update, operator = Update.of(functional), functional.operator
    messages = jnp.zeros((), functional.constant.dtype) if messages is None else messages
    messages = jnp.where(operator.select(functional.live.sepsets), messages, -jnp.inf)
    return operator.links.normalize(LOG, update.outgoing(update.incoming(messages)))


def spectral_radius(functional: Functional, at: Solution | Point, *, damping: float = 0) -> float:
    """That of the parallel update's Jacobian at a fixed point. Below 1, the update is drawn to it.

    For mean field, the update moves all beliefs at once. NaN if the iteration did not settle.

    >>> import varinf as vi
    >>> bethe = vi.Bethe(vi.examples.ising_grid(4, 0.3, torus=True))
    >>> round(spectral_radius(bethe, vi.solve(bethe)), 6)  # 3 tanh 0.3
    0.873938
    """
    require_possible(functional)
    if not 0 <= damping < 1:
        raise InputError(f"damping must be at least 0 and below 1, not {damping}")
    if functional.kind == Kind.EXACT and not functional.weighted:
        return float(damping)  # On a forest the Jacobian is nilpotent, which rounding would hide.
    with in_float64((functional.bare(), Point(at.beliefs, at.multipliers))) as (bare, point):
        z = _encode(bare, point)
        slope = _linearize(bare, z)
        return radius_of(lambda v: v + (1 - damping) * np.asarray(_apply(slope, v)), len(z))


_encode = jax.jit(encode)
_linearize = jax.jit(lambda functional, z: jax.linearize(lambda z: defect(functional, z), z)[1])
_apply = jax.jit(lambda linear, vector: linear(vector))
