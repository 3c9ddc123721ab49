"""The one operation of exact inference, a batched matrix product, in several arithmetics.

Matrices are `[batch, rows, columns]`, or `[rows, columns, batch]` when `last` is set, which suits
many tiny ones. A table is a tuple whose first item is its array; the rest is the arithmetic's own.
"""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any, Protocol, TypeAlias

import numpy as np

from varinf._base.arrays import Floats, Ints, finite_or_zero, log, logsumexp, run_max

Table: TypeAlias = tuple[Any, ...]

_SAFE_LOG = 700.0  # float64 holds e^±708.
CHUNK = 2**14
"""The entries of scratch space that a loop works through at a time."""


class RangeError(ArithmeticError):
    """A table spans more than float64 can hold as plain numbers."""


class Arithmetic(Protocol):
    """How tables are held and multiplied."""

    def leaves(self, logs: Floats, sizes: Ints) -> list[Table]:
        """Tables from their logs, `[part, entry]`. Only `Jets` has more than one part."""

    def ones(self, size: int) -> Table:
        """A table of ones."""

    def product(self, x: Table, y: Table, last: bool) -> Table:
        """The batched matrix product."""

    def logs(self, array: Floats) -> Floats:
        """The logs of a table's entries, up to its `log_scale`."""

    def flat_logs(self, arrays: list[Floats]) -> Floats:
        """The `logs` of several arrays, end to end, one part after another."""

    def log_scale(self, table: Table) -> float:
        """The log of the constant that a table leaves out."""


def _split(flat: Floats, sizes: Ints) -> Iterator[Floats]:
    start = 0
    for stop in np.cumsum(sizes).tolist():
        yield flat[start:stop]
        start = stop


def _matmul(x: Floats, y: Floats, last: bool) -> Floats:
    if last:
        return x * y if len(y) == 1 else np.einsum("nkb,kmb->nmb", x, y)
    return x * y if y.shape[1] == 1 else x @ y


class Scaled:
    """Plain numbers times a scale: `(array, log scale, low, high)`.

    `low` and `high` bound the logs of the nonzero entries. They prove, without a pass over the
    table, that a product can neither overflow nor lose an entry to underflow.
    """

    def leaves(self, logs: Floats, sizes: Ints) -> list[Table]:
        top = finite_or_zero(run_max(logs[0], sizes))
        shifted = logs[0] - np.repeat(top, sizes)
        low = -run_max(-finite_or_zero(shifted), sizes)
        if low.min() < -_SAFE_LOG:
            raise RangeError
        tables = _split(np.exp(shifted, out=shifted), sizes)
        return list(zip(tables, top.tolist(), low.tolist(), [0.0] * len(sizes), strict=True))

    def ones(self, size: int) -> Table:
        return np.ones(size), 0.0, 0.0, 0.0

    def product(self, x: Table, y: Table, last: bool) -> Table:
        terms = math.log(y[0].shape[0 if last else 1])
        if x[2] + y[2] < -_SAFE_LOG or x[3] + y[3] + terms > _SAFE_LOG:
            x, y = self._centred(x), self._centred(y)
            if x[3] + y[3] + terms > _SAFE_LOG:
                raise RangeError
        return _matmul(x[0], y[0], last), x[1] + y[1], x[2] + y[2], x[3] + y[3] + terms

    @staticmethod
    def _centred(table: Table) -> Table:
        """The same table with tight bounds, equally far above and below 1."""
        array, smallest = table[0], table[0].min()
        if (largest := array.max()) == 0:
            return array, 0.0, 0.0, 0.0
        low = math.log(smallest or array.min(where=array > 0, initial=largest))
        middle = (low + math.log(largest)) / 2
        return array * math.exp(-middle), table[1] + middle, low - middle, middle - low

    def logs(self, array: Floats) -> Floats:
        return log(array)

    def flat_logs(self, arrays: list[Floats]) -> Floats:
        return log(np.concatenate(arrays, axis=None))

    def log_scale(self, table: Table) -> float:
        return float(table[1])


class Logs:
    """Logs of the entries: `(array,)`. Slower than `Scaled`, and right whatever the range."""

    def leaves(self, logs: Floats, sizes: Ints) -> list[Table]:
        return [(table,) for table in _split(logs[0], sizes)]

    def ones(self, size: int) -> Table:
        return (np.zeros(size),)

    def product(self, x: Table, y: Table, last: bool) -> Table:
        a, b = (t[0].transpose(2, 0, 1) if last else t[0] for t in (x, y))
        result = a + b if b.shape[1] == 1 else self._product(a, b)
        return (result.transpose(1, 2, 0) if last else result,)

    def _product(self, x: Floats, y: Floats) -> Floats:
        """Shift each row and column, multiply plainly, and redo the entries that came out tiny."""
        rows, columns = (finite_or_zero(t.max(axis, keepdims=True)) for t, axis in ((x, 2), (y, 1)))
        plain = np.exp(x - rows) @ np.exp(y - columns)
        doubtful = plain < 1e-280
        result = log(plain) + rows + columns
        if doubtful.any():
            support = (x > -np.inf).astype(np.float32) @ (y > -np.inf).astype(np.float32)
            entries = np.flatnonzero(doubtful & (support > 0))
            for start in range(0, len(entries), step := max(CHUNK // y.shape[1], 1)):
                b, n, m = np.unravel_index(entries[start : start + step], result.shape)
                result[b, n, m] = logsumexp(x[b, n] + y[b, :, m], 1)
        return result

    def logs(self, array: Floats) -> Floats:
        return array

    def flat_logs(self, arrays: list[Floats]) -> Floats:
        return np.concatenate(arrays, axis=None)

    def log_scale(self, table: Table) -> float:
        return 0.0


class Maxima(Logs):
    """Logs, with the maximum in place of the sum."""

    def _product(self, x: Floats, y: Floats) -> Floats:
        step = max(CHUNK // (len(x) * x.shape[1] * y.shape[2]), 1)
        result = np.full((len(x), x.shape[1], y.shape[2]), -np.inf)
        for start in range(0, y.shape[1], step):
            terms = x[:, :, start : start + step, None] + y[:, None, start : start + step]
            np.maximum(result, terms[:, :, 0] if step == 1 else terms.max(2), out=result)
        return result


def subset_pairs(whole: int) -> Iterator[tuple[int, int]]:
    """Every way to split a set, given as a bit mask, into two parts."""
    return ((part, whole ^ part) for part in range(whole + 1) if part & whole == part)


class _Parts(tuple[Floats, ...]):
    """Arrays that are reshaped and transposed together."""

    def reshape(self, shape: Any) -> "_Parts":
        return _Parts(part.reshape(shape) for part in self)

    def transpose(self, axes: Any) -> "_Parts":
        return _Parts(part.transpose(axes) for part in self)


class Jets(Logs):
    """Logs of a table and of its mixed derivatives along some non-negative directions.

    Part S, a bit mask, is the derivative along each direction in S once. Products follow Leibniz.
    """

    def __init__(self, order: int) -> None:
        self.parts = 2**order

    def leaves(self, logs: Floats, sizes: Ints) -> list[Table]:
        return [(_Parts(parts.T),) for parts in _split(logs.T, sizes)]

    def ones(self, size: int) -> Table:
        return (_Parts([np.zeros(size)] + [np.full(size, -np.inf)] * (self.parts - 1)),)

    def product(self, x: Table, y: Table, last: bool) -> Table:
        def term(pair: tuple[int, int]) -> Floats:
            return Logs.product(self, (x[0][pair[0]],), (y[0][pair[1]],), last)[0]

        parts = (reduce(np.logaddexp, map(term, subset_pairs(s))) for s in range(self.parts))
        return (_Parts(parts),)

    def flat_logs(self, arrays: list[Floats]) -> Floats:
        return np.concatenate([a[part] for part in range(self.parts) for a in arrays], axis=None)
