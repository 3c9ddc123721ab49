"""Exact inference as a JAX operation, to any order of derivative.

An unrolled clique tree takes minutes to compile, so the program holds one call to the NumPy engine.
The gradient of ln Z is the beliefs. Their k-th derivative is a joint cumulant, which is linear and
symmetric in its directions; so its derivative and its transpose are cumulants too.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from varinf._base.arrays import Array, Floats
from varinf._base.callback import on_host
from varinf.elimination.engine import Engine, Limits


def _run_engine(engine: Engine, limits: Limits, *arrays: Floats) -> Floats:
    """`[..., entry]` logs and directions to `[..., 1 + entry]`: ln Z, then the engine's result."""
    shape = arrays[0].shape
    rows = [array.reshape(-1, shape[-1]).astype(float) for array in arrays]
    result = np.empty((count := len(rows[0]), 1 + shape[-1]), arrays[0].dtype)
    engine = engine.batched(max(count, 1), limits)
    for start in range(0, count, engine.rows):
        chosen = np.minimum(start + np.arange(engine.rows), count - 1)
        logs, *directions = (array[chosen].T.ravel() for array in rows)
        log_z, beliefs = engine.calibrate(logs, limits, directions=directions)
        result[chosen, 0], result[chosen, 1:] = log_z, beliefs.T
    return result.reshape(*shape[:-1], -1)


def _call(engine: Engine, limits: Limits, *arrays: Array) -> Array:
    shape = (*arrays[0].shape[:-1], 1 + arrays[0].shape[-1])
    return on_host(partial(_run_engine, engine, limits), shape, arrays[0].dtype, *arrays)


_cumulant = Primitive("varinf_cumulant")
"""With no directions, ln Z followed by the beliefs; with some, the beliefs' derivative."""


def _evaluate(call: Any, *arrays: Array, engine: Engine, limits: Limits) -> Array:
    result = call(engine, limits, *arrays)
    return result[..., 1:] if len(arrays) > 1 else result


def _eager(*arrays: Array, **params: Any) -> Array:
    result = _evaluate(_run_engine, *map(np.asarray, arrays), **params)
    return jnp.asarray(result)


def _abstract(logs: Any, *directions: Any, **_: Any) -> Any:
    return jax.core.ShapedArray((*logs.shape[:-1], logs.shape[-1] + (not directions)), logs.dtype)


def _jvp(primals: list[Array], tangents: list[Array], **params: Any) -> tuple[Array, Array]:
    (logs, *directions), bind = primals, partial(_cumulant.bind, **params)
    result, terms = bind(*primals), []
    for index, tangent in enumerate(tangents):
        if isinstance(tangent, ad.Zero):
            continue
        if index:
            terms.append(bind(*primals[:index], tangent, *primals[index + 1 :]))
        else:
            terms.append(bind(logs, *directions, tangent))
    return result, sum(terms[1:], terms[0])


def _transpose(cotangent: Array, *arrays: Any, **params: Any) -> list[Array]:
    unknown = [ad.is_undefined_primal(array) for array in arrays]
    if isinstance(cotangent, ad.Zero):
        return [None] * len(arrays)
    filled = [cotangent if missing else a for a, missing in zip(arrays, unknown, strict=True)]
    return [_cumulant.bind(*filled, **params) if missing else None for missing in unknown]


def _batch(arrays: list[Array], axes: list[int | None], **params: Any) -> tuple[Array, int]:
    moved = [
        a[None] if x is None else jnp.moveaxis(a, x, 0) for a, x in zip(arrays, axes, strict=True)
    ]
    return _cumulant.bind(*jnp.broadcast_arrays(*moved), **params), 0


_cumulant.def_impl(_eager)
_cumulant.def_abstract_eval(_abstract)
ad.primitive_jvps[_cumulant] = _jvp
ad.primitive_transposes[_cumulant] = _transpose
batching.primitive_batchers[_cumulant] = _batch
mlir.register_lowering(
    _cumulant, mlir.lower_fun(partial(_evaluate, _call), multiple_results=False), cacheable=False
)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def calibrate(engine: Engine, limits: Limits, logs: Array) -> tuple[Array, Array]:
    """ln Z and the beliefs of the engine's leaves."""
    result = _cumulant.bind(logs, engine=engine, limits=limits)
    return result[0], result[1:]


@calibrate.defjvp
def _calibrate_jvp(
    engine: Engine, limits: Limits, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    log_z, beliefs = calibrate(engine, limits, logs := primals[0])
    step = jnp.where(logs == -jnp.inf, 0, tangents[0])
    change = _cumulant.bind(logs, step, engine=engine, limits=limits)
    return (log_z, beliefs), (jnp.sum(beliefs * step), change)
