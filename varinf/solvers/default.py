"""What `solve` does when it is given no solver: a list of stages, each a solver of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, is_traced, namespace
from varinf._base.errors import InputError
from varinf.functionals.functional import Functional
from varinf.functionals.judge import default_tolerance
from varinf.functionals.point import Point
from varinf.functionals.stationarity import with_clusters
from varinf.solvers.base import Solver, require_choice
from varinf.solvers.faces import Face, smallest_face
from varinf.solvers.session import Outcome, Session, frozen
from varinf.solvers.stages import Stage, Standing, stages_for
from varinf.solvers.starts import starting_point

_SAME_VALUE = 10
"""Two values of ln Z within this many tolerances, relative to their size, are one maximum."""
_FACE_SHARE = 0.25
"""Of the seconds left, the most that the search for dead entries may take."""


@dataclass(frozen=True)
class Default(Solver[Any]):
    """Solvers in stages, of whose results the best is kept: the highest among those that converged.

    With `tol=0` no stage can be said to have stalled, so only the first runs. Stepped by hand, this
    is its first stage too.

    Args:
        stages: by default, those that `stages.stages_for` chooses for the functional.
        reduce: before the second stage, remove the entries that all consistent beliefs leave at 0.

    Returns:
        A solver. A result names the stages' solvers that ran.

    Example:
        >>> import varinf as vi
        >>> stages = [Stage(vi.FixedPoint(), max_steps=3), Stage(vi.Newton(), start="previous")]
        >>> run = vi.solve(vi.Bethe(vi.examples.misconception()), Default(stages))
        >>> print(run.solver, run.status)
        fixed-point + sparse-newton converged
    """

    stages: Sequence[Stage] | None = None
    reduce: bool = True

    leaves: ClassVar = ("stages",)
    name: ClassVar[str] = "default"

    def __post_init__(self) -> None:
        require_choice(self, "reduce", (False, True))
        if self.stages is None:
            return
        if not self.stages or not all(isinstance(stage, Stage) for stage in self.stages):
            raise InputError("stages must be a list of at least one Stage")
        object.__setattr__(self, "stages", tuple(self.stages))

    def first(self, functional: Functional) -> Solver:
        """The solver of the first stage that is not only a try, prepared."""
        openings, _ = _split(self.stages or stages_for(functional))
        return openings[-1].solver.prepare(functional)

    def init(self, functional: Functional, start: Point) -> Any:
        return self.first(functional).init(functional, start)

    def step(self, functional: Functional, state: Any) -> Any:
        return self.first(functional).step(functional, state)

    def point(self, functional: Functional, state: Any) -> Point:
        return self.first(functional).point(functional, state)

    def run_stages(self, session: Session, given: Point) -> Outcome:
        """Under a transformation, every stage is compiled, and those not needed take no step."""
        whole = session.functional
        openings, later = _split(self.stages or stages_for(whole))
        first = _run(session, openings[0], given, given, True)
        for stage in openings[1:]:
            failed = ~first.settled
            if _may_run(session, failed):
                outcome = _run(session, stage, given, first.verdict.point, failed)
                first = _chosen(whole, failed, outcome, first)
        standing = Standing(first=first, best=first, confirmed=np.False_)
        previous = first.verdict.point

        any_needed = np.False_
        for stage in later:
            any_needed = any_needed | stage.needed(standing)
        if not _may_run(session, any_needed):
            return first
        face = _face(session, any_needed & self.reduce)

        session.functional = face.functional
        for stage in later:
            needed = stage.needed(standing)
            if not _may_run(session, needed):
                continue
            outcome = _run(session, stage, given, previous, needed)
            standing = _after(face, standing, outcome, needed)
            previous = _either(face.functional, needed, outcome.verdict.point, previous)
        session.functional = whole
        return standing.best


def _split(stages: Sequence[Stage]) -> tuple[Sequence[Stage], Sequence[Stage]]:
    """Any tries with the stage that follows them; and the later stages."""
    tries = len(list(takewhile(lambda stage: stage.only_a_try, stages)))
    return stages[: tries + 1], stages[tries + 1 :]


def _may_run(session: Session, needed: Array) -> bool:
    return not session.is_spent and (is_traced(needed) or bool(needed))


def _face(session: Session, wanted: Array) -> Face:
    """The session's functional without its dead entries, found within the session's time."""
    seconds = session.budget.seconds
    left = math.inf if seconds is None else seconds - session.seconds
    face = smallest_face(frozen(session.functional), wanted, _FACE_SHARE * left)
    session.spend(face.seconds)
    return face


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
        default_work=stage.default_work,
    )


def _after(face: Face, standing: Standing, new: Outcome, ran: Array) -> Standing:
    """The best is the higher of two that converged, or else the one nearer to converging."""
    old = standing.best
    both = old.settled & new.settled
    log_z = old.verdict.log_z
    margin = _SAME_VALUE * default_tolerance(log_z.dtype) * namespace(log_z).maximum(abs(log_z), 1)
    higher = new.verdict.log_z > log_z + margin
    lower = new.verdict.log_z < log_z - margin
    wins = (both & higher) | (~both & (new.distance < old.distance))
    wins = ran & (wins | new.impossible)
    confirms = ran & both & ~higher & ~lower
    confirmed = confirms | (standing.confirmed & ~wins)
    if not is_traced(wins) and not wins:
        return standing._replace(confirmed=confirmed)

    lifted = _with_point(new, face.lifted(new.verdict.point))
    return Standing(standing.first, _chosen(face.whole, wins, lifted, old), confirmed)


def _chosen(functional: Functional, choice: Array, chosen: Outcome, other: Outcome) -> Outcome:
    """`_either`, for outcomes."""
    if not is_traced(choice):
        return chosen if choice else other
    point = _either(functional, choice, chosen.verdict.point, other.verdict.point)
    rest = (_with_point(outcome, None) for outcome in (chosen, other))
    return _with_point(jax.tree.map(partial(jnp.where, choice), *rest), point)


def _either(functional: Functional, choice: Array, chosen: Point, other: Point) -> Point:
    """`chosen` if the choice holds, and otherwise `other`."""
    if not is_traced(choice):
        return chosen if choice else other
    if (chosen.beliefs.clusters is None) != (other.beliefs.clusters is None):
        chosen = with_clusters(functional, chosen)
        other = with_clusters(functional, other)
    return jax.tree.map(partial(jnp.where, choice), chosen, other)


def _with_point(outcome: Outcome, point: Point | None) -> Outcome:
    return outcome._replace(verdict=outcome.verdict._replace(point=point))  # type: ignore[arg-type]
