"""Solvers for forms of the problem that have no constraints, so any optimiser runs as it is."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import ClassVar, cast

from varinf._base.arrays import Array
from varinf._base.errors import InputError
from varinf.functionals.functional import Functional
from varinf.functionals.point import Point
from varinf.solvers.base import Solver, require_choice
from varinf.solvers.direct.descent import Descent, Iterate
from varinf.solvers.direct.optimizers import GivenOptimizer, NamedOptimizer, Optimizer, as_optimizer


@dataclass(frozen=True)
class Unconstrained(Solver[Iterate]):
    """An optimiser that minimises `loss` over one vector. A subclass says what the vector means."""

    optimizer: "GivenOptimizer | None" = None
    _: KW_ONLY
    adapt: bool = True

    leaves: ClassVar[tuple[str, ...]] = ("optimizer",)
    unit: ClassVar[str] = "gradients"
    default_steps: ClassVar[int] = 50_000
    step_cost: ClassVar[float] = 5

    def __post_init__(self) -> None:
        require_choice(self, "adapt", (False, True))
        given = NamedOptimizer("lbfgs") if self.optimizer is None else self.optimizer
        object.__setattr__(self, "optimizer", as_optimizer(given))

    @abstractmethod
    def loss(self, functional: Functional, parameters: Array) -> Array:
        """What the optimiser minimises."""

    @abstractmethod
    def encode(self, functional: Functional, start: Point) -> Array:
        """The vector for a starting point."""

    @abstractmethod
    def decode(self, functional: Functional, parameters: Array) -> Point:
        """The beliefs and multipliers that a vector stands for."""

    def init(self, functional: Functional, start: Point) -> Iterate:
        return self._descent().init(self.encode(functional, start))

    def step(self, functional: Functional, state: Iterate) -> Iterate:
        return self._descent().step(partial(self.loss, functional), state)

    def point(self, functional: Functional, state: Iterate) -> Point:
        return self.decode(functional, state.parameters)

    def work(self, state: Iterate, steps: Array) -> Array:
        return state.evaluations

    def scale(self, state: Iterate) -> Array:
        return state.scale

    def differentiable(self) -> Solver:
        raise InputError(
            "an optimiser's steps cannot be differentiated: give a tolerance, or implicit=True"
        )

    def _descent(self) -> Descent:
        return cast(Optimizer, self.optimizer).descent(self.adapt)
