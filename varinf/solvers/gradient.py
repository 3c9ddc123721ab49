"""Direct optimisation: every direction comes from autodiff, and no message is passed."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from varinf._base.arrays import Array
from varinf._base.errors import InputError
from varinf.functionals.functional import Functional
from varinf.functionals.point import Beliefs, Point
from varinf.operator.padding import Padding
from varinf.solvers.base import Solver, require_choice, require_count, require_number
from varinf.solvers.direct.multipliers import MethodOfMultipliers
from varinf.solvers.direct.natural import NaturalAscent
from varinf.solvers.direct.optimizers import GivenOptimizer, NamedOptimizer, Optimizer, as_optimizer

PARAMETERIZATIONS = ("squares", "softmax")
PENALTIES = ("hellinger", "kl", "quadratic", "none")

_WEIGHT_WITH_OPTIMIZER = 10.0
"""The inner problem must be concave, which takes about a sepset's degree."""
_WEIGHT_IN_ONE_LOOP = 1.5
"""There the penalty only damps the multipliers, and more of it shortens every step."""
_MEMORY = 10


@dataclass(frozen=True)
class Gradient(Solver[Any]):
    """Climb the augmented Lagrangian by its gradient, with your optax optimiser or without one.

        x ← x + scale × optimizer(∇ₓ [J(b(x), λ) − weight × penalty])

    An optimiser's own step is applied times one scalar, which `trace.scale` records. The
    multipliers move once the inner problem is solved well enough, so a better optimiser finishes
    sooner. With no optimiser, natural-gradient steps and the multipliers share one loop, and are
    extrapolated from the last few steps. That is the quickest direct method here.

    Args:
        optimizer: any optax optimiser, or a `solvers.NamedOptimizer`. One with a line search is
            restarted whenever the multipliers move. If there is none, but a setting that only an
            optimiser has is given, it is Adam at 0.01; or momentum, with `natural`.
        adapt: cut the scalar after a step that made the objective worse, and let it regrow to 1.
            Otherwise it is always 1, as it is with a line search or the safeguard.
        dual: an optimiser for the multipliers, which is given the gaps as their gradient.
        parameterization: `"squares"`, b = t²/Σt², in which curvature is even up to the boundary; or
            `"softmax"`, whose gradients fade there. By default squares, or softmax with `natural`.
        natural: precondition by the Fisher metric, so that logits move by ∂J/∂b. With no optimiser,
            take such steps alone, with no extrapolation.
        penalty: with m = marg_s(b_a): `"hellinger"`, 2 Σ (√m − √b_s)²; `"kl"`,
            ½ Σ (m − b_s)(ln m − ln b_s); `"quadratic"`, ½ Σ (m − b_s)²; or `"none"`. By default
            Hellinger, or KL with the safeguard. The last two are for study, and seldom arrive.
        weight: the first strength of the penalty; by default 10, or 1.5 with no optimiser.
        rate: move the multipliers on a schedule, by rate × weight × the gaps. If only `period` is
            given it is 0.01, or 0.5 with a line search.
        period: the steps between those moves. If only `rate` or `dual` is given it is 1, or 20 with
            a line search.
        safeguard: limit each parameter's step to its mean gradient over the penalty's curvature,
            and keep to the schedule. The limit then decides the steps, and the optimiser hardly.
        memory: with no optimiser, the number of steps to extrapolate from; by default 10.

    Returns:
        A solver for any functional. Its work counts evaluations of the objective and its gradient.

    Example:
        >>> import optax, varinf as vi
        >>> bethe = vi.Bethe(vi.examples.misconception())
        >>> for solver in Gradient(), Gradient(optax.adam(1e-2)):
        ...     run = vi.solve(bethe, solver)
        ...     print(run.status, round(run.log_z, 6))
        converged 16.867026
        converged 16.867026

    Source:
        Hestenes (1969) and Powell (1969), on the Lagrangian of Koller and Friedman (2009), section
        11.2.1; Amari (1998); Anderson (1965).
    """

    optimizer: "GivenOptimizer | None" = None
    _: KW_ONLY
    adapt: bool = True
    dual: "GivenOptimizer | None" = None
    parameterization: str | None = None
    natural: bool = False
    penalty: str | None = None
    weight: Array | None = None
    rate: Array | None = None
    period: Array | None = None
    safeguard: bool = False
    memory: int | None = None

    leaves: ClassVar = ("optimizer", "dual", "weight", "rate", "period")
    unit: ClassVar[str] = "gradients"
    default_steps: ClassVar[int] = 50_000
    step_cost: ClassVar[float] = 5

    def __post_init__(self) -> None:
        for flag in ("adapt", "natural", "safeguard"):
            require_choice(self, flag, (False, True))
        require_choice(self, "parameterization", (None, *PARAMETERIZATIONS))
        require_choice(self, "penalty", (None, *PENALTIES))
        if self.weight is not None:
            require_number(self, "weight", lambda x: 0 < x < float("inf"), "positive")
        if self.rate is not None:
            require_number(self, "rate", lambda x: 0 <= x < float("inf"), "at least 0")
        if self.period is not None:
            require_count(self, "period", 1)
        if self.dual is not None:
            object.__setattr__(self, "dual", as_optimizer(self.dual, "dual"))
            if self.rate is not None:
                raise InputError("give rate or dual, not both: each sets the multipliers' step")
        object.__setattr__(self, "optimizer", self._chosen_optimizer())
        if self.memory is not None:
            require_count(self, "memory", 0)
            if self.optimizer is not None or self.natural:
                raise InputError("memory belongs to Gradient() with no optimiser and no `natural`")

    def _chosen_optimizer(self) -> Optimizer | None:
        if self.optimizer is not None:
            return as_optimizer(self.optimizer)
        settings = (self.dual, self.parameterization, self.penalty, self.rate, self.period)
        if self.adapt and not self.safeguard and all(given is None for given in settings):
            return None
        if self.natural:
            return NamedOptimizer("sgd", 0.1, momentum=0.9)
        return NamedOptimizer("adam", 1e-2)

    @property
    def name(self) -> str:
        words = [self.optimizer.name] if isinstance(self.optimizer, NamedOptimizer) else []
        if self.natural:
            words.insert(0, "natural")
        if not words:
            words.append("gradient" if self.optimizer is None else "optax")
        if self.safeguard:
            words.insert(0, "safeguarded")
        return "-".join(words)

    @property
    def method(self) -> MethodOfMultipliers | NaturalAscent:
        """The method that these settings choose, with every default filled in."""
        if self.optimizer is None:
            memory = _MEMORY if self.memory is None else self.memory
            weight = _WEIGHT_IN_ONE_LOOP if self.weight is None else self.weight
            return NaturalAscent(weight, memory=0 if self.natural else memory)
        return self._with(self.optimizer)

    def _with(self, optimizer: Optimizer) -> MethodOfMultipliers:
        usual_parameterization = "softmax" if self.natural else "squares"
        return MethodOfMultipliers(
            optimizer=optimizer,
            dual=self.dual,
            adapt=self.adapt,
            squares=(self.parameterization or usual_parameterization) == "squares",
            natural=self.natural,
            penalty=self.penalty or ("kl" if self.safeguard else "hellinger"),
            weight=_WEIGHT_WITH_OPTIMIZER if self.weight is None else self.weight,
            rate=self.rate,
            period=self.period,
            safeguard=self.safeguard,
        )

    def objective(self, functional: Functional, beliefs: Beliefs, multipliers: Array) -> Array:
        """The augmented Lagrangian that an optimiser climbs, at the first weight."""
        method = self._with(self.optimizer or NamedOptimizer("adam", 1e-2))
        return method.objective(functional, beliefs, multipliers, method.weight)

    def prepare(self, functional: Functional) -> Solver:
        functional.require_dense()  # It moves the cluster beliefs.
        return self

    def init(self, functional: Functional, start: Point) -> Any:
        return self.method.init(functional, start)

    def step(self, functional: Functional, state: Any) -> Any:
        return self.method.step(functional, state)

    def point(self, functional: Functional, state: Any) -> Point:
        return self.method.point(functional, state)

    def work(self, state: Any, steps: Array) -> Array:
        return self.method.work(state, steps)

    def scale(self, state: Any) -> Array:
        return self.method.scale(state)

    @property
    def work_cost(self) -> float:
        return self.step_cost

    def padded(self, padding: Padding) -> Solver | None:
        optimizers = [given for given in (self.optimizer, self.dual) if given is not None]
        return self if all(given.ignores_idle_entries for given in optimizers) else None

    def differentiable(self) -> Solver:
        method = self.method
        if isinstance(method, NaturalAscent) and not method.memory:
            return self
        raise InputError(
            "the steps of an optimiser or an extrapolation cannot be differentiated: give a "
            "tolerance or implicit=True, or use Gradient(natural=True)"
        )
