"""The one operation of exact inference, a batched matrix product, in several arithmetics.

Matrices are `[batch, rows, columns]`. With `batch_last` they are `[rows, columns, batch]`, which
suits many tiny ones.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np

from varinf._base.arrays import Array, Floats, Ints, finite_or_zero, log, logsumexp, run_max

# float64 holds e^±708.
_SAFE_LOG = 700.0
# Terms below 1e-308 are lost from a plain sum. Above this, the loss is less than its rounding.
_RELIABLE_SUM = 1e-280
CHUNK = 2**14
"""The entries of scratch space that a loop works through at a time."""


class RangeError(ArithmeticError):
    """A table spans more than float64 can hold as plain numbers."""


@dataclass(slots=True)
class Table:
    """An array in some arithmetic. Only `Scaled` uses the other fields.

    Attributes:
        array: the entries, as the arithmetic holds them.
        log_scale: the log of a constant that multiplies every entry.
        low: a lower bound on the logs of the array's nonzero entries.
        high: an upper bound on them.
    """

    array: Array
    log_scale: float = 0.0
    low: float = 0.0
    high: float = 0.0


class Arithmetic(Protocol):
    """How tables are held and multiplied."""

    def leaves(self, logs: Floats, sizes: Ints) -> list[Table]:
        """Tables from their logs, `[part, entry]`. Only `Jets` has more than one part."""

    def ones(self, size: int) -> Table:
        """A table of ones."""

    def product(self, x: Table, y: Table, batch_last: bool) -> Table:
        """The batched matrix product."""

    def logs(self, array: Floats) -> Floats:
        """The logs of a table's entries, up to its `log_scale`."""

    def flat_logs(self, tables: Sequence[Table]) -> Floats:
        """The `logs` of several tables, end to end, one part after another."""


def batch_first(matrices: Floats, batch_last: bool) -> Floats:
    """A view of matrices as `[batch, rows, columns]`."""
    return matrices.transpose(2, 0, 1) if batch_last else matrices


def _split(flat: Floats, sizes: Ints) -> Iterator[Floats]:
    start = 0
    for stop in np.cumsum(sizes).tolist():
        yield flat[start:stop]
        start = stop


class Scaled:
    """Plain numbers times a scale.

    Each table's `low` and `high` prove, without a pass over it, that a product can neither overflow
    nor lose an entry to underflow. Where they cannot, `RangeError` is raised.
    """

    def leaves(self, logs: Floats, sizes: Ints) -> list[Table]:
        scales = finite_or_zero(run_max(logs[0], sizes))
        shifted = logs[0] - np.repeat(scales, sizes)
        lows = -run_max(-finite_or_zero(shifted), sizes)
        if lows.min() < -_SAFE_LOG:
            raise RangeError
        arrays = _split(np.exp(shifted, out=shifted), sizes)
        return list(map(Table, arrays, scales.tolist(), lows.tolist()))

    def ones(self, size: int) -> Table:
        return Table(np.ones(size))

    def product(self, x: Table, y: Table, batch_last: bool) -> Table:
        terms = y.array.shape[0 if batch_last else 1]
        log_terms = math.log(terms)
        if x.low + y.low < -_SAFE_LOG or x.high + y.high + log_terms > _SAFE_LOG:
            x = self._centred(x)
            y = self._centred(y)
            if x.high + y.high + log_terms > _SAFE_LOG:  # Now low = −high, so one test serves.
                raise RangeError
        if terms == 1:
            array = x.array * y.array
        elif batch_last:
            array = np.einsum("nkb,kmb->nmb", x.array, y.array)
        else:
            array = x.array @ y.array
        return Table(array, x.log_scale + y.log_scale, x.low + y.low, x.high + y.high + log_terms)

    @staticmethod
    def _centred(table: Table) -> Table:
        """The same table with tight bounds, equally far above and below 1."""
        array = table.array
        largest = array.max()
        if largest == 0:
            return Table(array)
        smallest = array.min()
        if smallest == 0:
            smallest = array.min(where=array > 0, initial=largest)
        low = math.log(smallest)
        middle = (low + math.log(largest)) / 2
        spread = middle - low
        return Table(array * math.exp(-middle), table.log_scale + middle, -spread, spread)

    def logs(self, array: Floats) -> Floats:
        return log(array)

    def flat_logs(self, tables: Sequence[Table]) -> Floats:
        return log(np.concatenate([table.array for table in tables], axis=None))


class Logs:
    """Logs of the entries. Slower than `Scaled`, and right whatever the range."""

    def leaves(self, logs: Floats, sizes: Ints) -> list[Table]:
        return list(map(Table, _split(logs[0], sizes)))

    def ones(self, size: int) -> Table:
        return Table(np.zeros(size))

    def product(self, x: Table, y: Table, batch_last: bool) -> Table:
        return Table(self._multiply(x.array, y.array, batch_last))

    def _multiply(self, x: Floats, y: Floats, batch_last: bool) -> Floats:
        x = batch_first(x, batch_last)
        y = batch_first(y, batch_last)
        result = x + y if y.shape[1] == 1 else self._contract(x, y)
        return result.transpose(1, 2, 0) if batch_last else result

    def _contract(self, x: Floats, y: Floats) -> Floats:
        """Shift each row and column, multiply plainly, and redo the entries that came out tiny."""
        row_shifts = finite_or_zero(x.max(2, keepdims=True))
        column_shifts = finite_or_zero(y.max(1, keepdims=True))
        plain = np.exp(x - row_shifts) @ np.exp(y - column_shifts)
        doubtful = plain < _RELIABLE_SUM
        result = log(plain) + row_shifts + column_shifts
        if doubtful.any():
            nonzero_terms = (x > -np.inf).astype(np.float32) @ (y > -np.inf).astype(np.float32)
            entries = np.flatnonzero(doubtful & (nonzero_terms > 0))
            step = max(CHUNK // y.shape[1], 1)
            for start in range(0, len(entries), step):
                b, n, m = np.unravel_index(entries[start : start + step], result.shape)
                result[b, n, m] = logsumexp(x[b, n] + y[b, :, m], 1)
        return result

    def logs(self, array: Floats) -> Floats:
        return array

    def flat_logs(self, tables: Sequence[Table]) -> Floats:
        return np.concatenate([table.array for table in tables], axis=None)


class Maxima(Logs):
    """Logs, with the maximum in place of the sum."""

    def _contract(self, x: Floats, y: Floats) -> Floats:
        result = np.full((len(x), x.shape[1], y.shape[2]), -np.inf)
        step = max(CHUNK // result.size, 1)
        for start in range(0, y.shape[1], step):
            terms = x[:, :, start : start + step, None] + y[:, None, start : start + step]
            np.maximum(result, terms[:, :, 0] if step == 1 else terms.max(2), out=result)
        return result


def subset_pairs(whole: int) -> Iterator[tuple[int, int]]:
    """Every way to split a set, given as a bit mask, into two parts."""
    return ((part, whole ^ part) for part in range(whole + 1) if part & whole == part)


class _Parts(tuple[Floats, ...]):
    """Arrays that are reshaped and transposed together."""

    def reshape(self, shape: Sequence[int]) -> "_Parts":
        return _Parts(part.reshape(shape) for part in self)

    def transpose(self, axes: Sequence[int]) -> "_Parts":
        return _Parts(part.transpose(axes) for part in self)


class Jets(Logs):
    """Logs of a table and of its mixed derivatives along some non-negative directions.

    Part S, a bit mask, is the derivative along each direction in S once. Products follow Leibniz.
    """

    def __init__(self, order: int) -> None:
        self.parts = 2**order

    def leaves(self, logs: Floats, sizes: Ints) -> list[Table]:
        return [Table(_Parts(parts.T)) for parts in _split(logs.T, sizes)]

    def ones(self, size: int) -> Table:
        derivatives = [np.full(size, -np.inf)] * (self.parts - 1)
        return Table(_Parts([np.zeros(size), *derivatives]))

    def product(self, x: Table, y: Table, batch_last: bool) -> Table:
        def part(whole: int) -> Floats:
            terms = (
                self._multiply(x.array[first], y.array[rest], batch_last)
                for first, rest in subset_pairs(whole)
            )
            return reduce(np.logaddexp, terms)

        return Table(_Parts(map(part, range(self.parts))))

    def flat_logs(self, tables: Sequence[Table]) -> Floats:
        arrays = [table.array[part] for part in range(self.parts) for table in tables]
        return np.concatenate(arrays, axis=None)
