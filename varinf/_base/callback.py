"""A NumPy function called from inside a compiled program."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from varinf._base.arrays import Array, Floats
from varinf._base.interrupts import unless_stopped


def on_host(
    function: Callable[..., Floats], shape: tuple[int, ...], dtype: DTypeLike, *arguments: object
) -> Array:
    """`function(*arguments)`, which are pytrees of arrays. Under `vmap` it is called for each.

    Bytes cross over, since the callback's thread may not share the caller's 64-bit setting. After a
    Ctrl-C the result is NaN, which nobody will see.
    """
    leaves, tree = jax.tree.flatten(arguments)
    arrays = list(map(jnp.asarray, leaves))
    types = [(array.dtype, array.shape) for array in arrays]

    def run(*buffers: Array) -> Array:
        values = [
            np.frombuffer(np.asarray(buffer).tobytes(), own_dtype).reshape(own_shape)
            for buffer, (own_dtype, own_shape) in zip(buffers, types, strict=True)
        ]
        found = unless_stopped(lambda: function(*jax.tree.unflatten(tree, values)))
        result = np.ascontiguousarray(np.full(shape, np.nan) if found is None else found, dtype)
        return result[..., None].view(np.uint8)

    as_bytes = [array.ravel().view(jnp.uint8) for array in arrays]
    result_type = jax.ShapeDtypeStruct((*shape, np.dtype(dtype).itemsize), jnp.uint8)
    result_bytes = jax.pure_callback(run, result_type, *as_bytes, vmap_method="sequential")
    return jax.lax.bitcast_convert_type(result_bytes, np.dtype(dtype))
