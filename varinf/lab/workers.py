"""Where tasks run: in a process of their own, so that a crash ends one task alone, or on Dask."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, TypeAlias

from varinf._base.errors import InputError

Task: TypeAlias = tuple[Any, Callable[[], object]]
"""A key of the caller's choice, and the job."""
Workers: TypeAlias = Callable[[Iterable[Task]], Iterator[tuple[Any, Any]]]
"""Yields each task's key with its result, or with the exception that ended it, as they finish."""

# Compiled programs look like a leak, for which the worker would be replaced and lose them.
_KEEP_WORKER = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
_WAITING = 64  # The tasks that a cluster holds at a time, for each of its threads.


@contextmanager
def workers(scheduler: str | None) -> Iterator[Workers]:
    """A local worker, or the cluster at this address."""
    if scheduler is None:
        with closing(_Local()) as local:
            yield local
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask: install varinf[dask]") from None
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        yield lambda tasks: _on_cluster(client, iter(tasks))


class _Local:
    """One process, which keeps its compiled programs, and has the machine to itself for timing."""

    _pool: Any = None

    def __call__(self, tasks: Iterable[Task]) -> Iterator[tuple[Any, Any]]:
        from loky import BrokenProcessPool, ProcessPoolExecutor

        for key, job in tasks:
            self._pool = self._pool or ProcessPoolExecutor(
                1, initializer=_end_with_parent, env=_KEEP_WORKER
            )
            future = self._pool.submit(job)
            error = future.exception()
            if isinstance(error, BrokenProcessPool):
                self.close()
                error = RuntimeError("the worker process died, perhaps for lack of memory")
            if isinstance(error, KeyboardInterrupt):
                raise error
            yield key, error or future.result()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
        self._pool = None


def _end_with_parent() -> None:
    """Leave no worker behind if its parent is killed."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _on_cluster(client: Any, tasks: Iterator[Task]) -> Iterator[tuple[Any, Any]]:
    from distributed import as_completed

    keys = {}
    finished = as_completed(loop=client.loop)

    def submit(count: int) -> None:
        for key, job in islice(tasks, count):
            future = client.submit(_call, job, pure=False)
            keys[future] = key
            finished.add(future)

    submit(_WAITING * max(sum(client.nthreads().values()), 1))
    for future in finished:
        # A lost scheduler is no fault of the task, which must be run again and not recorded.
        if future.cancelled():
            raise InputError("the cluster was lost; the same command takes up what is left")
        yield keys.pop(future), future.exception() or future.result()
        submit(1)


def _call(job: Callable[[], Any]) -> Any:
    return job()
