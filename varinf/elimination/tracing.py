"""Exact inference as a JAX operation, to any order of derivative.

An unrolled clique tree takes minutes to compile, so the program holds one call to the NumPy engine.
That call gives the gradient of ln Z, differentiated along some directions. It is linear and
symmetric in them; so its derivative and its transpose are the same call with other directions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from varinf._base.arrays import Array, Floats, Ints, offsets, ranges
from varinf._base.callback import on_host
from varinf._base.sharding import per_device
from varinf.elimination import derivatives
from varinf.elimination.engine import Engine, Limits
from varinf.elimination.network import Network
from varinf.models.zero_derivatives import batch_alike, times, unit_exponential


@dataclass(frozen=True)
class _Gradient:
    """A function of `derivatives` on an engine.

    Its operands are `constants` arrays that are not differentiated, the point, and the directions.
    """

    function: Callable[..., tuple[Floats, Floats]]
    constants: int
    engine: Engine
    limits: Limits

    def has_directions(self, operands: Sequence[Array]) -> bool:
        return len(operands) > self.constants + 1

    def result_shape(self, operands: Sequence[Array]) -> tuple[int, ...]:
        *batch, entries = operands[0].shape
        return (*batch, entries if self.has_directions(operands) else 1 + entries)

    def __call__(self, *operands: Floats) -> Floats:
        """On `[..., entry]` arrays. With no directions, ln Z comes before the gradient."""
        entries = operands[0].shape[-1]
        rows = [operand.reshape(-1, entries).astype(float) for operand in operands]
        count = len(rows[0])
        result = np.empty((count, 1 + entries), operands[0].dtype)
        engine = self.engine.batched(max(count, 1), self.limits)
        for start in range(0, count, engine.rows):
            chosen = np.minimum(start + np.arange(engine.rows), count - 1)  # Repeats the last row.
            log_z, gradient = self.function(engine, self.limits, *(row[chosen].T for row in rows))
            result[chosen, 0] = log_z
            with np.errstate(over="ignore"):  # Beyond float32, a derivative is infinite.
                result[chosen, 1:] = gradient.T
        if self.has_directions(operands):
            result = result[:, 1:]
        return result.reshape(self.result_shape(operands))


_primitive = Primitive("varinf_exact")


def _eager(*operands: Array, gradient: _Gradient) -> Array:
    return jnp.asarray(gradient(*map(np.asarray, operands)))


def _compiled(*operands: Array, gradient: _Gradient) -> Array:
    return on_host(gradient, gradient.result_shape(operands), operands[0].dtype, *operands)


def _abstract(*operands: Array, gradient: _Gradient) -> jax.core.ShapedArray:
    return jax.core.ShapedArray(gradient.result_shape(operands), operands[0].dtype)


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Array], gradient: _Gradient
) -> tuple[Array, Array]:
    """The point's tangent is one more direction; a direction's tangent takes its place."""
    bind = partial(_primitive.bind, gradient=gradient)
    result = bind(*primals)
    terms = []
    for index, tangent in enumerate(tangents):
        if index < gradient.constants or isinstance(tangent, ad.Zero):
            continue
        if index == gradient.constants:
            terms.append(bind(*primals, tangent))
        else:
            terms.append(bind(*primals[:index], tangent, *primals[index + 1 :]))
    return result, sum(terms[1:], terms[0]) if terms else jnp.zeros_like(result)


def _transpose(cotangent: Array, *operands: Array, gradient: _Gradient) -> list[Array]:
    """By symmetry, the cotangent takes the place of the direction that is asked for."""
    if isinstance(cotangent, ad.Zero):
        return [None] * len(operands)
    filled = [cotangent if ad.is_undefined_primal(operand) else operand for operand in operands]
    result = _primitive.bind(*filled, gradient=gradient)
    return [result if ad.is_undefined_primal(operand) else None for operand in operands]


_primitive.def_impl(_eager)
_primitive.def_abstract_eval(_abstract)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = partial(batch_alike, _primitive)
mlir.register_lowering(
    _primitive, mlir.lower_fun(_compiled, multiple_results=False), cacheable=False
)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value_and_gradient(gradient: _Gradient, *operands: Array) -> tuple[Array, Array]:
    result = _primitive.bind(*operands, gradient=gradient)
    return result[0], result[1:]


@_value_and_gradient.defjvp
def _value_and_gradient_jvp(
    gradient: _Gradient, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    log_z, slopes = _value_and_gradient(gradient, *primals)
    step = jnp.where(primals[0] == -jnp.inf, 0, tangents[-1])
    change = _primitive.bind(*primals, step, gradient=gradient)
    return (log_z, slopes), (jnp.sum(times(slopes, step)), change)


@per_device
def calibrate(engine: Engine, limits: Limits, logs: Array) -> tuple[Array, Array]:
    """ln Z and the beliefs of the engine's leaves, differentiable in their log tables."""
    log_z, beliefs = _value_and_gradient(_Gradient(derivatives.in_logs, 0, engine, limits), logs)
    return log_z, beliefs


@per_device
def calibrate_potentials(
    engine: Engine, limits: Limits, network: Network, logs: Array, zeros: Array
) -> tuple[Array, Array]:
    """`calibrate` from a model's flat log tables and its `zero_potentials`.

    Each leaf is w × exp(scale). The scale is a constant: the sum of the finite logs in that entry.
    The multiplier w is 0 or 1 and carries every derivative, so the belief is w × ∂ ln Z/∂w.
    """
    zero = logs == -jnp.inf
    scales = network.tables(jnp.where(zero, 0, logs))
    products = _products(jnp.where(zero, zeros, 1), *_product_rounds(network))
    multipliers = times(products, unit_exponential(scales))
    # The plan may be older than some of the hard evidence, and still hold its other states.
    evidence = network.state_tables(np.where(network.structure.allowed, 0.0, -np.inf))
    scales = jax.lax.stop_gradient(scales) + evidence.astype(scales.dtype)
    gradient = _Gradient(derivatives.in_multipliers, 1, engine, limits)
    log_z, slopes = _value_and_gradient(gradient, scales, multipliers)
    return log_z, times(multipliers, slopes)


def _product_rounds(network: Network) -> list[Ints]:
    """How to multiply the factors' entries into the leaves', two at a time.

    Each round is `[2, product]`: the positions of two results of the round before, or -1 for a 1.
    """
    ours, theirs = network.factor_entries
    positions = theirs[np.argsort(ours, kind="stable")]
    counts = np.bincount(ours, minlength=network.size)
    rounds: list[Ints] = []
    while not rounds or counts.max() > 1:
        halves = np.maximum((counts + 1) // 2, 1)
        ranks = 2 * ranges(0, halves) + np.arange(2)[:, None]
        present = ranks < np.repeat(counts, halves)
        pairs = np.full(ranks.shape, -1, np.int32)
        pairs[present] = positions[(np.repeat(offsets(counts)[:-1], halves) + ranks)[present]]
        rounds.append(pairs)
        counts = halves
        positions = np.arange(halves.sum())
    return rounds


@jax.jit
def _products(values: Array, *rounds: Ints) -> Array:
    for pairs in rounds:
        values = times(*jnp.append(values, 1)[pairs])
    return values
