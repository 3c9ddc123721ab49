"""What `solve` does when it is given no solver."""

from functools import partial

import jax
import jax.numpy as jnp

from varinf._base.arrays import Array
from varinf.functionals.functional import Point
from varinf.models.results import Kind
from varinf.solvers.double_loop import DoubleLoop
from varinf.solvers.fixed_point import FixedPoint
from varinf.solvers.gradient import Gradient
from varinf.solvers.session import Outcome, Session
from varinf.solvers.sparse_newton import SparseNewton, is_small
from varinf.solvers.starts import starting_point

_PATIENCE = 200
_NEAR = 1e-3  # The residual from which Newton's method takes over.


def solve_by_default(session: Session, start: Point) -> Outcome:
    """Fast messages first. If they stall, climb by the double loop and finish by Newton's method.

    Messages and the double loop are both repelled by a saddle, once the start is tilted. Newton is
    not, so it only finishes a climb; and there are two, one from a random start, of which the
    higher is kept.
    """
    functional = session.functional
    if functional.kind == Kind.LOWER:
        return session.run(FixedPoint(0.0), start)
    if functional.terms:
        return session.run(Gradient(natural=True), start)
    # Parallel messages count twice what sepsets that lie within others say, and so overshoot.
    nested = functional.weighted and functional.layout.graph.sepsets.arities.max(initial=0) > 1
    messages = FixedPoint(schedule="sequential" if nested else None)
    first = DoubleLoop() if functional.flat_sepsets else messages
    best = session.run(first, start, patience=_PATIENCE)
    if session.is_over(best):
        return best
    if is_small(functional):
        easy = best.settled
        for origin in (start, starting_point(functional, 0)):
            rough = session.run(DoubleLoop(), origin, unless=easy, enough=_NEAR, most=2000)
            best = _better(
                best, session.run(SparseNewton(), rough.point, unless=easy, most=150), easy
            )
        if session.is_over(best):
            return best
        start = rough.point
    return _better(
        best,
        session.run(DoubleLoop(), start, unless=best.settled, patience=10 * _PATIENCE),
        best.settled,
    )


@jax.jit
def _better(old: Outcome, new: Outcome, skipped: Array) -> Outcome:
    """The higher of two that converged, or else the one nearer to converging."""
    wins = jnp.where(old.settled & new.settled, new.log_z > old.log_z, new.residual < old.residual)
    return jax.tree.map(partial(jnp.where, wins & ~skipped), new, old)  # type: ignore[no-any-return]
