"""Compiled programs kept between processes, in a folder that is private to the user.

A stored program is machine code, so the folder is used only if nobody else can write to it.
Whatever goes wrong with it costs time and nothing else.
"""

import hashlib
import os
import platform
import tempfile
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

VARIABLE = "VARINF_CACHE_DIR"
"""The environment variable that names the folder. Unset or empty, no program is kept."""

_MOST_BYTES = 256 * 2**20
"""About 500 programs. The least recently used go first."""
_SUFFIX = ".program"
_WRITABLE_BY_OTHERS = 0o022
_DIGEST_BYTES = 32


def keep_programs(folder: str | os.PathLike[str] | None = None) -> None:
    """Keep compiled programs on disk from now on, so that later processes need not compile them.

        first call on a small model = loading, in place of a second of compilation

    The command does this by itself. It sets `VARINF_CACHE_DIR`, so that worker processes follow,
    and no setting of JAX.

    Args:
        folder: where. By default `VARINF_CACHE_DIR` if that is set, or else `varinf` in the user's
            cache folder. `""` stops keeping them.

    Returns:
        Nothing.

    Example:
        >>> import varinf as vi
        >>> vi.keep_programs()  # doctest: +SKIP

    Source:
        docs/solvers.md says what is kept, and when it is used.
    """
    if folder is not None:
        os.environ[VARIABLE] = os.path.abspath(folder) if os.fspath(folder) else ""
    elif VARIABLE not in os.environ:
        from platformdirs import user_cache_dir

        os.environ[VARIABLE] = user_cache_dir("varinf")


def is_on() -> bool:
    """Whether programs are being kept."""
    return bool(os.environ.get(VARIABLE))


def load(key: str) -> bytes | None:
    """What was stored under this key, if it is whole."""
    with suppress(OSError):
        path = _path(key)
        stored = path.read_bytes()
        payload = stored[_DIGEST_BYTES:]
        if stored[:_DIGEST_BYTES] == _checksum(path, payload):
            with suppress(OSError):
                path.touch()
            return payload
    return None


def store(key: str, payload: bytes) -> None:
    """Store it whole or not at all, so that another process may read or write at the same time."""
    with suppress(OSError):
        path = _path(key)
        handle, scratch = tempfile.mkstemp(_SUFFIX, dir=path.parent)
        with open(handle, "wb") as file:
            file.write(_checksum(path, payload) + payload)
        os.replace(scratch, path)
        _evict(path.parent)


def _path(key: str) -> Path:
    folder = Path(os.environ[VARIABLE])
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if os.name == "posix" and (
        status.st_uid != os.getuid() or status.st_mode & _WRITABLE_BY_OTHERS
    ):
        raise PermissionError(f"{folder} is not private")
    return folder / (hashlib.sha256(_environment() + key.encode()).hexdigest() + _SUFFIX)


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _evict(folder: Path) -> None:
    files = [(path.stat(), path) for path in folder.glob("*" + _SUFFIX)]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)


@cache
def _environment() -> bytes:
    """A digest of all that a program is made from: our source, the libraries and the processor."""
    digest = hashlib.sha256(f"{platform.python_version()} {platform.machine()}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    for library in ("jax", "jaxlib", "optax"):
        # Its installed record's name holds its version, and finding that imports nothing.
        spec = find_spec(library)
        assert spec is not None and spec.origin is not None
        records = Path(spec.origin).parents[1].glob(f"{library}-*.dist-info")
        digest.update(repr((spec.origin, sorted(record.name for record in records))).encode())
    digest.update(_processor().encode())
    return digest.digest()


def _processor() -> str:
    """Its model and the instructions that it has; failing that, the machine's name."""
    try:
        with open("/proc/cpuinfo") as file:
            first = takewhile(str.strip, file)
            return "".join(
                line for line in first if line.startswith(("model", "flags", "Features"))
            )
    except OSError:
        return platform.node()
