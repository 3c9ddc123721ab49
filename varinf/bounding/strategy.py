"""Which methods run on a model, and how they share the time."""

from contextlib import suppress
from importlib import import_module

import numpy as np
from scipy.sparse import coo_array, csgraph

from varinf._base import deadline
from varinf._base.arrays import run_max, run_sum
from varinf._base.errors import TooLargeError
from varinf.bounding.clamping import ClampTree
from varinf.bounding.lower import LowerSearch
from varinf.bounding.side import Best, Bound, Track, exactly, for_seconds, interleaved
from varinf.bounding.survey import Survey
from varinf.bounding.upper import Room, UpperSearch
from varinf.elimination import exact
from varinf.elimination.factors import Factors
from varinf.graphs.orders import greedy, measure, sweep
from varinf.models.model import Model
from varinf.models.results import Kind

# Rough rates on one core. They steer the work, and no bound depends on them.
_BUCKET_ENTRIES_PER_SECOND = 2e5  # Leaves time for about a hundred evaluations.
_CLIQUE_ENTRIES_PER_SECOND = 2e9
# Compiling cannot be cut short, so messages start only if there is time for it.
_COMPILE_SECONDS = 5.0
_COMPILE_ENTRIES_PER_SECOND = 1e6


def tighten(model: Model, max_cluster: int | None, best: Best) -> Track:
    """Bounds until the deadline, or until none is left to try. `best` is kept up by the caller."""
    factors, seconds = Factors.of(model), max(deadline.remaining(), 0)
    volume, sizes = np.log(factors.counts).sum(), factors.sizes
    largest, mean = run_max(factors.logs, sizes).sum(), (run_sum(factors.logs, sizes) / sizes).sum()
    yield Bound(Kind.UPPER, float(volume + largest) + factors.rounding, "largest entries")
    yield Bound(Kind.LOWER, float(volume + mean) - factors.rounding, "uniform")
    if max_cluster is None:
        yield from _exact(factors, min(0.3, seconds / 5))
    room = Room.within(max_cluster, _BUCKET_ENTRIES_PER_SECOND * max(seconds, 1))
    upper = UpperSearch(factors, room, Survey.of(factors))
    lower = LowerSearch(factors, upper.cap, lambda: upper.survey)
    racing, climbing = upper.track(), lower.track()
    others = {climbing: 0.3}
    # On a large model one step of either search is long, so each first gets a bound undisturbed.
    yield from for_seconds(climbing, seconds / 3, lambda: lower.best)
    yield from for_seconds(racing, seconds / 2, lambda: upper.raced)
    yield from for_seconds(interleaved({racing: 0.7} | others), seconds / 10)
    if max_cluster is None:
        yield from _exact(factors, 0.7 * deadline.remaining())
    if room.variables <= 2:
        others[_messages("reweighted_track", factors)] = 1.0
    if is_attractive(factors):
        others[_messages("bethe_track", factors)] = 0.3
    first = interleaved({racing: 0.7} | others)
    yield from for_seconds(first, 0.45 * deadline.remaining())
    while not upper.raced:
        yield from for_seconds(first, seconds / 50)
    yield from for_seconds(upper.polish(), deadline.remaining() / 10)
    if upper.exact:
        yield from racing
        return
    tree = ClampTree(upper)
    clamping = {tree.upper_track(min(best.gap, 30)): 1.0, tree.lower_track(lower): 0.25}
    yield from interleaved(clamping | {upper.polish(): 0.1} | {t: s / 3 for t, s in others.items()})


def _exact(factors: Factors, seconds: float) -> Track:
    log_z, counts, near = None, factors.counts.tolist(), False
    with deadline.at_most(seconds / 3):
        reach, graph = _CLIQUE_ENTRIES_PER_SECOND * seconds, factors.graph
        near = measure(graph, counts, sweep(graph)).entries < reach
        near = near or greedy(graph, counts, "min-fill", ceiling=reach)[0].entries < reach
    with deadline.at_most(seconds), suppress(TooLargeError):
        log_z = float(exact(factors.model, max_seconds=seconds).log_z) if near else None
    if log_z is not None:
        yield from exactly(log_z, factors.rounding)


def _messages(name: str, factors: Factors) -> Track:
    """A track of `messages`, which is not imported sooner because it loads JAX."""
    if deadline.remaining() > _COMPILE_SECONDS + len(factors.logs) / _COMPILE_ENTRIES_PER_SECOND:
        yield from getattr(import_module("varinf.bounding.messages"), name)(factors)


def is_attractive(factors: Factors) -> bool:
    """Whether the model is binary and pairwise, with every edge favouring agreement once the states
    of some variables are swapped."""
    scopes, n = factors.scopes, len(factors.counts)
    if factors.counts.max(initial=0) != 2 or scopes.arities.max() != 2:
        return False
    pairs = scopes.arities == 2
    tables = factors.logs[np.repeat(pairs, factors.sizes)].reshape(-1, 4)
    same, other = tables[:, 0] + tables[:, 3], tables[:, 1] + tables[:, 2]
    first, second = scopes.take(pairs).members.reshape(-1, 2)[same != other].T
    # Each variable has a plain copy and a swapped one; no chain of edges may join the two.
    second = second + n * (same < other)[same != other]
    ends = (np.append(first, first + n), np.append(second, (second + n) % (2 * n)))
    graph = coo_array((np.ones(len(ends[0])), ends), shape=(2 * n, 2 * n))
    part = csgraph.connected_components(graph, directed=False)[1]
    return bool((part[:n] != part[n:]).all())
