"""What `solve` does when it is given no solver: a list of stages, each a solver of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from varinf._base.arrays import Array, is_traced
from varinf._base.errors import InputError
from varinf._base.precision import any_traced
from varinf._base.pytree import Pytree
from varinf.functionals.functional import Functional
from varinf.functionals.mean_field import MeanField
from varinf.functionals.point import Point
from varinf.functionals.stationarity import with_clusters
from varinf.solvers.base import Solver
from varinf.solvers.coordinate import CoordinateAscent
from varinf.solvers.double_loop import DoubleLoop
from varinf.solvers.gradient import Gradient
from varinf.solvers.loop import NEVER
from varinf.solvers.opening import opening_solver
from varinf.solvers.session import Outcome, Session
from varinf.solvers.sparse_newton import SparseNewton, can_factorize
from varinf.solvers.starts import starting_point

_PATIENCE = 200
_NEAR = 1e-3


def unconverged(first: Outcome, best: Outcome) -> Array:
    """No stage has converged so far."""
    return ~best.settled


def doubtful(first: Outcome, best: Outcome) -> Array:
    """The first stage did not converge, or it collapsed and no certificate vouches for it."""
    return ~first.settled | (first.verdict.collapsed & ~first.verdict.certified)


@dataclass(frozen=True)
class Stage(Pytree):
    """One run of a `Default`.

    Attributes:
        solver: what runs.
        needed: whether to run it, given the first stage's outcome and the best so far.
        start: `"given"` for `solve`'s start, `"previous"` for the last stage's end, or a seed.
        tol: stop at this tolerance, if it is looser than `solve`'s.
        max_steps: stop after this many steps.
        patience: stop after this many steps without improvement.
    """

    solver: Solver
    needed: Callable[[Outcome, Outcome], Array] = unconverged
    start: str | int = "given"
    tol: float = 0.0
    max_steps: int = NEVER
    patience: int = NEVER

    static: ClassVar = ("needed", "start", "tol", "max_steps", "patience")


@dataclass(frozen=True)
class Default(Solver[Any]):
    """Solvers in stages, of whose results the best is kept: the highest among those that converged.

    With `tol=0` no stage can be said to have stalled, so only the first runs. Stepped by hand, this
    is its first stage too.

    Args:
        stages: by default, those that `stages_for` chooses for the functional.
    """

    stages: Sequence[Stage] | None = None

    leaves: ClassVar = ("stages",)
    name: ClassVar[str] = "default"

    def __post_init__(self) -> None:
        if self.stages is None:
            return
        if not self.stages or not all(isinstance(stage, Stage) for stage in self.stages):
            raise InputError("stages must be a list of at least one Stage")
        object.__setattr__(self, "stages", tuple(self.stages))

    def first(self, functional: Functional) -> Solver:
        """The first stage's solver, prepared."""
        return (self.stages or stages_for(functional))[0].solver.prepare(functional)

    def init(self, functional: Functional, start: Point) -> Any:
        return self.first(functional).init(functional, start)

    def step(self, functional: Functional, state: Any) -> Any:
        return self.first(functional).step(functional, state)

    def point(self, functional: Functional, state: Any) -> Point:
        return self.first(functional).point(functional, state)

    def run_stages(self, session: Session, given: Point) -> Outcome:
        """Under a transformation, every stage is compiled, and those not needed take no step."""
        functional = session.functional
        opening, *later = self.stages or stages_for(functional)
        first = previous = best = _run(session, opening, given, given, True)
        for stage in later:
            needed = stage.needed(first, best)
            if session.is_spent or not (is_traced(needed) or needed):
                continue
            previous = _run(session, stage, given, previous.verdict.point, needed)
            best = _better(functional, best, previous, needed)
        return best


def stages_for(functional: Functional) -> list[Stage]:
    """Fast messages first. If they stall, climb by the double loop and finish by Newton's method.

    Messages and the double loop are both repelled by a saddle, once the start is tilted. Newton is
    not, so it only finishes a climb. There are two climbs, one from a random start.
    """
    if isinstance(functional, MeanField) and not functional.redefines(MeanField):
        return [Stage(CoordinateAscent())]
    if not functional.has_messages:
        return [Stage(Gradient(natural=True))]
    stages = [Stage(opening_solver(functional), patience=_PATIENCE)]
    if can_factorize(functional):
        for start in ("given", 0):
            stages.append(Stage(DoubleLoop(), doubtful, start, tol=_NEAR, max_steps=2000))
            stages.append(Stage(SparseNewton(), doubtful, "previous", max_steps=150))
        stages.append(Stage(DoubleLoop(), start="previous", patience=10 * _PATIENCE))
    else:
        stages.append(Stage(DoubleLoop(), doubtful, patience=10 * _PATIENCE))
    return stages


def _run(session: Session, stage: Stage, given: Point, previous: Point, wanted: Array) -> Outcome:
    functional = session.functional
    named = {"given": given, "previous": previous}
    start = named[stage.start] if stage.start in named else starting_point(functional, stage.start)
    return session.run(
        stage.solver.prepare(functional),
        start,
        wanted=wanted,
        tol=stage.tol,
        max_steps=stage.max_steps,
        patience=stage.patience,
    )


def _better(functional: Functional, old: Outcome, new: Outcome, ran: Array) -> Outcome:
    """The higher of two that converged, or else the one nearer to converging."""
    both = old.settled & new.settled
    higher = new.verdict.log_z > old.verdict.log_z
    wins = ran & ((both & higher) | (~both & (new.distance < old.distance)))
    if not any_traced(wins):
        return new if wins else old
    if (old.verdict.point.beliefs.clusters is None) != (new.verdict.point.beliefs.clusters is None):
        old, new = (_with_clusters(functional, outcome) for outcome in (old, new))
    return jax.tree.map(partial(jnp.where, wins), new, old)


def _with_clusters(functional: Functional, outcome: Outcome) -> Outcome:
    point = with_clusters(functional, outcome.verdict.point)
    return outcome._replace(verdict=outcome.verdict._replace(point=point))
