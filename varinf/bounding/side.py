"""Bounds, the best pair of them so far, and the streams of work that produce them."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from varinf._base import deadline
from varinf.models.results import Kind


class Bound(NamedTuple):
    """A bound on ln Z, with rounding already allowed for."""

    kind: Kind
    value: float
    method: str


Track: TypeAlias = Iterator[Bound | None]
"""Yields after each small piece of work, with None if it has nothing new."""


def exactly(log_z: float, rounding: float) -> Track:
    """A value that is right but for rounding, as both bounds."""
    yield Bound(Kind.LOWER, log_z - rounding, "exact")
    yield Bound(Kind.UPPER, log_z + rounding, "exact")


class Best:
    """The tightest bounds offered so far."""

    def __init__(self) -> None:
        self.lower = Bound(Kind.LOWER, -math.inf, "none")
        self.upper = Bound(Kind.UPPER, math.inf, "none")

    def offer(self, bound: Bound | None) -> None:
        if bound is None:
            return
        if bound.kind == Kind.UPPER and bound.value < self.upper.value:
            self.upper = bound
        if bound.kind == Kind.LOWER and bound.value > self.lower.value:
            self.lower = bound
        assert self.lower.value <= self.upper.value, f"{self.lower} is above {self.upper}"
        if self.upper.value == -math.inf:
            self.lower = self.upper

    @property
    def gap(self) -> float:
        return 0.0 if self.upper.value == -math.inf else self.upper.value - self.lower.value


def interleaved(shares: Mapping[Track, float]) -> Track:
    """Several tracks as one, each getting time in proportion to its share."""
    spent = dict.fromkeys(shares, 0.0)
    while spent:
        deadline.check()
        track, began = min(spent, key=spent.__getitem__), time.perf_counter()
        try:
            found = next(track)
        except StopIteration:
            del spent[track]
            continue
        spent[track] += (time.perf_counter() - began) / shares[track]
        yield found


def for_seconds(track: Track, seconds: float, done: Callable[[], object] = bool) -> Track:
    """A stretch of a track, which ends early once `done()`, and can be taken up again."""
    end = time.perf_counter() + seconds
    for found in track:
        yield found
        if done() or time.perf_counter() > end:
            return
