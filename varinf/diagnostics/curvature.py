"""The Hessian of a functional along the beliefs that stay consistent."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import cg

from varinf._base.arrays import Array, Floats
from varinf._base.errors import InputError
from varinf._base.precision import in_float64
from varinf.diagnostics.regions import flat, require_possible, split
from varinf.diagnostics.spectra import DENSE_SIZE, Eigenvalues, extreme, matrix_of
from varinf.functionals import Beliefs, Functional, constraints, value

METRICS = ("fisher", "euclidean")
_FLAT = 1e-7
_PROJECTION_STEPS = 5000


class Curvature(NamedTuple):
    """Eigenvalues, largest first, each with its consistent direction of the beliefs.

    `kind` is what a stationary point with this Hessian is: a `"maximum"`, a `"saddle"`, or `"flat"`
    if the largest is within 1e-7 of 0. It is `"unknown"` if the iteration did not settle.
    """

    kind: str
    values: Floats
    directions: list[Beliefs]


def curvature(
    functional: Functional, beliefs: Beliefs, *, count: int = 1, metric: str = "fisher"
) -> Curvature:
    """The `count` largest eigenvalues of ∇²F on the constraints, from Hessian-vector products.

    In the `"fisher"` metric a change δ has length² Σ δ²/b, which keeps tiny beliefs from swamping
    the spectrum. The `"euclidean"` eigenvalues differ, but have the same signs.
    """
    require_possible(functional)
    if metric not in METRICS or count < 1:
        raise InputError(f"metric must be one of {METRICS}, and count at least 1")
    # A belief too small to invert lies on the boundary, and is held there like a zero.
    moving = flat(functional.live) * (flat(beliefs) > 1e-150)
    scale = moving * (np.sqrt(flat(beliefs)) if metric == "fisher" else 1)
    with in_float64((functional.bare(), beliefs, split(functional, scale))) as problem:

        def project(v: Floats, error: float = 1e-11) -> Floats:
            return np.asarray(_project(*problem, v * moving, error))

        def bend(v: Floats) -> Floats:
            return np.asarray(_bend(*problem, v))

        if len(scale) <= max(DENSE_SIZE, 2 * count + 2):
            inside, basis = np.linalg.eigh(matrix_of(project, len(scale)))
            basis = basis[:, inside > 0.5]
            values, vectors = np.linalg.eigh(basis.T @ matrix_of(bend, len(scale)) @ basis)
            found = Eigenvalues(values, basis @ vectors, True)
        elif (start := project(np.random.default_rng(0).normal(size=len(scale)))) @ start < 1e-12:
            found = Eigenvalues(np.zeros(0), np.zeros((len(scale), 0)), True)
        else:
            # The projection's null space has eigenvalue 0; the shift lifts what is wanted above it.
            shift = 1 + 2 * abs(start @ bend(start)) / (start @ start)
            found = extreme(
                lambda v: project(bend(p := project(v, 1e-9)) + shift * p), start, count, True
            )
            real = found.values > 1e-6 * shift
            found = Eigenvalues(found.values[real] - shift, found.vectors[:, real], found.converged)
        best = np.argsort(-found.values)[:count]
        broken = [np.abs(_gaps(*problem, v)).max(initial=0) for v in found.vectors.T[best]]
    top = found.values.max(initial=-np.inf)
    kind = "saddle" if top > _FLAT else "maximum" if top < -_FLAT else "flat"
    return Curvature(
        kind if found.converged and max(broken, default=0) < 1e-6 else "unknown",
        found.values[best],
        [split(functional, scale * vector) for vector in found.vectors.T[best]],
    )


def _change(scale: Beliefs, v: Array) -> Beliefs:
    parts = jnp.split(v, [len(scale.clusters)])
    return Beliefs(*(s * part for s, part in zip(scale, parts, strict=True)))


@jax.jit
def _bend(functional: Functional, beliefs: Beliefs, scale: Beliefs, v: Array) -> Array:
    beliefs = jax.tree.map(lambda b, s: jnp.where(s > 0, b, 0), beliefs, scale)
    product = jax.jvp(jax.grad(lambda b: value(functional, b)), (beliefs,), (_change(scale, v),))[1]
    return jnp.concatenate(
        [jnp.where(s > 0, s * p, 0) for s, p in zip(scale, product, strict=True)]
    )


@jax.jit
def _gaps(functional: Functional, beliefs: Beliefs, scale: Beliefs, v: Array) -> Array:
    """How a change breaks the constraints, each scaled to a row of about unit length."""
    gaps = jax.jvp(lambda b: constraints(functional, b), (beliefs,), (_change(scale, v),))[1]
    lengths = functional.operator.select(scale.sepsets)
    return jnp.concatenate([gaps.links / jnp.where(lengths > 0, lengths, 1), *gaps[1:]])


@jax.jit
def _project(
    functional: Functional, beliefs: Beliefs, scale: Beliefs, v: Array, error: Array
) -> Array:
    """The nearest change that keeps the constraints, by conjugate gradients."""

    def forward(v: Array) -> Array:
        return _gaps(functional, beliefs, scale, v)

    gaps, back = jax.vjp(forward, v)
    enough = error * jnp.linalg.norm(v)
    prices, _ = cg(lambda p: forward(*back(p)), gaps, tol=0, atol=enough, maxiter=_PROJECTION_STEPS)
    return v - back(prices)[0]
