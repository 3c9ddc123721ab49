"""Long calls into compiled libraries, during which Ctrl-C still works.

Python sees Ctrl-C only on its main thread, and only between calls into such a library.
"""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Event, Thread
from typing import TypeVar

T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 0.05
_STOPPING = Event()
"""Set from a Ctrl-C until the program that it interrupted has ended."""


def interruptibly(job: Callable[[], T]) -> T:
    """`job()`, on a thread that neither Ctrl-C nor the interpreter's exit waits for."""
    return _started(job).result()


def stoppably(program: Callable[[], T]) -> T:
    """`program()`, whose calls to `unless_stopped` return at once after a Ctrl-C.

    The program is waited for, since XLA aborts if it calls into an interpreter that is exiting.
    """
    result = _started(program)
    try:
        return result.result()
    except KeyboardInterrupt:
        _STOPPING.set()
        wait([result])
        raise
    finally:
        _STOPPING.clear()


def unless_stopped(job: Callable[[], T]) -> T | None:
    """`job()`; or None as soon as the program that called for it is being stopped."""
    if _STOPPING.is_set():
        return None
    result = _started(job)
    while not wait([result], _SECONDS_BETWEEN_LOOKS).done:
        if _STOPPING.is_set():
            return None
    return result.result()


def _started(job: Callable[[], T]) -> Future[T]:
    result: Future[T] = Future()

    def work() -> None:
        try:
            result.set_result(job())
        except Exception as error:
            result.set_exception(error)

    Thread(target=work, daemon=True).start()
    return result
