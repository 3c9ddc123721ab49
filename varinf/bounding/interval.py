"""A guaranteed interval for ln Z."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from varinf._base import deadline
from varinf._base.arrays import Floats
from varinf._base.errors import InputError
from varinf._base.progress import progress_bar
from varinf.bounding.side import Best, Bound
from varinf.bounding.strategy import tighten
from varinf.graphs.variables import Name
from varinf.models.model import Model
from varinf.models.results import Kind

_CLOSED = 1e-11  # An interval this narrow, for the size of its ends, is ln Z but for rounding.


class Step(NamedTuple):
    """The interval after this many seconds."""

    seconds: float
    lower: float
    upper: float


class Range(NamedTuple):
    """lower ≤ P(x = s) ≤ upper, for each state s of a variable."""

    lower: Floats
    upper: Floats


@dataclass(frozen=True)
class Bounds:
    """lower ≤ ln Z ≤ upper, rounding included. Both are -inf if Z = 0 was proved.

    Attributes:
        lower_method, upper_method: what gave each side.
        trace: the interval each time it narrowed.
        marginals: a `Range` for each variable that was asked for; none if Z = 0.
        interrupted: whether Ctrl-C ended the work.
    """

    lower: float
    upper: float
    lower_method: str
    upper_method: str
    seconds: float
    trace: tuple[Step, ...] = field(repr=False)
    marginals: Mapping[Any, Range] = field(default_factory=dict)
    interrupted: bool = False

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
    model: Model,
    *,
    max_cluster: int | None = None,
    seconds: float = 10.0,
    marginals: Iterable[Name] = (),
    progress: bool = False,
) -> Bounds:
    """Bound ln Z from both sides. Every step is valid, with zeros too; Ctrl-C returns the best yet.

    Args:
        model: the model, with its evidence.
        max_cluster: the most variables in any table, other than the model's own. By default, what
            time and memory allow; if that is enough, both sides are the exact value.
        seconds: the time for everything. The answer comes sooner if the interval closes.
        marginals: variables whose probabilities are to be bounded too. They share the time.
        progress: show a bar on standard error if the job is long.

    >>> import varinf as vi
    >>> model = vi.examples.ising_grid(6, coupling=(-1, 1), field=(-1, 1))
    >>> vi.exact(model).log_z in bounds(model, max_cluster=3, seconds=1)
    True
    """
    check_effort(max_cluster, seconds)
    began, variables, whole = time.perf_counter(), model.structure.variables, Best()
    chosen = variables.indices([marginals] if isinstance(marginals, str) else marginals)
    parts = {v: [Best() for _ in variables.states(v)] for v in chosen}
    trace: list[Step] = []
    interrupted, ticked = False, 0.0

    def record() -> None:
        nonlocal ticked
        step = Step(time.perf_counter() - began, whole.lower.value, whole.upper.value)
        if not trace or trace[-1][1:] != step[1:]:
            trace.append(step)
        tick((step.seconds - ticked) / max(seconds, 1))
        ticked = step.seconds

    def left() -> float:
        return began + seconds - time.perf_counter()

    with progress_bar(progress, "bounds") as tick:
        try:
            _narrow(model, max_cluster, whole, left() / (3 if parts else 1), record)
            waiting = sum(map(len, parts.values()))
            for variable, states in parts.items():
                for state, best in enumerate(states):
                    if left() > 0 and whole.upper.value > -math.inf:
                        best.offer(whole.upper._replace(method="the whole"))
                        part = _in_state(model, variable, state)
                        _narrow(part, max_cluster, best, left() / waiting, record)
                    waiting -= 1
                for bound in _summed(states):
                    whole.offer(bound)
        except KeyboardInterrupt:
            interrupted = True
        record()
    ranges = {variables.names[v]: _range(states) for v, states in parts.items()}
    return Bounds(
        whole.lower.value,
        whole.upper.value,
        whole.lower.method,
        whole.upper.method,
        time.perf_counter() - began,
        tuple(trace),
        ranges if whole.upper.value > -math.inf else {},
        interrupted,
    )


def check_effort(max_cluster: int | None = None, seconds: float = 0) -> None:
    """Refuse settings of `bounds` that make no sense."""
    if (max_cluster is not None and max_cluster < 1) or not 0 <= seconds < math.inf:
        raise InputError("max_cluster must be at least 1, and seconds finite and not negative")


def _narrow(
    model: Model, max_cluster: int | None, best: Best, seconds: float, record: Callable[[], None]
) -> None:
    with deadline.at_most(seconds):
        for found in tighten(model, max_cluster, best):
            best.offer(found)
            record()
            exact = best.lower.method == best.upper.method == "exact"
            if exact or best.gap <= _CLOSED * (1 + min(abs(best.upper.value), 1e300)):
                return
            deadline.check()


def _in_state(model: Model, variable: int, state: int) -> Model:
    variables = model.structure.variables
    return model.observe(
        {variables.names[variable]: np.arange(len(variables.states(variable))) == state}
    )


def _summed(parts: list[Best]) -> list[Bound]:
    lower = float(np.logaddexp.reduce([part.lower.value for part in parts]))
    upper = float(np.logaddexp.reduce([part.upper.value for part in parts]))
    return [
        Bound(kind, total + side * 1e-14 * (1 + min(abs(total), 1e300)), "sum over a variable")
        for kind, total, side in ((Kind.LOWER, lower, -1), (Kind.UPPER, upper, 1))
    ]


def _range(parts: list[Best]) -> Range:
    """P(x = s) = Z_s / (Z_s + the rest), which rises with Z_s and falls with the rest."""
    lower = np.array([part.lower.value for part in parts])
    upper = np.array([part.upper.value for part in parts])

    def share(own: Floats, others: Floats) -> Floats:
        before = np.logaddexp.accumulate(np.append(-np.inf, others[:-1]))
        after = np.logaddexp.accumulate(np.append(-np.inf, others[:0:-1]))[::-1]
        with np.errstate(invalid="ignore"):  # Infinities cancel only where nothing is known.
            shares = np.exp(-np.logaddexp(0, np.logaddexp(before, after) - own))
        return np.where(own == -np.inf, 0, shares)

    least = np.nan_to_num(share(lower, upper), nan=0) * (1 - 1e-14)
    most = np.nan_to_num(share(upper, lower), nan=1) * (1 + 1e-14) + (upper > -np.inf) * 1e-300
    return Range(least, np.minimum(most, 1))
