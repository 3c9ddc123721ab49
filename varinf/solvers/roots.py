"""Stationarity as an equation g(z) = z, for Newton's method and for implicit derivatives.

Multipliers are not unique, but normalised log messages are. So z holds those, followed by the log
beliefs if the messages alone do not determine them. Dead entries are held at 0.
"""

import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf.functionals.functional import Beliefs, Functional, Point
from varinf.functionals.stationarity import Update, incoming_of, linearized, point_of
from varinf.operator.domains import LOG, finite_or_zero


def encode(functional: Functional, point: Point) -> Array:
    """The z of a point."""
    update = Update.of(linearized(functional, point.beliefs))
    messages = update.outgoing(incoming_of(functional, point.multipliers))
    logs = (jnp.log(jnp.maximum(b, jnp.finfo(b.dtype).tiny)) for b in point.beliefs)
    return _join(
        functional,
        messages,
        Beliefs(
            *(jnp.where(live, x, -jnp.inf) for live, x in zip(functional.live, logs, strict=True))
        ),
    )


def decode(functional: Functional, z: Array) -> Point:
    """The point that z stands for."""
    linear, messages, beliefs = _split(functional, z)
    point = point_of(linear, Update.of(linear).incoming(messages))
    return point if beliefs is None else point._replace(beliefs=beliefs)


def defect(functional: Functional, z: Array) -> Array:
    """g(z) − z, where g is one parallel, undamped update."""
    linear, messages, _ = _split(functional, z)
    update = Update.of(linear)
    outgoing = update.outgoing(incoming := update.incoming(messages))
    return (
        _join(functional, outgoing, Beliefs(update.clusters(incoming), update.sepsets(messages)))
        - z
    )


def _split(functional: Functional, z: Array) -> tuple[Functional, Array, Beliefs | None]:
    operator, live = functional.operator, functional.live
    messages = jnp.where(operator.select(live.sepsets), z[: operator.links.size], -jnp.inf)
    if functional.closed:
        return functional, messages, None
    parts = zip(
        operator.regions,
        live,
        jnp.split(z[operator.links.size :], [operator.clusters.size]),
        strict=True,
    )
    beliefs = Beliefs(*(regions.softmax(jnp.where(own, x, -jnp.inf)) for regions, own, x in parts))
    return linearized(functional, beliefs), messages, beliefs


def _join(functional: Functional, messages: Array, log_beliefs: Beliefs) -> Array:
    operator = functional.operator
    parts = [(operator.links, messages)]
    if not functional.closed:
        parts += zip(operator.regions, log_beliefs, strict=True)
    return jnp.concatenate([finite_or_zero(segments.normalize(LOG, x)) for segments, x in parts])
