"""Optax optimisers as the settings of a solver. Optax is imported only when one is traced."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, is_traced
from varinf._base.errors import InputError
from varinf._base.pytree import Pytree
from varinf.solvers.direct.descent import Descent

if TYPE_CHECKING:
    import optax

GivenOptimizer: TypeAlias = "optax.GradientTransformation | Optimizer"

_SURE_TO_RUN = {"adam": set(), "sgd": {"momentum"}, "lbfgs": {"memory_size"}}
"""These optimisers, with a rate and these arguments, need no trial, and so no import of optax."""
_IGNORES_IDLE_ENTRIES = frozenset(
    {"adabelief", "adadelta", "adagrad", "adam", "adamax", "adan", "amsgrad", "lbfgs", "lion"}
    | {"nadam", "radam", "rmsprop", "rprop", "sgd", "sign_sgd", "yogi"}
)
"""Parameters with no gradient do not change these optimisers' steps in the others."""


class Optimizer(Pytree, ABC):
    """An optax optimiser as a pytree."""

    @abstractmethod
    def build(self) -> "optax.GradientTransformation":
        """The optimiser itself."""

    @property
    def ignores_idle_entries(self) -> bool:
        """Whether it is known to take the same steps when a functional is padded."""
        return False

    def descent(self, adapt: bool) -> Descent:
        """Ready to take steps."""
        return Descent(self.build(), adapt)


class NamedOptimizer(Optimizer):
    """An optax optimiser by its name, with its real numbers as leaves.

    `optax.adam(0.1)` hides its rate in a function, so each one is compiled anew. Here a new rate
    compiles nothing.

    Args:
        name: a function of `optax`, such as `"adam"`.
        learning_rate: its first argument. None leaves that to the function.
        seed: for an optimiser that takes a `key` or a `seed`. Others ignore it.
        arguments: its other arguments. All but the real numbers are part of the compiled program.

    Example:
        >>> import varinf as vi
        >>> adam = NamedOptimizer("adam", 0.01)
        >>> print(vi.solve(vi.Bethe(vi.examples.misconception()), vi.Gradient(adam)).status)
        converged
    """

    static = ("name", "fixed")

    def __init__(
        self, name: str, learning_rate: Array | None = None, *, seed: int = 0, **arguments: Any
    ) -> None:
        if not isinstance(name, str):
            raise InputError(f"expected the name of an optimiser in optax, not {name!r}")
        self.name = name
        self.learning_rate = _checked_rate(learning_rate)
        self.seed = seed
        self.numbers = {key: value for key, value in arguments.items() if _is_real(value)}
        self.fixed = tuple(sorted(item for item in arguments.items() if not _is_real(item[1])))
        is_complete = learning_rate is not None or name == "lbfgs"
        is_familiar = name in _SURE_TO_RUN and set(arguments) <= _SURE_TO_RUN[name]
        are_numbers = all(
            isinstance(value, int | float) and value > 0 for value in arguments.values()
        )
        if not (is_complete and is_familiar and are_numbers):
            _try_out(NamedOptimizer.build, self)

    def build(self) -> "optax.GradientTransformation":
        arguments = self.numbers | dict(self.fixed)
        source = random_argument(self.name)
        if source == "key":
            arguments["key"] = jax.random.key(self.seed)
        elif source == "seed":
            arguments["seed"] = self.seed
        rate = () if self.learning_rate is None else (self.learning_rate,)
        return _optax_function(self.name)(*rate, **arguments)

    @property
    def ignores_idle_entries(self) -> bool:
        return self.name in _IGNORES_IDLE_ENTRIES

    def __repr__(self) -> str:
        return f"NamedOptimizer({self.name!r}, {self.learning_rate})"


class _Wrapped(Optimizer):
    """An optimiser that the caller built.

    Attributes:
        captured: the traced values that its functions close over. As leaves, they tell `solve` that
            it is under a transformation.
    """

    static = ("transformation",)

    def __init__(self, transformation: "optax.GradientTransformation") -> None:
        self.transformation = transformation
        self.captured = _try_out(lambda _: transformation, None)

    def build(self) -> "optax.GradientTransformation":
        return self.transformation


def as_optimizer(given: object, role: str = "optimizer") -> Optimizer:
    """What a solver keeps of an optimiser. One that cannot run is refused, with the reason."""
    if isinstance(given, Optimizer):
        return given
    if not (hasattr(given, "init") and hasattr(given, "update")):
        reason = f"{role} must be an optax optimiser, such as optax.adam(1e-2), not {given!r}"
        if inspect.isfunction(given):
            reason = f"{role} is the function {given.__name__}: call it, as in optax.adam(1e-2)"
        raise InputError(reason)
    return _Wrapped(given)


def random_argument(name: str) -> str | None:
    """`"key"` or `"seed"`, if optax's optimiser of this name draws random numbers."""
    if name in _IGNORES_IDLE_ENTRIES:
        return None
    parameters = inspect.signature(_optax_function(name)).parameters
    return next((source for source in ("key", "seed") if source in parameters), None)


def _optax_function(name: str) -> Callable[..., "optax.GradientTransformation"]:
    import optax

    function = getattr(optax, name, None)
    if not callable(function) or inspect.isclass(function):
        raise InputError(f"optax has no optimiser named {name!r}")
    return function


def _try_out(build: Callable[[Any], Any], settings: Any) -> list[Array]:
    """Trace one step on a small problem, and return the traced values that it closed over."""

    def one_step(settings: Any, start: Array) -> Array:
        descent = Descent(build(settings), adapt=False)
        return descent.step(lambda x: jnp.sum(x**2), descent.init(start)).parameters

    try:
        traced = jax.make_jaxpr(one_step)(settings, np.ones(3))
    except InputError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            "this optimiser cannot run on one vector, from the objective and its gradient alone: "
            f"{cause}"
        ) from error
    return [value for value in traced.consts if is_traced(value)]


def _is_real(value: object) -> bool:
    return isinstance(value, Real | jax.Array) and not isinstance(value, Integral)


def _checked_rate(rate: Array | None) -> Array | None:
    if rate is None or is_traced(rate):
        return rate
    is_number = isinstance(rate, Real) or getattr(rate, "shape", None) == ()
    if isinstance(rate, bool) or not is_number or not 0 <= rate < np.inf:
        raise InputError(f"learning_rate must be a number of at least 0, not {rate!r}")
    return float(rate)
