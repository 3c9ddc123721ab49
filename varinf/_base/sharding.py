"""Functions that each device of a `jax.shard_map` runs by itself.

There JAX types every array by the mesh axes along which it varies, and refuses a loop whose state
starts as a constant and then comes to vary. Inference never talks to another device. So its
arguments' types are made to forget those axes, and its results' types are given them back.
"""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from varinf._base.arrays import Array, is_traced

P = ParamSpec("P")
T = TypeVar("T")

_NONE: frozenset[Hashable] = frozenset()


def per_device(function: Callable[P, T]) -> Callable[P, T]:
    """For a function of pytrees that uses no collective operation."""

    @wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        traced = filter(is_traced, jax.tree.leaves((args, kwargs)))
        axes = _NONE.union(*map(_varying_axes, traced))
        if not axes:
            return function(*args, **kwargs)

        def forget(leaf: Any) -> Any:
            if not is_traced(leaf):
                return leaf
            # This cast is what sums the gradient of an argument that all devices share.
            leaf = jax.lax.pcast(leaf, tuple(axes - _varying_axes(leaf)), to="varying")
            return _retype.bind(leaf, before=axes, after=_NONE)

        def restore(leaf: Any) -> Any:
            return _retype.bind(leaf, before=_NONE, after=axes) if is_traced(leaf) else leaf

        args, kwargs = jax.tree.map(forget, (args, kwargs))
        return jax.tree.map(restore, function(*args, **kwargs))  # type: ignore[no-any-return]

    return wrapped


def _varying_axes(array: Array) -> frozenset[Hashable]:
    return jax.typeof(array).manual_axis_type.varying  # type: ignore[no-any-return]


def _retyped(aval: Any, *, before: frozenset[Hashable], after: frozenset[Hashable]) -> Any:
    sharding = aval.sharding.update(mesh=jax.sharding.get_abstract_mesh())
    return aval.update(
        sharding=sharding, manual_axis_type=aval.manual_axis_type.update(varying=after)
    )


# The identity, from one type to another. Unlike `pcast`, its transpose sums nothing.
_retype = Primitive("varinf_retype")
_retype.def_impl(lambda array, **_: array)
_retype.def_abstract_eval(_retyped)
ad.deflinear2(_retype, lambda ct, _, before, after: [_retype.bind(ct, before=after, after=before)])
batching.defvectorized(_retype)
mlir.register_lowering(_retype, lambda _, array, **__: [array])
