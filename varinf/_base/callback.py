"""A NumPy function called from inside a compiled program."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, Floats


def on_host(
    function: Callable[..., Floats], shape: tuple[int, ...], dtype: Any, *arguments: Any
) -> Array:
    """`function(*arguments)`, which are pytrees of arrays. Under `vmap` it is called for each.

    Bytes cross over, since the callback's thread may not share the caller's 64-bit setting.
    """
    leaves, tree = jax.tree.flatten(arguments)
    arrays = list(map(jnp.asarray, leaves))
    types = [(array.dtype, array.shape) for array in arrays]

    def run(*raw: Array) -> Array:
        values = (
            np.frombuffer(np.asarray(r).tobytes(), t).reshape(s)
            for r, (t, s) in zip(raw, types, strict=True)
        )
        return np.ascontiguousarray(function(*jax.tree.unflatten(tree, values)), dtype)[
            ..., None
        ].view(np.uint8)

    raw = [jax.lax.bitcast_convert_type(array, jnp.uint8) for array in arrays]
    result = jax.ShapeDtypeStruct((*shape, np.dtype(dtype).itemsize), jnp.uint8)
    return jax.lax.bitcast_convert_type(
        jax.pure_callback(run, result, *raw, vmap_method="sequential"), dtype
    )
