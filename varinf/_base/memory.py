"""How much memory a job may take."""

from functools import cache

import psutil

from varinf._base.cgroups import limited_groups
from varinf._base.errors import InputError, TooLargeError

_SAFE_SHARE = 0.7
"""The share of the free memory that a job may take. The rest allows for error in its estimate."""
_NEGLIGIBLE_BYTES = 2**20
"""A job this small is not worth the system calls that measure the free memory."""

_limited_groups = cache(limited_groups)


def allowance(limit: float | None = None) -> float:
    """`limit` in bytes if it is given, otherwise a safe share of the free memory."""
    if limit is not None:
        if not limit > 0:
            raise InputError(f"a memory limit must be positive, not {limit}")
        return limit
    free = psutil.virtual_memory().available
    # psutil reports the machine's memory, of which a container or a batch job may have less.
    for group in _limited_groups():
        free = group.cap(free)
    return _SAFE_SHARE * free


def require(needed: float, job: str, limit: float | None = None) -> None:
    """Refuse `job` if its `needed` bytes exceed the allowance."""
    if limit is None and needed <= _NEGLIGIBLE_BYTES:
        return
    allowed = allowance(limit)
    if needed > allowed:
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
