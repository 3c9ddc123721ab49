"""Newton's method by sparse factorisation, which strong couplings and zeros do not slow.

The unknowns are the log messages n into the clusters and the sepsets' log beliefs u. Up to a
constant on each table, the equations are

    ln marg_s(b_a(n)) − u_s = 0
    θ_s − Σ_a c_a n_as − c_s u_s = 0.

A shift τ replaces that share of each negative entropy by its tangent, as the double loop does, and
damps the messages' move. It falls as the steps get short, which leaves plain Newton.
"""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, NoReturn, cast

import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array
from varinf._base.callback import on_host
from varinf._base.errors import InputError
from varinf.functionals.functional import Functional
from varinf.functionals.point import Beliefs, Point
from varinf.functionals.regional import RegionFunctional
from varinf.functionals.stationarity import incoming_of, link_counts, multipliers_of
from varinf.operator.domains import LOG, SUM, finite_or_zero, largest
from varinf.operator.layout import Incidence
from varinf.solvers.base import Solver
from varinf.solvers.jacobian import NEGLIGIBLE, System, newton_move
from varinf.solvers.messages import log_sepsets, require_messages

_MAX_UNKNOWNS = 40_000
_MAX_JACOBIAN = 3e6
_LARGEST_MOVE = 2.0
"""In nats. Further than this, the equations are far from linear."""
_LARGEST_SHIFT = 100


def can_factorize(functional: Functional) -> bool:
    """Whether the Jacobian is worth forming and factorising."""
    if not (functional.has_messages and functional.has_dense):
        return False
    graph = functional.layout.graph
    cardinalities = functional.layout.structure.cardinalities
    clusters, sepsets = graph.links.T
    count = len(graph.clusters)
    unknowns = np.bincount(clusters, graph.sepsets.sizes(cardinalities)[sepsets], count)
    products = graph.clusters.sizes(cardinalities) * np.bincount(clusters, minlength=count) ** 2
    work = np.maximum(unknowns**2, products)
    return bool(0 < unknowns.sum() <= _MAX_UNKNOWNS and work.sum() <= _MAX_JACOBIAN)


def refuse_derivatives() -> NoReturn:
    """Neither form of Newton's method solves its linear system in a way that has a derivative."""
    raise InputError(
        "Newton's steps cannot be differentiated: give a tolerance above 0, or implicit=True"
    )


class State(NamedTuple):
    """n and u, with 0 at dead entries, and the shift."""

    incoming: Array
    sepsets: Array
    shift: Array


@dataclass(frozen=True)
class SparseNewton(Solver[State]):
    """Newton's method with a sparse LU factorisation, on the host, at each step.

    It takes tables and counting numbers. A factorisation shows in `seconds`, and not in `work`.
    """

    incidence: Incidence = field(init=False, repr=False, compare=False)

    leaves: ClassVar = ("incidence",)
    name: ClassVar[str] = "sparse-newton"
    unit: ClassVar[str] = "sweeps"
    default_steps: ClassVar[int] = 300
    check_every: ClassVar[int] = 1
    step_cost: ClassVar[float] = 2000
    implies_clusters: ClassVar[bool] = True

    def prepare(self, functional: Functional) -> Solver:
        require_messages(functional, "SparseNewton")
        if not functional.operator.links.size:
            raise InputError("SparseNewton needs a link between regions, and there is none")
        return self.replace(incidence=functional.layout.incidence)

    def init(self, functional: Functional, start: Point) -> State:
        incoming = functional.operator.links.shifted(incoming_of(functional, start.multipliers))
        logs = log_sepsets(cast(RegionFunctional, functional), start)
        return State(finite_or_zero(incoming), finite_or_zero(logs), jnp.ones((), logs.dtype))

    def point(self, functional: Functional, state: State) -> Point:
        logs = _log_beliefs(cast(RegionFunctional, functional), state)
        beliefs = Beliefs(
            functional.operator.clusters.softmax(logs.clusters), jnp.exp(logs.sepsets)
        )
        return Point(beliefs, multipliers_of(functional, state.incoming))

    def work(self, state: State, steps: Array) -> Array:
        return 2 * steps

    def step(self, functional: Functional, state: State) -> State:
        operator = functional.operator
        system = self._system(cast(RegionFunctional, functional), state)
        gaps = system.gaps
        move = on_host(newton_move, gaps.shape, gaps.dtype, system, self.incidence, state.shift)

        # Entries on their way to zero may want long moves. They must not hold the others back.
        on_links = jnp.maximum(system.marginals, operator.select(system.beliefs))
        matters = jnp.concatenate([on_links, system.beliefs]) > NEGLIGIBLE
        reach = largest(jnp.where(matters, move, 0 * move))
        move = jnp.nan_to_num(move / jnp.maximum(reach / _LARGEST_MOVE, 1))
        move = jnp.clip(move, -_LARGEST_MOVE, _LARGEST_MOVE)

        factor = jnp.select([reach < _LARGEST_MOVE / 2, reach < _LARGEST_MOVE], [0.3, 0.8], 3.0)
        shift = jnp.clip(factor * state.shift, jnp.finfo(move.dtype).eps ** 0.7, _LARGEST_SHIFT)
        links, sepsets = jnp.split(move, [operator.links.size])
        return State(state.incoming + links, state.sepsets + sepsets, shift.astype(move.dtype))

    def differentiable(self) -> Solver:
        refuse_derivatives()

    def _system(self, functional: RegionFunctional, state: State) -> System:
        operator = functional.operator
        live = functional.live_sepsets
        clusters, sepsets = _log_beliefs(functional, state)
        beliefs = jnp.exp(sepsets)
        sums = operator.send(LOG, operator.dense_groups(clusters), jnp.zeros_like(state.incoming))
        marginals = operator.links.normalize(LOG, sums)
        link_gaps = finite_or_zero(marginals) - operator.select(finite_or_zero(sepsets))

        counts = operator.sepsets.expand(functional.counts.sepsets)
        weights = link_counts(functional) * jnp.ones_like(state.incoming)
        slopes = finite_or_zero(functional.sepset_tables) - counts * state.sepsets
        slopes = operator.collect(SUM, slopes, -weights * state.incoming)
        sepset_gaps = jnp.where(live, operator.sepsets.centred(slopes, beliefs), 0)

        entries, link_entries, _ = self.incidence
        return System(
            gaps=jnp.concatenate([link_gaps, sepset_gaps]),
            conditionals=jnp.exp(LOG.over(clusters[entries], sums[link_entries])),
            marginals=jnp.exp(marginals),
            link_counts=weights,
            link_tables=operator.links.expand(jnp.arange(operator.links.count)),
            beliefs=beliefs,
            sepset_counts=counts,
            sepset_tables=operator.sepsets.expand(jnp.arange(operator.sepsets.count)),
            live=live.astype(beliefs.dtype),
        )


def _log_beliefs(functional: RegionFunctional, state: State) -> Beliefs:
    operator = functional.operator
    powered = functional.replace(groups=functional.powered_groups(1 / functional.counts.clusters))
    sepsets = jnp.where(functional.live_sepsets, state.sepsets, -jnp.inf)
    return Beliefs(
        operator.absorb(LOG, powered.tables.clusters, state.incoming),
        operator.sepsets.normalize(LOG, sepsets),
    )
