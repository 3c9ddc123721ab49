"""Newton's method by sparse factorisation, which strong couplings and zeros do not slow.

The unknowns are the log messages n into the clusters and the sepsets' log beliefs u. Up to a
constant on each table, the equations are

    ln marg_s(b_a(n)) − u_s = 0
    θ_s − Σ_a c_a n_as − c_s u_s = 0.

A shift τ replaces that share of each negative entropy by its tangent, as the double loop does, and
damps the messages' move. It falls as the steps get short, which leaves plain Newton.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, Floats, Ints
from varinf._base.callback import on_host
from varinf.functionals.functional import Beliefs, Functional, Multipliers, Point
from varinf.functionals.stationarity import incoming_of, largest, link_counts, scaled
from varinf.operator.domains import LOG, SUM, finite_or_zero
from varinf.operator.pruning import incidence
from varinf.solvers.base import Solver

_MAX_UNKNOWNS = 40_000
_MAX_JACOBIAN = 3e6
_LARGEST_MOVE = 2.0
_NEGLIGIBLE = 1e-12
_FADED_SHIFT = 1e-3


def is_small(functional: Functional) -> bool:
    """Whether the Jacobian is worth forming and factorising."""
    graph, counts = functional.layout.graph, functional.layout.structure.cardinalities
    clusters, sepsets = graph.links.T
    sides = np.bincount(clusters, graph.sepsets.sizes(counts)[sepsets], len(graph.clusters))
    work = np.maximum(
        sides**2, graph.clusters.sizes(counts) * np.bincount(clusters, minlength=len(sides)) ** 2
    )
    return not functional.terms and 0 < sides.sum() <= _MAX_UNKNOWNS and work.sum() <= _MAX_JACOBIAN


class State(NamedTuple):
    """n and u, with 0 at dead entries, and the shift."""

    incoming: Array
    sepsets: Array
    shift: Array


class _System(NamedTuple):
    """The equations' values and what their Jacobian is made of, on the entries of links (l) and
    sepsets (s)."""

    gaps: Array
    conditionals: Array  # For each pair of the incidence, b_a(entry | the link's entry).
    marginals: Array  # l
    beliefs: Array  # s
    link_counts: Array  # l
    sepset_counts: Array  # s
    live: Array  # s


@dataclass(frozen=True)
class SparseNewton(Solver):
    """What `Newton` is on a small functional of tables and counting numbers."""

    name: ClassVar[str] = "newton"
    unit: ClassVar[str] = "sweeps"
    default_steps: ClassVar[int] = 300
    check_every: ClassVar[int] = 1

    def prepare(self, functional: Functional) -> tuple[Functional, Solver]:
        pairs = incidence(functional.layout)
        return replace(functional, incidence=(pairs.entries, pairs.slots)), self

    def init(self, functional: Functional, start: Point) -> State:
        incoming = functional.operator.links.shifted(incoming_of(functional, start.multipliers))
        logs = jnp.log(start.beliefs.sepsets)
        return State(finite_or_zero(incoming), finite_or_zero(logs), jnp.ones((), logs.dtype))

    def point(self, functional: Functional, state: State) -> Point:
        regions, logs = functional.operator.regions, _log_beliefs(functional, state)
        beliefs = Beliefs(*(segments.softmax(x) for segments, x in zip(regions, logs, strict=True)))
        return Point(beliefs, Multipliers(-link_counts(functional) * state.incoming))

    def work(self, state: State, steps: Array) -> Array:
        return 2 * steps

    def step(self, functional: Functional, state: State) -> State:
        operator, system = functional.operator, _system(functional, state)
        tables = (
            operator.links.expand(jnp.arange(operator.links.count)),
            operator.sepsets.expand(jnp.arange(operator.sepsets.count)),
        )
        copies = operator.select(jnp.arange(operator.sepsets.size))
        move = on_host(
            _newton_move,
            system.gaps.shape,
            system.gaps.dtype,
            system,
            state.shift,
            functional.incidence,
            tables,
            copies,
        )
        # Entries on their way to zero may want long moves; they must not hold the others back.
        beliefs = jnp.concatenate(
            [jnp.maximum(system.marginals, operator.select(system.beliefs)), system.beliefs]
        )
        reach = largest(jnp.where(beliefs > _NEGLIGIBLE, move, 0 * move))
        move = jnp.clip(
            jnp.nan_to_num(move / jnp.maximum(reach / _LARGEST_MOVE, 1)),
            -_LARGEST_MOVE,
            _LARGEST_MOVE,
        )
        factor = jnp.select([reach < _LARGEST_MOVE / 2, reach < _LARGEST_MOVE], [0.3, 0.8], 3.0)
        shift = jnp.clip(factor * state.shift, jnp.finfo(move.dtype).eps ** 0.7, 100).astype(
            move.dtype
        )
        split = operator.links.size
        return State(state.incoming + move[:split], state.sepsets + move[split:], shift)


def _log_beliefs(functional: Functional, state: State) -> Beliefs:
    operator = functional.operator
    tables = scaled(
        functional.tables.clusters, 1 / operator.clusters.expand(functional.counts.clusters)
    )
    sepsets = jnp.where(functional.live.sepsets, state.sepsets, -jnp.inf)
    return Beliefs(
        operator.absorb(LOG, tables, state.incoming), operator.sepsets.normalize(LOG, sepsets)
    )


def _system(functional: Functional, state: State) -> _System:
    operator, (clusters, sepsets) = functional.operator, _log_beliefs(functional, state)
    (entries, slots), live = functional.incidence, functional.live.sepsets
    sums = operator.send(LOG, clusters, jnp.zeros_like(state.incoming))
    marginals, beliefs = operator.links.normalize(LOG, sums), jnp.exp(sepsets)
    counts = operator.sepsets.expand(functional.counts.sepsets)
    weights = link_counts(functional) * jnp.ones_like(state.incoming)
    slopes = finite_or_zero(functional.tables.sepsets) - counts * state.sepsets
    slopes = operator.collect(SUM, slopes, -weights * state.incoming)
    slopes = live * (slopes - operator.sepsets.expand(operator.sepsets.sum(beliefs * slopes)))
    gaps = jnp.concatenate(
        [finite_or_zero(marginals) - operator.select(finite_or_zero(sepsets)), slopes]
    )
    conditionals = jnp.exp(LOG.over(clusters[entries], sums[slots]))
    return _System(
        gaps, conditionals, jnp.exp(marginals), beliefs, weights, counts, live.astype(gaps.dtype)
    )


def _newton_move(
    system: _System,
    shift: float,
    pairs: tuple[Ints, Ints],
    tables: tuple[Ints, Ints],
    copies: Ints,
) -> Floats:
    """Solve the shifted linear system; NaN if it is singular."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    def matrix(
        values: Floats, rows: Ints, columns: Ints, shape: tuple[int, int]
    ) -> sparse.csr_array:
        return sparse.csr_array((values.astype(float), (rows, columns)), shape=shape)

    def averaging(table: Ints, weights: Floats) -> sparse.csr_array:
        """Replaces each entry by the weighted mean of its table."""
        members = matrix(
            np.ones(len(table)), np.arange(len(table)), table, (len(table), table[-1] + 1)
        )
        return members @ (members.T @ sparse.diags_array(weights.astype(float)))

    (entries, slots), links, sepsets = pairs, len(copies), len(system.live)
    shape, shift = (links, entries.max() + 1), float(shift)
    response = (
        matrix(system.conditionals, slots, entries, shape)
        @ matrix(np.ones(len(slots)), slots, entries, shape).T
    )
    link_mean, sepset_mean = map(averaging, tables, (system.marginals, system.beliefs))
    select = matrix(system.live[copies], np.arange(links), copies, (links, sepsets))
    centre, counts = sparse.eye_array(sepsets) - sepset_mean, system.sepset_counts.astype(float)
    counts = counts + min(shift, 1) * np.maximum(-counts, 0)
    # Entries that no longer matter stay damped, since their equations may have no solution.
    damping = 0.3 * shift + _FADED_SHIFT * (system.beliefs < _NEGLIGIBLE)
    counts += damping
    # The means pin each table's free constant; a dead entry's row is the identity.
    own = (
        response
        - link_mean @ response
        + link_mean
        + sparse.diags_array((damping + 1 - system.live)[copies])
    )
    inner = centre @ sparse.diags_array(np.where(system.live > 0, counts, 1)) + sepset_mean
    prices = centre @ select.T @ sparse.diags_array(system.link_counts.astype(float))
    try:
        factors = splu(
            sparse.block_array([[own, -select @ centre], [-prices, -inner]], format="csc")
        )
    except RuntimeError:
        return np.full(links + sepsets, np.nan)
    return factors.solve(-system.gaps.astype(float)) * np.append(system.live[copies], system.live)  # type: ignore[no-any-return]
