"""The method of multipliers, with an optax optimiser on the inner problem.

    maximise over b:   J(b, λ) − weight × penalty(m, b_s),    m = marg_s(b_a)
    then:              λ ← λ + rate × weight × (ln m − ln b_s)

The penalty is needed because F is convex in b_s off the constraints: plain ascent-descent circles
or runs away.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf.functionals.equations import lagrangian
from varinf.functionals.functional import Functional
from varinf.functionals.point import Beliefs, Multipliers, Point
from varinf.functionals.tangents import per_unit_mass
from varinf.operator.domains import log_or_zero
from varinf.solvers.base import Solver
from varinf.solvers.direct import coordinates
from varinf.solvers.direct.coordinates import joined, split
from varinf.solvers.direct.descent import Descent, Iterate, searches
from varinf.solvers.direct.optimizers import Optimizer

_INNER_ACCURACY = 0.3
"""The inner problem counts as solved once its gradient is below this share of the gaps."""
_WEIGHT_GROWTH = 1.5
"""The weight grows by this when the gaps have not fallen since the multipliers last moved."""
_MOST_WEIGHT_GROWTH = 30
"""Beyond this many times the first weight, the inner problem is too stiff to gain from more."""
_LARGEST_LOG_RATIO = 5.0
"""A belief that passes close to 0 must not throw its multiplier far."""
_SMOOTHING = 0.9
"""Of the mean gradient, to which the safeguard limits each step."""
_LOGIT_CURVATURE = 1 / 4
"""The most that a probability changes with its logit."""


class Schedule(NamedTuple):
    """The multipliers move by `rate` after every `period` steps."""

    rate: Array
    period: Array


_EVERY_STEP = Schedule(rate=0.01, period=1)
_AFTER_A_SEARCH = Schedule(rate=0.5, period=20)


class State(NamedTuple):
    """The optimiser's place, and the multipliers λ_as with what decides their next move.

    Attributes:
        dual: the place of the multipliers' own optimiser, if they have one.
        last_gap: the size of the gaps when the multipliers last moved.
        mean_gradient: for the safeguard, if it is on.
    """

    primal: Iterate
    multipliers: Array
    dual: Iterate | None
    weight: Array
    last_gap: Array
    mean_gradient: Array | None
    steps: Array


@dataclass(frozen=True)
class MethodOfMultipliers(Solver[State]):
    """What `Gradient` runs when it has an optimiser. It documents and checks these settings."""

    optimizer: Optimizer
    dual: Optimizer | None
    adapt: bool
    squares: bool
    natural: bool
    penalty: str
    weight: Array
    rate: Array | None
    period: Array | None
    safeguard: bool

    leaves: ClassVar = ("optimizer", "dual", "weight", "rate", "period")

    def objective(
        self, functional: Functional, beliefs: Beliefs, multipliers: Array, weight: Array
    ) -> Array:
        """The augmented Lagrangian."""
        penalty = weight * self._penalty(functional, beliefs)
        return lagrangian(functional, beliefs, Multipliers(multipliers)) - penalty

    def beliefs(self, functional: Functional, parameters: Array) -> Beliefs:
        """The beliefs that the optimiser's vector stands for."""
        to_beliefs = coordinates.from_roots if self.squares else coordinates.from_logits
        unscaled = split(functional, parameters / self._stretch(functional))
        return Beliefs(*map(to_beliefs, functional.operator.regions, functional.live, unscaled))

    def init(self, functional: Functional, start: Point) -> State:
        unscaled = (jnp.sqrt if self.squares else log_or_zero)(joined(start.beliefs))
        parameters = unscaled * self._stretch(functional)
        multipliers = start.multipliers.links
        return State(
            primal=self._descent().init(parameters),
            multipliers=multipliers,
            dual=None if self.dual is None else self.dual.descent(adapt=False).init(multipliers),
            weight=jnp.asarray(self.weight, parameters.dtype),
            last_gap=jnp.full((), jnp.inf, parameters.dtype),
            mean_gradient=jnp.zeros_like(parameters) if self.safeguard else None,
            steps=jnp.zeros((), jnp.int32),
        )

    def point(self, functional: Functional, state: State) -> Point:
        beliefs = self.beliefs(functional, state.primal.parameters)
        return Point(beliefs, Multipliers(state.multipliers))

    def work(self, state: State, steps: Array) -> Array:
        return state.primal.evaluations

    def scale(self, state: State) -> Array:
        return state.primal.scale

    def step(self, functional: Functional, state: State) -> State:
        moved = self._move_beliefs(functional, state)._replace(steps=state.steps + 1)
        beliefs = self.beliefs(functional, state.primal.parameters)
        if self.dual is not None:
            moved, changed = self._by_own_optimizer(functional, moved, beliefs)
        elif self.safeguard or self.rate is not None or self.period is not None:
            moved, changed = self._on_schedule(functional, moved, beliefs)
        else:
            moved, changed = self._when_solved(functional, moved, beliefs)
        return moved._replace(primal=self._descent().after_change(moved.primal, changed))

    def _move_beliefs(self, functional: Functional, state: State) -> State:
        def loss(parameters: Array) -> Array:
            beliefs = self.beliefs(functional, parameters)
            return -self.objective(functional, beliefs, state.multipliers, state.weight)

        before = state.primal
        direction = self._natural_gradient(functional, state) if self.natural else None
        if state.mean_gradient is None or searches(before):
            return state._replace(primal=self._descent().step(loss, before, direction))

        if direction is None:
            direction = jax.grad(loss)(before.parameters)
        # The KL penalty is a barrier, and one spike would freeze an adaptive optimiser.
        steepest = self.weight / self._stretch(functional)
        direction = jnp.clip(direction, -steepest, steepest)
        after = self._descent().step(loss, before, direction)
        mean = _SMOOTHING * state.mean_gradient + (1 - _SMOOTHING) * direction
        limit = jnp.abs(mean) / (1 if self.squares and not self.natural else _LOGIT_CURVATURE)
        move = jnp.clip(after.move, -limit, limit)
        after = after._replace(parameters=before.parameters + move, move=move)
        return state._replace(primal=after, mean_gradient=mean)

    def _when_solved(
        self, functional: Functional, state: State, beliefs: Beliefs
    ) -> tuple[State, Array]:
        """Move the multipliers if the inner problem is solved well enough."""
        ours, theirs = _both_ends(functional, beliefs)
        gap = 2 * jnp.linalg.norm(jnp.sqrt(ours) - jnp.sqrt(theirs))
        slopes = state.primal.gradient
        if not self.squares:  # As slopes in the beliefs' roots, which do not fade.
            slopes = 2 * slopes / jnp.sqrt(jnp.where(joined(beliefs) > 0, joined(beliefs), 1))
        solved = jnp.linalg.norm(slopes) < _INNER_ACCURACY * gap

        multipliers = state.multipliers + state.weight * self._pull(functional, beliefs)
        heavier = jnp.minimum(_WEIGHT_GROWTH * state.weight, _MOST_WEIGHT_GROWTH * self.weight)
        moved = state._replace(
            multipliers=jnp.where(solved, multipliers, state.multipliers),
            weight=jnp.where(solved & (gap >= state.last_gap), heavier, state.weight),
            last_gap=jnp.where(solved, gap, state.last_gap),
        )
        return moved, solved

    def _on_schedule(
        self, functional: Functional, state: State, beliefs: Beliefs
    ) -> tuple[State, Array]:
        """Move the multipliers after a fixed number of steps."""
        schedule = self._schedule(state)
        due = state.steps % schedule.period == 0
        change = schedule.rate * state.weight * self._pull(functional, beliefs)
        return state._replace(multipliers=state.multipliers + jnp.where(due, change, 0)), due

    def _by_own_optimizer(
        self, functional: Functional, state: State, beliefs: Beliefs
    ) -> tuple[State, Array]:
        """The multipliers descend J, whose slope in them is minus the gaps."""
        assert self.dual is not None and state.dual is not None
        pull = self._pull(functional, beliefs)
        due = state.steps % self._schedule(state).period == 0
        stepped = self.dual.descent(adapt=False).step(lambda x: -jnp.sum(x * pull), state.dual)
        dual = jax.tree.map(lambda new, old: jnp.where(due, new, old), stepped, state.dual)
        return state._replace(multipliers=dual.parameters, dual=dual), due

    def _schedule(self, state: State) -> Schedule:
        usual = _AFTER_A_SEARCH if searches(state.primal) else _EVERY_STEP
        return Schedule(
            rate=usual.rate if self.rate is None else self.rate,
            period=usual.period if self.period is None else self.period,
        )

    def _descent(self) -> Descent:
        return self.optimizer.descent(self.adapt and not self.safeguard)

    def _stretch(self, functional: Functional) -> Array:
        """Each link adds to a region's curvature. Parameters are stretched to even that out."""
        links = joined(coordinates.degrees(functional.operator, functional.constant))
        return jnp.sqrt(1 + self.weight * links)

    def _penalty(self, functional: Functional, beliefs: Beliefs) -> Array:
        if self.penalty == "none":
            return 0
        ours, theirs = _both_ends(functional, beliefs)
        if self.penalty == "hellinger":
            return 2 * jnp.sum((_root(ours) - _root(theirs)) ** 2)
        if self.penalty == "kl":
            return jnp.sum((ours - theirs) * (log_or_zero(ours) - log_or_zero(theirs))) / 2
        return jnp.sum((ours - theirs) ** 2) / 2

    def _pull(self, functional: Functional, beliefs: Beliefs) -> Array:
        """The gap on each link, as the penalty measures it."""
        ours, theirs = _both_ends(functional, beliefs)
        if self.penalty in ("quadratic", "none"):
            return ours - theirs
        ratios = log_or_zero(ours) - log_or_zero(theirs)
        return jnp.clip(ratios, -_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)

    def _natural_gradient(self, functional: Functional, state: State) -> Array:
        """The loss's gradient in the Fisher metric, which needs no division by a belief."""
        parameters = state.primal.parameters
        stretch = self._stretch(functional)
        beliefs = self.beliefs(functional, parameters)
        slopes = jax.grad(self.objective, 1)(functional, beliefs, state.multipliers, state.weight)
        slopes = per_unit_mass(functional, beliefs, slopes)
        parts = zip(functional.operator.regions, slopes, beliefs, strict=True)
        in_logits = jnp.concatenate([-tables.centred(slope, b) for tables, slope, b in parts])
        in_logits = jnp.where(joined(functional.live), in_logits, 0)
        return in_logits / stretch * (parameters / stretch / 2 if self.squares else 1)


def _both_ends(functional: Functional, beliefs: Beliefs) -> tuple[Array, Array]:
    """marg_s(b_a) and b_s on each link."""
    operator = functional.operator
    return operator.marginalize(beliefs.clusters), operator.select(beliefs.sepsets)


def _root(values: Array) -> Array:
    """√x, with a zero gradient where x is 0."""
    return jnp.where(values > 0, jnp.sqrt(jnp.where(values > 0, values, 1)), 0)
