"""Derivatives at a potential of 0, which its log cannot carry. Loaded only under a JAX trace.

Write each potential as φ = exp(θ) + ε. Where φ = 0, θ is -inf and has no derivative, so ε takes it:
its value is always 0 and its tangent is dφ. Everywhere else ε is the constant 0.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from varinf._base.arrays import Array
from varinf._base.sharding import per_device

# What a model's leaf for ε holds. Any number would do that arithmetic on the leaves does not keep.
_UNTOUCHED = 0.75


def as_leaf(zeros: Array) -> Array:
    """ε as a leaf of a model, `[2, entry]`, made to survive `jax.tree.map` over the log tables.

    The two rows carry opposite tangents, so that whatever is done to both cancels. Their value
    shows whether anything was done.
    """
    return _UNTOUCHED + jnp.stack([zeros, -zeros])


@per_device
def from_leaf(leaf: Array, logs: Array) -> Array:
    """The ε of these log tables. Its derivative is NaN if a `jax.tree.map` has changed them."""
    changed = leaf[0] != _UNTOUCHED
    leaf = jnp.where(jnp.isfinite(leaf), leaf, 0)
    zeros = jnp.where(logs == -jnp.inf, (leaf[0] - leaf[1]) / 2, 0)
    zeros -= jax.lax.stop_gradient(zeros)
    return jnp.where(changed, 0, zeros) + _undefined.bind(jnp.where(changed, zeros, 0))


@per_device
def undefined_at_zeros(zeros: Array, logs: Array) -> Array:
    """A scalar 0 whose derivatives are NaN if they involve ε, and 0 if they involve only θ.

    Add it to a figure that is computed from the logs alone, whose derivative with respect to a
    zero potential would otherwise come out as 0.
    """
    # The factor is 1, and moves with every entry, so that mixed derivatives do not vanish.
    # Irrational weights keep the entries' tangents from cancelling.
    weights = jnp.sin(jnp.arange(1, logs.size + 1, dtype=logs.dtype)).reshape(logs.shape)
    factor = unit_exponential(jnp.sum(weights * (jnp.where(logs == -jnp.inf, 0, logs) + zeros)))
    return jnp.sum(_undefined.bind(times(zeros, factor)))


def unit_exponential(logs: Array) -> Array:
    """exp(logs) divided by its own value: ones, with every derivative of the exponential."""
    return jnp.exp(logs - jax.lax.stop_gradient(logs))


def times(x: Array, y: Array) -> Array:
    """x × y, in which 0 × anything is 0; so too in its derivatives of every order.

    The derivative with respect to a zero can overflow. This keeps it out of the other derivatives.
    """
    dtype = jnp.result_type(x, y)
    return _times.bind(*jnp.broadcast_arrays(jnp.asarray(x, dtype), jnp.asarray(y, dtype)))


def batch_alike(
    primitive: Primitive, arrays: Sequence[Array], axes: Sequence[int | None], **params: object
) -> tuple[Array, int]:
    """The rule for `vmap` of a primitive whose operands share a shape, with any leading axes."""
    moved = [
        array[None] if axis is None else jnp.moveaxis(array, axis, 0)
        for array, axis in zip(arrays, axes, strict=True)
    ]
    return primitive.bind(*jnp.broadcast_arrays(*moved), **params), 0


def _elementwise(name: str, function: Callable[..., Array]) -> Primitive:
    primitive = Primitive(name)
    primitive.def_impl(function)
    primitive.def_abstract_eval(lambda x, *_: jax.core.ShapedArray(x.shape, x.dtype))
    batching.primitive_batchers[primitive] = partial(batch_alike, primitive)
    mlir.register_lowering(primitive, mlir.lower_fun(function, multiple_results=False))
    return primitive


_times = _elementwise("varinf_times", lambda x, y: jnp.where((x == 0) | (y == 0), 0, x * y))
ad.defbilinear(_times, lambda ct, _, y: times(ct, y), lambda ct, x, _: times(x, ct))

# Zero at zero, with a slope of NaN. Going backward even a cotangent of 0 becomes NaN: the figure
# may depend on ε in ways that no cotangent shows.
_undefined = _elementwise("varinf_undefined", lambda x: jnp.where(x == 0, x, jnp.nan))
_undefined_transpose = _elementwise("varinf_undefined_transpose", lambda x: x * jnp.nan)
ad.deflinear2(_undefined, lambda ct, _: [_undefined_transpose.bind(ad.instantiate_zeros(ct))])
ad.deflinear2(_undefined_transpose, lambda ct, _: [_undefined.bind(ad.instantiate_zeros(ct))])
