"""Compiled programs, of which only the most recent are kept.

`jax.jit` keeps thousands for each function. Each holds megabytes and hundreds of memory maps, and a
process that runs out of maps is aborted.
"""

from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import numpy as np
from jax.tree_util import PyTreeDef

from varinf._base.arrays import is_traced

P = ParamSpec("P")
T = TypeVar("T")

_PROGRAMS_KEPT = 48
"""Enough for every solver on a few models at once, and at most about 400 MB."""


class Program(Generic[P, T]):
    """`jax.jit` for a function of pytrees. Use it as a decorator.

    Args:
        function: takes pytrees, by position. What is not an array goes in a `Static`.
        donate_last: the last argument's buffers may be overwritten by the result.
    """

    def __init__(self, function: Callable[P, T], *, donate_last: bool = False) -> None:
        self.function = function
        self.donate_last = donate_last
        update_wrapper(self, function)

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> T:
        return self.bound(*arguments)()

    def bound(self, *arguments: Any) -> Callable[[], T]:
        """The call with these arguments, compiled but not yet made, so that it can be timed."""
        leaves, tree = jax.tree.flatten(arguments)
        if any(map(is_traced, leaves)):
            shapes = tuple(map(np.shape, leaves))
            return partial(_variant(self, tree, shapes).traceable, *leaves)
        settings = (jax.enable_x64.value, jax.default_device.value)
        variant = _variant(self, tree, (*map(_signature, leaves), settings))
        return partial(variant.compiled(leaves), *leaves)


class _Variant:
    """A program for arguments of one structure and shape. JAX forgets it when it is dropped."""

    def __init__(self, program: Program[..., Any], tree: PyTreeDef) -> None:
        def flat(*leaves: Any) -> Any:
            return program.function(*jax.tree.unflatten(tree, leaves))

        flat.__name__ = program.function.__name__
        donated = tree.children()[-1].num_leaves if program.donate_last else 0
        self.traceable = jax.jit(flat)
        self._donating = jax.jit(
            flat, donate_argnums=range(tree.num_leaves - donated, tree.num_leaves)
        )
        self._compiled: jax.stages.Compiled | None = None

    def compiled(self, leaves: list[Any]) -> jax.stages.Compiled:
        if self._compiled is None:
            self._compiled = _interruptible(self._donating.lower(*leaves).compile)
        return self._compiled


@lru_cache(maxsize=_PROGRAMS_KEPT)
def _variant(program: Program[..., Any], tree: PyTreeDef, signature: Hashable) -> _Variant:
    return _Variant(program, tree)


def forget_programs() -> None:
    """Drop every program that is held in memory."""
    _variant.cache_clear()


def _signature(leaf: Any) -> Hashable:
    """What a compiled program needs an argument to keep to."""
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.shape, leaf.dtype
    if not isinstance(leaf, jax.Array):
        return type(leaf).__name__
    if leaf.weak_type or leaf.devices() != {jax.local_devices()[0]}:
        return leaf.shape, leaf.dtype, leaf.weak_type, leaf.sharding
    return leaf.shape, leaf.dtype


def _interruptible(job: Callable[[], T]) -> T:
    """Python sees Ctrl-C only between calls into XLA, so a long one is made on another thread."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(job).result()
    finally:
        pool.shutdown(wait=False)
