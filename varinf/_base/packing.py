"""Many small arrays as one buffer for each dtype. A call into XLA costs microseconds for each."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from varinf._base.arrays import Array

_SCALARS = {bool: np.dtype(bool), int: np.dtype(np.int32), float: np.dtype(np.float64)}


class Place(NamedTuple):
    """Where one array lies."""

    buffer: int
    start: int
    stop: int
    shape: tuple[int, ...]


class Packing:
    """The places of arrays like these."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        dtypes = [_SCALARS.get(type(array)) or array.dtype for array in arrays]
        self.dtypes = list(dict.fromkeys(dtypes))
        self.places = []
        sizes = [0] * len(self.dtypes)
        for array, dtype in zip(arrays, dtypes, strict=True):
            buffer = self.dtypes.index(dtype)
            shape = np.shape(array)
            start = sizes[buffer]
            sizes[buffer] += math.prod(shape)
            self.places.append(Place(buffer, start, sizes[buffer], shape))
        self.sizes = sizes

    def pack(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        """The buffers, on the host."""
        buffers = list(map(np.empty, self.sizes, self.dtypes))
        for array, (buffer, start, stop, shape) in zip(arrays, self.places, strict=True):
            buffers[buffer][start:stop] = array.ravel() if len(shape) > 1 else array
        return buffers

    def pack_traced(self, arrays: Sequence[Array], jnp: ModuleType) -> list[Array]:
        """The buffers, inside a program."""
        parts: list[list[Array]] = [[] for _ in self.dtypes]
        for array, place in zip(arrays, self.places, strict=True):
            parts[place.buffer].append(jnp.ravel(array))
        return list(map(jnp.concatenate, parts))

    def unpack(self, buffers: Sequence[Array]) -> list[Array]:
        """The arrays, on the host or inside a program."""
        return [
            buffers[buffer][start:stop].reshape(shape) if shape else buffers[buffer][start]
            for buffer, start, stop, shape in self.places
        ]
