"""Files written whole or not at all."""

import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from varinf._base.errors import InputError

_STDOUT = 1
_STDERR = 2


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch file of the same name, whose bytes go to `path` if the block ends without an error.

    An ordinary file is replaced in one step, and keeps its permissions. Whatever a replacement
    would damage is written through instead: a pipe, a device, an open descriptor, or a file that
    has other links or another owner.
    """
    given = Path(path)
    try:
        existing = _status(given)
        target = given.resolve()
        may_replace = existing is None or _is_ordinary_file(given, existing)
        # A rename cannot cross file systems, so the scratch file must then lie beside the target.
        beside = target.parent if may_replace else None
        with TemporaryDirectory(prefix=".varinf-", dir=beside) as folder:
            scratch = Path(folder, given.name or "output")
            yield scratch
            if existing is None:
                scratch.replace(target)
            elif may_replace and _owners(scratch.stat()) == _owners(existing):
                shutil.copystat(target, scratch)  # With the mode come the access control lists.
                os.utime(scratch)
                scratch.replace(target)
            else:
                _write_through(scratch, given, existing)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from None


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _owners(status: os.stat_result) -> tuple[int, int]:
    return status.st_uid, status.st_gid


def _is_ordinary_file(path: Path, status: os.stat_result) -> bool:
    """Whether this is a writable file that only its one name, in a writable folder, leads to."""
    return (
        stat.S_ISREG(status.st_mode)
        and status.st_nlink == 1
        and _descriptor(path, status) is None
        and os.access(path, os.W_OK)
        and os.access(path.resolve().parent, os.W_OK)
    )


def _descriptor(path: Path, status: os.stat_result) -> int | None:
    """The open descriptor that a path such as /dev/stdout or /dev/fd/3 stands for."""
    if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    for descriptor in (_STDOUT, _STDERR):
        with suppress(OSError):  # The descriptor may be closed.
            if os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None


def _write_through(scratch: Path, path: Path, status: os.stat_result) -> None:
    # Opening a descriptor's file again would empty it, and lose what was printed there.
    descriptor = _descriptor(path, status)
    if descriptor == _STDOUT:
        sys.stdout.flush()
    destination = path if descriptor is None else os.dup(descriptor)
    with open(destination, "wb") as sink, scratch.open("rb") as source:
        shutil.copyfileobj(source, sink)
