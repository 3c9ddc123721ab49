"""What the benchmarks share: the corpus, clocks, and fresh processes."""

import json
import os
import platform
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import loky
import numpy as np

import varinf as vi


def corpus() -> dict[str, dict[str, Any]]:
    """The index of the models under `VARINF_CORPUS`; the benchmark is skipped if that is unset."""
    if not os.environ.get("VARINF_CORPUS"):
        print("skipped: VARINF_CORPUS is not set")
        raise SystemExit(0)
    return json.loads(Path(os.environ["VARINF_CORPUS"], "index.json").read_text())


def path_of(name: str) -> Path:
    """The file of a corpus model."""
    return Path(os.environ["VARINF_CORPUS"], corpus()[name]["model"])


def load(name: str) -> Any:
    """A corpus model with its evidence."""
    entry, root = corpus()[name], Path(os.environ["VARINF_CORPUS"])
    evidence = root / entry["evidence"] if entry.get("evidence") else None
    return vi.read(path_of(name), evidence).observe(entry.get("observe", {}))


def forget(programs: bool = True) -> None:
    """Make the next model new to this process, and with `programs` its shape too."""
    from varinf._base.programs import forget_programs
    from varinf.functionals.factored import factor_layout
    from varinf.solvers.shared import cached_padding

    factor_layout.cache_clear()
    cached_padding.cache_clear()
    if programs:
        import jax

        jax.clear_caches()
        forget_programs()


def timed(job: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    """The seconds that a call takes, and its result."""
    began = time.perf_counter()
    result = job(*arguments, **options)
    return time.perf_counter() - began, result


def fresh(job: Callable[..., Any], *arguments: Any, seconds: float | None = None) -> Any:
    """Call a module's function in a new process. None if it does not answer in time."""
    pool = loky.ProcessPoolExecutor(1)
    try:
        return pool.submit(job, *arguments).result(seconds)
    except TimeoutError:
        return None
    finally:
        pool.shutdown(kill_workers=True)


def announce(title: str, *packages: str) -> None:
    """Head a benchmark's output with what it ran on."""
    vi.keep_programs("")  # A first call means one with nothing stored, unless it is said otherwise.
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "jax", *packages))
    machine = f"{os.cpu_count()} cores, {platform.machine()}, copying {bandwidth() / 1e9:.0f} GB/s"
    print(f"\n## {title}\n\n{machine}; {versions}\n", flush=True)


def bandwidth() -> float:
    """Bytes read and written a second, as every core copies an array too large for its caches."""
    arrays = np.ones((cores := os.cpu_count() or 1, 2, 2**25 // cores))
    with ThreadPoolExecutor(cores) as threads:
        copies = (
            timed(lambda: list(threads.map(lambda a: np.copyto(*a), arrays))) for _ in range(5)
        )
        return arrays.nbytes / min(seconds for seconds, _ in copies)


def row(*cells: object) -> None:
    """One line of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    """The head of a Markdown table."""
    row(*cells)
    row(*["---"] * len(cells))


def peak_memory(status: str | None = None) -> int:
    """The most bytes that this process has held, on Linux; or the one whose status is given."""
    status = status or Path("/proc/self/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
