"""Message passing with Anderson acceleration."""

from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, NamedTuple, cast

import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf.functionals.functional import Functional
from varinf.functionals.point import Point
from varinf.functionals.regional import RegionFunctional
from varinf.functionals.stationarity import Update, point_of
from varinf.operator.domains import LOG, finite_or_zero, matmul
from varinf.solvers.base import (
    Solver,
    require_choice,
    require_count,
    require_damping,
    require_number,
)
from varinf.solvers.messages import Messages, log_messages, log_sepsets, require_closed
from varinf.solvers.schedules import SCHEDULES, Parallel, Schedule, make_schedule
from varinf.solvers.small_systems import solve_positive_definite

_RIDGE = 1e-10
"""Relative to its diagonal. Near a fixed point, the residuals' Gram matrix is singular."""
_LARGEST_LEAP = 2.0
"""In nats. Further than this, the update is far from linear."""
_SETBACK = 3.0
"""A residual this many times the least so far shows that the history misleads."""


class History(NamedTuple):
    """The last few values of the update g and of g − x, newest first.

    `count` of them are known, and `least` is the least ‖g − x‖ among those.
    """

    images: Array
    residuals: Array
    count: Array
    least: Array


class State(NamedTuple):
    """The log messages out of the clusters, and their history."""

    messages: Array
    history: History


@dataclass(frozen=True)
class Anderson(Solver[State]):
    """Sweeps whose log messages are extrapolated from earlier ones (Anderson 1965).

    A step is one sweep. Like `Newton`, it may stop at a saddle.

    Args:
        memory: how many earlier sweeps are used.
        damping: as for `FixedPoint`, and so are `schedule` and `share`.
    """

    memory: int = 5
    damping: Array = 0.5
    schedule: str | None = None
    _: KW_ONLY
    share: float = 0.05
    order: Schedule = field(default=Parallel(), init=False, repr=False, compare=False)

    leaves: ClassVar = ("damping", "order")
    name: ClassVar[str] = "anderson"
    unit: ClassVar[str] = "sweeps"
    step_cost: ClassVar[float] = 5
    implies_clusters: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_count(self, "memory", 1)
        require_damping(self)
        require_choice(self, "schedule", (None, *SCHEDULES))
        require_number(self, "share", lambda share: 0 <= share <= 1, "between 0 and 1")

    def prepare(self, functional: Functional) -> Solver:
        require_closed(functional, "Anderson")
        return self.replace(order=make_schedule(self.schedule, functional, self.share))

    def init(self, functional: Functional, start: Point) -> State:
        functional = cast(RegionFunctional, functional)
        logs = log_messages(functional, log_sepsets(functional, start), start)
        zeros = jnp.zeros((self.memory + 1, len(logs)), logs.dtype)
        history = History(zeros, zeros, jnp.zeros((), jnp.int32), jnp.full((), jnp.inf, logs.dtype))
        return State(functional.operator.links.normalize(LOG, logs), history)

    def step(self, functional: Functional, state: State) -> State:
        links = functional.operator.links
        old = state.messages
        swept = self.order.sweeps(Update.of(functional), Messages(old, old, old), 1, self.damping)
        # Entries count by their belief, or those on their way to zero would decide everything.
        weights = jnp.exp(links.normalize(LOG, swept.incoming + swept.outgoing) / 2)
        logs, history = extrapolate(
            state.history, finite_or_zero(old), finite_or_zero(swept.damped), weights
        )
        return State(links.normalize(LOG, jnp.where(old == -jnp.inf, old, logs)), history)

    def point(self, functional: Functional, state: State) -> Point:
        return point_of(functional, Update.of(functional).incoming(state.messages))


def extrapolate(history: History, x: Array, image: Array, weights: Array) -> tuple[Array, History]:
    """The mixture of recent images whose weighted residual is least. A setback forgets them."""
    size = jnp.linalg.norm(weights * (image - x))
    forget = size > _SETBACK * history.least
    history = History(
        images=jnp.concatenate([image[None], history.images[:-1]]),
        residuals=jnp.concatenate([(image - x)[None], history.residuals[:-1]]),
        count=jnp.where(forget, 1, history.count + 1),
        least=jnp.where(forget, size, jnp.minimum(size, history.least)),
    )
    images, residuals, count, _ = history
    known = (jnp.arange(1, len(images)) < count)[:, None]
    changes = jnp.where(known, (residuals[:-1] - residuals[1:]) * weights[None], 0)

    gram = matmul(changes, changes.T)
    limits = jnp.finfo(x.dtype)
    ridge = max(_RIDGE, 10 * limits.eps) * gram.diagonal() + limits.tiny**0.5
    mixture = solve_positive_definite(
        gram + jnp.diag(ridge), matmul(changes, weights * residuals[0])
    )

    leap = jnp.nan_to_num(matmul(mixture, images[1:] - images[:-1]))
    leap *= _LARGEST_LEAP / jnp.abs(leap).max(initial=_LARGEST_LEAP)
    return image + leap, history
