"""What a solver is: frozen settings with `init`, `step` and `point`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from jax import lax

from varinf._base.arrays import Array
from varinf.functionals.functional import Functional, Point
from varinf.functionals.stationarity import residual

T = TypeVar("T")


class Solver(ABC):
    """How a functional is optimised. Subclass it as a frozen dataclass; `solve` owns the loop.

    A solver is a static argument of the compiled program, and its state is any pytree.
    """

    unit: ClassVar[str] = "steps"
    """What `work` counts."""
    default_steps: ClassVar[int] = 10_000
    check_every: ClassVar[int] = 20
    """The steps between residuals, unless `solve` is told otherwise."""

    @property
    def name(self) -> str:
        """How results label this solver."""
        return type(self).__name__

    def prepare(self, functional: Functional) -> tuple[Functional, "Solver"]:
        """Before anything is compiled: refuse a functional, or adapt it or the solver."""
        return functional, self

    @abstractmethod
    def init(self, functional: Functional, start: Point) -> Any:
        """The state at a starting point."""

    @abstractmethod
    def step(self, functional: Functional, state: Any) -> Any:
        """The next state."""

    @abstractmethod
    def point(self, functional: Functional, state: Any) -> Point:
        """The beliefs and multipliers that a state stands for."""

    def run(self, functional: Functional, state: Any, count: Array) -> tuple[Any, Array]:
        """`count` steps, and the residual after them."""
        state = lax.fori_loop(0, count, lambda _, state: self.step(functional, state), state)
        return state, residual(functional, *self.point(functional, state))

    def work(self, state: Any, steps: Array) -> Array:
        """The passes over the tables made so far, in `unit`."""
        return steps


def when(condition: Array, change: Callable[[T], T], value: T) -> T:
    """`change(value)` if the condition holds. Unlike `cond`, it is skipped under `vmap` too when
    no member of the batch needs it."""
    once = lax.while_loop(
        lambda s: s[0], lambda s: (s[0] & False, change(s[1])), (condition, value)
    )
    return once[1]  # type: ignore[no-any-return]
