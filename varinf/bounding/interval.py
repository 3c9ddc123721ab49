"""A guaranteed interval for ln Z."""

import math
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from varinf.arrays import run_max
from varinf.bounding.tracks import Bound, Track, lower_track, upper_track
from varinf.elimination.factors import Factors
from varinf.errors import InputError
from varinf.graphs.mini_buckets import Cap
from varinf.model import Model
from varinf.progress import progress_bar
from varinf.results import Kind


class Step(NamedTuple):
    """The interval after this many seconds."""

    seconds: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Bounds:
    """lower ≤ ln Z ≤ upper, rounding included. Both are -inf if Z = 0 was proved."""

    lower: float
    upper: float
    lower_method: str
    upper_method: str
    seconds: float
    trace: tuple[Step, ...] = field(repr=False)

    @property
    def possible(self) -> bool:
        """False if Z = 0 was proved."""
        return self.upper > -math.inf

    def __contains__(self, log_z: float) -> bool:
        return bool(self.lower <= log_z <= self.upper)

    def __str__(self) -> str:
        return (
            f"{self.lower:.10g} ({self.lower_method}) <= ln Z <= "
            f"{self.upper:.10g} ({self.upper_method})"
        )


def bounds(
    model: Model, *, max_cluster: int | None = None, seconds: float = 10.0, progress: bool = False
) -> Bounds:
    """Bound ln Z from both sides. Every step is valid, with zeros too.

    Args:
        model: the model, with its evidence.
        max_cluster: the most variables in any table, other than the model's own.
        seconds: stop tightening after this long.
        progress: show a bar on standard error if the job is long.

    >>> import varinf as vi
    >>> model = vi.examples.ising_grid(6, coupling=(-1, 1), field=(-1, 1))
    >>> vi.exact(model).log_z in bounds(model, max_cluster=3, seconds=1)
    True
    """
    if (max_cluster is not None and max_cluster < 1) or not 0 <= seconds < math.inf:
        raise InputError("max_cluster must be at least 1, and seconds finite and not negative")
    began, factors = time.perf_counter(), Factors.of(model)
    entries = 2e5 * max(seconds, 1) / max(len(factors.free), 1)
    cap = Cap(math.inf, entries) if max_cluster is None else Cap(max_cluster, 50 * entries)
    crude = run_max(factors.logs, factors.sizes).sum() + np.log(factors.counts).sum()
    lower = Bound(Kind.LOWER, -math.inf, "none")
    upper = Bound(Kind.UPPER, float(crude) + factors.rounding, "largest entries")
    trace = [Step(time.perf_counter() - began, lower.value, upper.value)]
    spent: dict[Track, float] = {upper_track(factors, cap): 0.0, lower_track(factors): 0.0}
    with progress_bar(progress, "bounds") as tick:
        while spent and upper.value > -math.inf and (now := time.perf_counter()) < began + seconds:
            track = min(spent, key=spent.__getitem__)
            try:
                found = next(track)
            except StopIteration:
                del spent[track]
                continue
            spent[track] += (elapsed := time.perf_counter() - now)
            tick(elapsed / seconds)
            if found and found.kind != Kind.UPPER and found.value > lower.value:
                lower = found
            if found and found.kind != Kind.LOWER and found.value < upper.value:
                upper = found
            if trace[-1][1:] != (lower.value, upper.value):
                trace.append(Step(now + elapsed - began, lower.value, upper.value))
    elapsed = time.perf_counter() - began
    return Bounds(lower.value, upper.value, lower.method, upper.method, elapsed, tuple(trace))
