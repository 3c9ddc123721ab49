"""Stationarity as an equation g(z) = z, for Newton's method and for implicit derivatives.

Multipliers are not unique, but normalised log messages are. So z holds those, followed by the log
beliefs if the messages alone do not determine them. Dead entries are held at 0.
"""

import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf.functionals.functional import Functional
from varinf.functionals.point import Beliefs, Point
from varinf.functionals.stationarity import Update, incoming_of, point_of, with_clusters
from varinf.functionals.tangents import floored_log, linearized
from varinf.operator.domains import LOG, finite_or_zero


def encode(functional: Functional, point: Point) -> Array:
    """The z of a point."""
    update = Update.of(linearized(functional, point.beliefs))
    messages = update.outgoing(incoming_of(functional, point.multipliers))
    if functional.closed:
        return _join(functional, messages)
    parts = zip(functional.live, with_clusters(functional, point).beliefs, strict=True)
    logs = (jnp.where(live, floored_log(b), -jnp.inf) for live, b in parts)
    return _join(functional, messages, *logs)


def decode(functional: Functional, z: Array) -> Point:
    """The point that z stands for."""
    linear, messages, beliefs = _split(functional, z)
    point = point_of(linear, Update.of(linear).incoming(messages))
    return point if beliefs is None else point._replace(beliefs=beliefs)


def defect(functional: Functional, z: Array) -> Array:
    """g(z) − z, where g is one parallel, undamped update."""
    linear, messages, _ = _split(functional, z)
    update = Update.of(linear)
    incoming = update.incoming(messages)
    outgoing = update.outgoing(incoming)
    if functional.closed:
        return _join(functional, outgoing) - z
    return _join(functional, outgoing, update.clusters(incoming), update.sepsets(messages)) - z


def _split(functional: Functional, z: Array) -> tuple[Functional, Array, Beliefs | None]:
    """The functional's tangent at z, and the messages and beliefs in z."""
    operator = functional.operator
    messages, rest = jnp.split(z, [operator.links.size])
    messages = jnp.where(operator.select(functional.live_sepsets), messages, -jnp.inf)
    if functional.closed:
        return functional, messages, None
    logs = jnp.split(rest, [operator.clusters.size])
    parts = zip(operator.regions, functional.live, logs, strict=True)
    beliefs = Beliefs(
        *(regions.softmax(jnp.where(live, x, -jnp.inf)) for regions, live, x in parts)
    )
    return linearized(functional, beliefs), messages, beliefs


def _join(functional: Functional, *logs: Array) -> Array:
    """z, from the log messages and then any log beliefs."""
    operator = functional.operator
    parts = zip((operator.links, *operator.regions), logs, strict=False)
    return jnp.concatenate([finite_or_zero(tables.normalize(LOG, x)) for tables, x in parts])
