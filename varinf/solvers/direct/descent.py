"""One step of any optax optimiser on a function of one vector, with its evaluations counted.

    x ← x + scale × (the optimiser's own update)

Most optimisers' steps do not shrink with the gradient, so at a fixed rate they circle a minimum for
ever. The one scalar lets them settle, and leaves their direction alone.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from varinf._base.arrays import Array

if TYPE_CHECKING:
    import optax

Loss: TypeAlias = Callable[[Array], Array]

_CUT = 0.8
_REGROWTH = 1.02
"""With these, the scale holds steady when one step in twelve makes the loss worse."""
_HALF_THE_DIGITS = 0.5
"""A difference of two values is trusted while it is above this power of their rounding."""


class Iterate(NamedTuple):
    """Where an optimiser stands.

    Attributes:
        memory: the optimiser's own state.
        slow_offset: lookahead's slow parameters less its fast ones; None for other optimisers.
        value: the loss where the last step began, and `gradient` its gradient there.
        move: the last step.
        scale: the scalar by which that step was multiplied.
        evaluations: of the loss so far, those of line searches included.
    """

    parameters: Array
    memory: Any
    slow_offset: Array | None
    value: Array
    gradient: Array
    move: Array
    scale: Array
    evaluations: Array


def adapted(scale: Array, got_worse: Array) -> Array:
    """The next scale: less after a step that made things worse, and otherwise back towards 1."""
    least = jnp.finfo(scale.dtype).eps
    return jnp.clip(scale * jnp.where(got_worse, _CUT, _REGROWTH), least, 1)


class Descent:
    """An optimiser at work. Unless `adapt`, or if it has a line search, the scale stays 1."""

    def __init__(self, transformation: "optax.GradientTransformation", adapt: bool) -> None:
        import optax

        self._optimizer = optax.with_extra_args_support(transformation)
        self._adapt = adapt

    def init(self, parameters: Array) -> Iterate:
        """Before the first step."""
        import optax

        zeros = jnp.zeros_like(parameters)
        pair = optax.LookaheadParams(parameters, parameters)
        looks_ahead = isinstance(jax.eval_shape(self._optimizer.init, pair), optax.LookaheadState)
        memory = self._optimizer.init(pair if looks_ahead else parameters)
        return Iterate(
            parameters=parameters,
            memory=jax.tree.map(lambda leaf: _at_precision(leaf, parameters), memory),
            slow_offset=zeros if looks_ahead else None,
            value=jnp.zeros((), parameters.dtype),
            gradient=zeros,
            move=zeros,
            scale=jnp.ones((), parameters.dtype),
            evaluations=jnp.zeros((), jnp.int32),
        )

    def step(self, loss: Loss, iterate: Iterate, direction: Array | None = None) -> Iterate:
        """The optimiser is given `direction` in place of the gradient, if there is one."""
        import optax

        parameters = iterate.parameters
        if self._adapt and _compares_values_alone(iterate):
            value, gradient, evaluations = _evaluate(loss, parameters)
            shown = {"value": 0 * value, "value_fn": _change(loss, parameters, value, gradient)}
        else:
            value, gradient, evaluations = _recall_or_evaluate(loss, iterate)
            shown = {"value": value, "value_fn": loss}
        seen = parameters
        if iterate.slow_offset is not None:
            seen = optax.LookaheadParams(parameters, parameters + iterate.slow_offset)
        given = gradient if direction is None else direction
        update, memory = lax.stop_gradient(
            self._optimizer.update(given, iterate.memory, seen, grad=gradient, **shown)
        )
        memory = jax.tree.map(lambda new, old: _as_type_of(old, new), memory, iterate.memory)
        update = jax.tree.map(lambda part: part.astype(parameters.dtype), update)
        slow_offset = None
        stepped_back = False
        if iterate.slow_offset is not None:
            stepped_back = iterate.memory.steps_since_sync == 0
            slow_offset = iterate.slow_offset + update.slow - update.fast
            update = update.fast

        scale = iterate.scale
        if self._adapt and not searches(iterate):
            # By the trapezoid rule. The values themselves differ by less than their rounding.
            got_worse = jnp.sum((iterate.gradient + gradient) * iterate.move) > 0
            # Lookahead steps back to its slow parameters on purpose.
            scale = jnp.where(stepped_back, scale, adapted(scale, got_worse))
        evaluations += iterate.evaluations + sum(_trial_counts(memory))
        move = scale * update
        return Iterate(
            parameters=parameters + move,
            memory=memory,
            slow_offset=slow_offset,
            value=value,
            gradient=gradient,
            move=move,
            scale=scale,
            evaluations=evaluations.astype(jnp.int32),
        )

    def after_change(self, iterate: Iterate, changed: Array) -> Iterate:
        """If the loss has `changed`, a line search starts afresh: what it remembers is wrong."""
        if not searches(iterate):
            return iterate
        fresh = self.init(iterate.parameters).memory
        memory = jax.tree.map(lambda a, b: jnp.where(changed, a, b), fresh, iterate.memory)
        return iterate._replace(memory=memory)


def searches(iterate: Iterate) -> bool:
    """Whether the optimiser has a line search."""
    return bool(_trial_counts(iterate.memory))


def _line_searches(memory: Any) -> list[Any]:
    """The states of the line searches within an optimiser's state."""

    def is_search(node: Any) -> bool:
        return hasattr(getattr(node, "info", None), "num_linesearch_steps")

    return list(filter(is_search, jax.tree.leaves(memory, is_leaf=is_search)))


def _trial_counts(memory: Any) -> list[Array]:
    return [search.info.num_linesearch_steps for search in _line_searches(memory)]


def _compares_values_alone(iterate: Iterate) -> bool:
    """Whether a line search, such as backtracking, has no test on slopes to fall back on."""
    infos = [search.info for search in _line_searches(iterate.memory)]
    return any(not hasattr(info, "curvature_error") for info in infos)


def _change(loss: Loss, origin: Array, value: Array, gradient: Array) -> Loss:
    """loss(x) − loss(origin), taken from the gradients where the values' rounding would hide it."""
    least = jnp.finfo(origin.dtype).eps ** _HALF_THE_DIGITS * (1 + jnp.abs(value))

    def change(x: Array) -> Array:
        fixed = lax.stop_gradient(x)
        new_value, new_gradient = jax.value_and_grad(loss)(fixed)
        trapezoid = jnp.sum((gradient + new_gradient) * (fixed - origin)) / 2
        difference = jnp.where(jnp.abs(new_value - value) < least, trapezoid, new_value - value)
        return difference + jnp.sum(new_gradient * (x - fixed))  # The last term carries the slope.

    return change


def _evaluate(loss: Loss, parameters: Array) -> tuple[Array, Array, Array]:
    """The value, the gradient, and the evaluations that they took."""
    return *jax.value_and_grad(loss)(parameters), jnp.ones((), jnp.int32)


def _recall_or_evaluate(loss: Loss, iterate: Iterate) -> tuple[Array, Array, Array]:
    """A line search may have left both. They are this point's only if it had the last word."""
    parameters = iterate.parameters
    last = iterate.memory
    while type(last) is tuple and last:  # The state of a chain.
        last = last[-1]
    if not hasattr(last, "info") or getattr(last, "grad", None) is None:
        return _evaluate(loss, parameters)
    kept = last.value.astype(parameters.dtype), last.grad, jnp.zeros((), jnp.int32)
    return lax.cond(jnp.isfinite(last.value), lambda: kept, lambda: _evaluate(loss, parameters))


def _at_precision(leaf: Array, parameters: Array) -> Array:
    """Some optimisers begin with 32-bit numbers, and go on at the parameters' precision."""
    leaf = jnp.asarray(leaf)
    return leaf.astype(parameters.dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf


def _as_type_of(old: Array, new: Array) -> Array:
    new = jnp.asarray(new)
    return new if new.dtype == old.dtype else new.astype(old.dtype)
