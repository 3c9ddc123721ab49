"""Compiled programs, of which only the most recent are kept in memory, and others on disk.

`jax.jit` keeps thousands for each function. Each holds megabytes and hundreds of memory maps, and a
process that runs out of maps is aborted.
"""

import os
import pickle
import sys
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from enum import Enum
from functools import lru_cache, partial, update_wrapper
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef

from varinf._base import cache
from varinf._base.arrays import Array, is_traced
from varinf._base.interrupts import stoppably
from varinf._base.packing import Packing

P = ParamSpec("P")
T = TypeVar("T")

_PROGRAMS_KEPT = 48
"""Enough for every solver on a few models at once, and at most about 400 MB."""


class Program(Generic[P, T]):
    """`jax.jit` for a function of pytrees. Use it as a decorator.

    Args:
        function: takes pytrees, by position. What is not an array goes in a `Static`.
        donate_last: the last argument's buffers may be overwritten by the result.
        packed: arguments and results are small NumPy arrays, which cross over in a few buffers.
    """

    def __init__(
        self, function: Callable[P, T], *, donate_last: bool = False, packed: bool = False
    ) -> None:
        self.function = function
        self.donate_last = donate_last
        self.packed = packed
        update_wrapper(self, function)

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> T:
        return self.bound(*arguments)()

    def bound(self, *arguments: Any) -> Callable[[], T]:
        """The call with these arguments, compiled but not yet made, so that it can be timed."""
        leaves, tree = jax.tree.flatten(arguments)
        if any(map(is_traced, leaves)):
            return partial(_traceable(self, tree, tuple(map(np.shape, leaves))), *leaves)
        return self._variant(leaves, tree).bound(leaves)

    def compile_ahead(self, *arguments: Any) -> T:
        """Start compiling on another thread. The arguments and the result are only shapes."""
        return self._variant(*jax.tree.flatten(arguments)).shapes()

    def _variant(self, leaves: list[Any], tree: PyTreeDef) -> "_Variant":
        variant = _variant(self, tree, (*map(_signature, leaves), _settings()))
        variant.start(leaves)
        return variant


class _Results(NamedTuple):
    """How a program's flat outputs make its result."""

    tree: PyTreeDef
    shapes: list[tuple[tuple[int, ...], np.dtype]]
    packing: Packing | None


class _Variant:
    """A program for arguments of one structure and shape. JAX forgets it when it is dropped."""

    results: _Results
    calls_python = False

    def __init__(self, program: Program[..., Any], tree: PyTreeDef, signature: Hashable) -> None:
        self.program = program
        self.tree = tree
        self.signature = signature
        self.packing: Packing | None = None
        self.executable: Future[jax.stages.Compiled] | None = None

    def start(self, leaves: list[Any]) -> None:
        """Load the program, or else trace it and start to compile it."""
        if self.executable is not None:
            return
        if self.program.packed:
            self.packing = Packing(leaves)
            leaves = self.packing.pack(leaves)
        key = self._key() if cache.is_on() else None
        if key is not None and self._load(key):
            return
        donated = self.tree.children()[-1].num_leaves if self.program.donate_last else 0
        flat = _named(partial(self._flat), self.program)
        jitted = jax.jit(flat, donate_argnums=range(len(leaves) - donated, len(leaves)))
        # Python sees Ctrl-C only between calls into XLA, so this long one is made on a thread.
        pool = ThreadPoolExecutor(1)
        self.executable = pool.submit(self._compile, jitted.lower(*leaves), key)
        pool.shutdown(wait=False)

    def shapes(self) -> Any:
        shapes = [jax.ShapeDtypeStruct(*shape) for shape in self.results.shapes]
        return jax.tree.unflatten(self.results.tree, shapes)

    def bound(self, leaves: list[Any]) -> Callable[[], Any]:
        assert self.executable is not None
        if self.packing is not None:
            leaves = self.packing.pack(leaves)
        return partial(self._call, self.executable.result(), leaves)

    def _call(self, executable: jax.stages.Compiled, inputs: list[Array]) -> Any:
        outputs = _off_thread(executable, inputs) if self.calls_python else executable(*inputs)
        tree, _, packing = self.results
        if packing is not None:
            outputs[0].block_until_ready()  # Unlike a copy to the host, this heeds Ctrl-C.
            outputs = packing.unpack(list(map(np.asarray, outputs)))
        return jax.tree.unflatten(tree, outputs)

    def _flat(self, *inputs: Array) -> list[Array]:
        leaves = inputs if self.packing is None else self.packing.unpack(inputs)
        result = self.program.function(*jax.tree.unflatten(self.tree, leaves))
        outputs, tree = jax.tree.flatten(result)
        # A weak type would not survive in `shapes`.
        outputs = [jax.lax.convert_element_type(x, jnp.result_type(x)) for x in outputs]
        packing = None if self.packing is None else Packing(outputs)
        self.results = _Results(tree, [(x.shape, x.dtype) for x in outputs], packing)
        return outputs if packing is None else packing.pack_traced(outputs, jnp)

    def _compile(self, lowered: jax.stages.Lowered, key: str | None) -> jax.stages.Compiled:
        executable = lowered.compile()
        text = lowered.as_text()
        self.calls_python = "custom_call @xla_ffi_python" in text
        # A custom call, as to LAPACK or to Python, needs set-up that only tracing does.
        # And what JAX has loaded from a cache of its own cannot be stored again.
        storable = not jax.config.values["jax_compilation_cache_dir"]
        if key is not None and storable and "custom_call" not in text:
            from jax.experimental.serialize_executable import serialize

            cache.store(key, pickle.dumps((serialize(executable), self.results)))
        return executable

    def _load(self, key: str) -> bool:
        stored = cache.load(key)
        if stored is None:
            return False
        from jax.experimental.serialize_executable import deserialize_and_load

        devices = jax.local_devices()[:1]
        try:
            (code, inputs, outputs), self.results = pickle.loads(stored)
            executable = deserialize_and_load(code, inputs, outputs, execution_devices=devices)
        except Exception:  # Whatever is wrong with it, compiling again is right.
            return False
        self.executable = Future()
        self.executable.set_result(executable)
        return True

    def _key(self) -> str | None:
        """Text that tells this program from any other; None if it may hold a user's code."""
        function = self.program.function
        device = jax.local_devices()[0].device_kind
        parts = (self.tree, self.signature, device, os.environ.get("XLA_FLAGS"))
        try:
            return f"{function.__module__}.{function.__qualname__}{_spelled(parts)}"
        except _UnknownContent:
            return None


def _off_thread(executable: jax.stages.Compiled, inputs: list[Array]) -> list[Array]:
    """Ctrl-C within a call back into Python on this thread would surface as an error of XLA's."""
    x64 = jax.enable_x64.value

    def call() -> list[Array]:
        with jax.enable_x64(x64):
            return jax.block_until_ready(executable(*inputs))  # type: ignore[no-any-return]

    return stoppably(call)


class _UnknownContent(Exception):
    pass


def _spelled(value: object) -> str:
    """Plain data, and our own classes, as text that is the same in every process."""
    if value is None or isinstance(value, str | int | float | np.dtype | Enum):
        return repr(value)
    if isinstance(value, tuple | list):
        return "(" + ",".join(map(_spelled, value)) + ")"
    if isinstance(value, PyTreeDef):
        return _spelled((value.node_data(), value.children()))
    if isinstance(value, type) and _is_ours(value):
        return f"{value.__module__}.{value.__qualname__}"
    raise _UnknownContent


def _is_ours(cls: type) -> bool:
    """A class from a docstring's example has our module's name, but is not in that module."""
    package = cls.__module__.partition(".")[0]
    if package == "varinf":
        return hasattr(sys.modules[cls.__module__], cls.__qualname__)
    return package == "builtins"


@lru_cache(maxsize=_PROGRAMS_KEPT)
def _variant(program: Program[..., Any], tree: PyTreeDef, signature: Hashable) -> _Variant:
    return _Variant(program, tree, signature)


@lru_cache(maxsize=_PROGRAMS_KEPT)
def _traceable(
    program: Program[..., T], tree: PyTreeDef, shapes: Sequence[Hashable]
) -> Callable[..., T]:
    """For use under a transformation. Each shape has its own, so that JAX can forget it."""

    def flat(*leaves: Array) -> T:
        return program.function(*jax.tree.unflatten(tree, leaves))

    return jax.jit(_named(flat, program))


def forget_programs() -> None:
    """Drop every program that is held in memory."""
    _variant.cache_clear()
    _traceable.cache_clear()


def _settings() -> Hashable:
    """Those of JAX's settings that change a program."""
    names = ("enable_x64", "default_device", "default_matmul_precision", "default_prng_impl")
    unoptimized = jax.config.read("jax_disable_most_optimizations")
    return *(getattr(jax, name).value for name in names), unoptimized


def _named(function: Any, program: Program[..., Any]) -> Any:
    """Under the program's name, for JAX's logs and profiles."""
    function.__name__ = program.function.__name__
    return function


def _signature(leaf: Any) -> Hashable:
    """What a compiled program needs an argument to keep to."""
    if isinstance(leaf, np.ndarray | np.generic | jax.ShapeDtypeStruct):
        return leaf.shape, leaf.dtype
    if not isinstance(leaf, jax.Array):
        return type(leaf).__name__
    if leaf.devices() != {jax.local_devices()[0]}:
        return leaf.shape, leaf.dtype, leaf.weak_type, leaf.sharding
    is_weak = getattr(leaf, "weak_type", False)  # A random key has no such attribute.
    return (leaf.shape, leaf.dtype, "weak") if is_weak else (leaf.shape, leaf.dtype)
