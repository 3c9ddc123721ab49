"""A time limit that long loops look at, so that any-time work can be cut short anywhere."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_END = ContextVar("deadline", default=math.inf)


class _OutOfTime(Exception):
    pass


def remaining() -> float:
    """The seconds left; infinite outside `at_most`."""
    return _END.get() - time.perf_counter()


def check() -> None:
    """Leave the enclosing `at_most` block if its time is up."""
    if time.perf_counter() > _END.get():
        raise _OutOfTime


@contextmanager
def at_most(seconds: float) -> Iterator[None]:
    """End the block quietly at its first `check` after this long. Do not yield inside it."""
    token = _END.set(min(time.perf_counter() + seconds, _END.get()))
    try:
        yield
    except _OutOfTime:
        pass
    finally:
        _END.reset(token)
    check()
