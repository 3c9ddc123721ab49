"""How much memory a job may take."""

from pathlib import Path

import psutil

from varinf._base.errors import InputError, TooLargeError

_SAFE_SHARE = 0.7
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def allowance(limit: float | None = None) -> float:
    """`limit` in bytes if it is given, otherwise a safe share of the free memory."""
    if limit is not None:
        if not limit > 0:
            raise InputError(f"a memory limit must be positive, not {limit}")
        return limit
    free = psutil.virtual_memory().available
    # psutil reports the host's memory, which a container may not have.
    if _CONTAINER_LIMIT.exists() and (cap := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        free = min(free, int(cap) - psutil.Process().memory_info().rss)
    return _SAFE_SHARE * free


def require(needed: float, job: str, limit: float | None = None) -> None:
    """Refuse `job` if its `needed` bytes exceed the allowance."""
    if needed > (allowed := allowance(limit)):
        raise TooLargeError(
            f"{job} needs {format_bytes(needed)} of memory and may take {format_bytes(allowed)}"
        )


def format_bytes(size: float) -> str:
    """A byte count in the largest decimal unit that keeps it above 1."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"
