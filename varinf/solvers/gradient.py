"""Gradient ascent on the augmented Lagrangian, with any optax optimiser. It passes no messages."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from varinf._base.arrays import Array
from varinf._base.errors import InputError
from varinf.functionals.equations import lagrangian
from varinf.functionals.functional import Functional
from varinf.functionals.point import Beliefs, Multipliers, Point
from varinf.functionals.tangents import per_unit_mass
from varinf.operator.domains import PLAIN, SUM, log_or_zero
from varinf.solvers.base import Solver

PARAMETERIZATIONS = ("squares", "softmax")
PENALTIES = ("kl", "quadratic", "none")

_ADAM = optax.adam(1e-2)
_MOMENTUM = optax.sgd(0.1, momentum=0.9)
_SMOOTHING = 0.9
_LARGEST_LOG_RATIO = 5.0


class State(NamedTuple):
    """The parameters of the beliefs, λ_as, and what the optimiser and its safeguard remember."""

    parameters: Beliefs
    multipliers: Array
    optimizer: Any
    mean_gradient: Beliefs
    steps: Array
    evaluations: Array


@dataclass(frozen=True)
class Gradient(Solver):
    """The method of multipliers, with every direction taken from autodiff.

    The optimiser climbs

        J(b, λ) − weight × ½ Σ (m − b_s)(ln m − ln b_s),    m = marg_s(b_a),

    and the multipliers follow by λ ← λ + rate × weight × (ln m − ln b_s). The penalty is needed
    because F is convex in b_s off the constraints: plain ascent-descent circles or runs away.

    Args:
        optimizer: any optax optimiser; by default Adam, or momentum with `natural`. One with a line
            search, such as `optax.lbfgs()`, is restarted whenever the multipliers move.
        parameterization: `"squares"`, b = t²/Σt², in which curvature is even up to the boundary; or
            `"softmax"`, whose gradients fade there. By default squares, or softmax with `natural`.
        natural: precondition by the Fisher metric, so that logits move by ∂J/∂b.
        penalty: `"kl"` as above, `"quadratic"` for ½ Σ (m − b_s)², or `"none"`. Without `"kl"` the
            multipliers follow m − b_s. Only `"kl"` is known to arrive; the others are for study.
        weight: the strength of the penalty.
        rate: the multipliers' step; by default 0.01, or 0.5 with a line search.
        period: the steps between moves of the multipliers; by default 1, or 20 with a line search.
        safeguard: limit each parameter's step to its mean gradient over the penalty's curvature.
            Adam's step does not shrink with the gradient, so without this it never settles.
    """

    optimizer: optax.GradientTransformation | None = None
    _: KW_ONLY
    parameterization: str | None = None
    natural: bool = False
    penalty: str = "kl"
    weight: float = 10.0
    rate: float | None = None
    period: int | None = None
    safeguard: bool = True

    unit: ClassVar[str] = "gradients"
    default_steps: ClassVar[int] = 50_000

    @property
    def name(self) -> str:
        if self.optimizer is None:
            return "natural" if self.natural else "adam"
        return "gradient"

    def __post_init__(self) -> None:
        if self.parameterization not in (None, *PARAMETERIZATIONS):
            raise InputError(f"parameterization must be one of {PARAMETERIZATIONS}")
        if self.penalty not in PENALTIES:
            raise InputError(f"penalty must be one of {PENALTIES}")
        if not self.weight > 0 or (self.period is not None and self.period < 1):
            raise InputError("weight must be positive, and period at least 1")

    def objective(self, functional: Functional, beliefs: Beliefs, multipliers: Array) -> Array:
        """The augmented Lagrangian."""
        gap, pull = self._gaps(functional, beliefs)
        penalty = 0 if self.penalty == "none" else self.weight / 2 * jnp.sum(gap * pull)
        return lagrangian(functional, beliefs, Multipliers(multipliers)) - penalty

    def init(self, functional: Functional, start: Point) -> State:
        parameters = jax.tree.map(jnp.sqrt if self._squares else log_or_zero, start.beliefs)
        zeros, zero = jax.tree.map(jnp.zeros_like, parameters), jnp.zeros((), jnp.int32)
        return State(
            parameters,
            start.multipliers.links,
            self.transformation.init(parameters),
            zeros,
            zero,
            zero,
        )

    def point(self, functional: Functional, state: State) -> Point:
        return Point(self._beliefs(functional, state.parameters), Multipliers(state.multipliers))

    def work(self, state: State, steps: Array) -> Array:
        return state.evaluations

    def step(self, functional: Functional, state: State) -> State:
        def loss(parameters: Beliefs) -> Array:
            return -self.objective(
                functional, self._beliefs(functional, parameters), state.multipliers
            )

        parameters, searching = state.parameters, _searches(state.optimizer)
        if searching:
            value, gradient = optax.value_and_grad_from_state(loss)(
                parameters, state=state.optimizer
            )
        else:
            value, gradient = jax.value_and_grad(loss)(parameters)
        direction = self._natural(functional, state) if self.natural else gradient
        guarded = self.safeguard and not searching
        if guarded:  # The penalty is a barrier, and one spike would freeze an adaptive optimiser.
            direction = jax.tree.map(lambda g: jnp.clip(g, -self.weight, self.weight), direction)
        change, optimizer = optax.with_extra_args_support(self.transformation).update(
            direction, state.optimizer, parameters, value=value, grad=gradient, value_fn=loss
        )
        mean = optax.tree.update_moment(direction, state.mean_gradient, _SMOOTHING, 1)
        if guarded:
            limits = jax.tree.map(lambda g, c: jnp.abs(g) / c, mean, self._curvature(functional))
            change = jax.tree.map(lambda u, limit: jnp.clip(u, -limit, limit), change, limits)
        moved, evaluations = optax.apply_updates(parameters, change), 1

        period = self.period or (20 if searching else 1)
        due = (state.steps + 1) % period == 0
        rate = (0.5 if searching else 0.01) if self.rate is None else self.rate
        _, pull = self._gaps(
            functional, self._beliefs(functional, moved if searching else parameters)
        )
        pull = jnp.clip(pull, -_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)
        multipliers = state.multipliers + jnp.where(due, rate * self.weight * pull, 0)
        if searching:
            evaluations = optax.tree.get(optimizer, "num_linesearch_steps") + (
                state.steps % period == 0
            )
            optimizer = optax.tree.where(due, self.transformation.init(moved), optimizer)
        evaluations = (state.evaluations + evaluations).astype(jnp.int32)
        return State(moved, multipliers, optimizer, mean, state.steps + 1, evaluations)

    @property
    def transformation(self) -> optax.GradientTransformation:
        """The optimiser, with the default filled in."""
        return self.optimizer or (_MOMENTUM if self.natural else _ADAM)

    @property
    def _squares(self) -> bool:
        return self.parameterization == "squares" or not (self.parameterization or self.natural)

    def _beliefs(self, functional: Functional, parameters: Beliefs) -> Beliefs:
        return Beliefs(
            *(
                regions.normalize(PLAIN, jnp.where(live, t * t, 0))
                if self._squares
                else regions.softmax(jnp.where(live, t, -jnp.inf))
                for regions, t, live in zip(
                    functional.operator.regions, parameters, functional.live, strict=True
                )
            )
        )

    def _gaps(self, functional: Functional, beliefs: Beliefs) -> tuple[Array, Array]:
        """m − b_s on each link, and the same gap as the penalty measures it."""
        ours = functional.operator.marginalize(beliefs.clusters)
        theirs = functional.operator.select(beliefs.sepsets)
        gap = ours - theirs
        return gap, log_or_zero(ours) - log_or_zero(theirs) if self.penalty == "kl" else gap

    def _natural(self, functional: Functional, state: State) -> Beliefs:
        """The loss's gradient in the Fisher metric, which needs no division by a belief."""
        beliefs = self._beliefs(functional, state.parameters)
        slopes = jax.grad(self.objective, 1)(functional, beliefs, state.multipliers)
        slopes = per_unit_mass(functional, beliefs, slopes)
        parts = zip(
            functional.operator.regions,
            beliefs,
            slopes,
            state.parameters,
            functional.live,
            strict=True,
        )
        return Beliefs(
            *(
                (regions.expand(regions.sum(b * slope)) - slope)
                * live
                * (t / 2 if self._squares else 1)
                for regions, b, slope, t, live in parts
            )
        )

    def _curvature(self, functional: Functional) -> Beliefs:
        """About how sharply the objective bends along each parameter: more with each link."""
        operator = functional.operator
        ones = jnp.ones(operator.links.count, functional.constant.dtype)
        weight = self.weight if self._squares and not self.natural else self.weight / 4
        ends = (operator.link_clusters, operator.link_sepsets)
        return Beliefs(
            *(
                weight * (1 + regions.expand(SUM.segments(ones, end, regions.count)))
                for regions, end in zip(operator.regions, ends, strict=True)
            )
        )


def _searches(optimizer_state: Any) -> bool:
    """Whether an optimiser has a line search."""
    return optax.tree.get(optimizer_state, "num_linesearch_steps") is not None
