"""The runs that make up one call of `solve`, with their shared budget and trace."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from varinf._base.arrays import Array, is_traced, namespace
from varinf._base.progress import progress_bar
from varinf.functionals.equations import lagrangian
from varinf.functionals.functional import Functional, Point
from varinf.functionals.stationarity import completed
from varinf.solvers.base import Solver
from varinf.solvers.loop import Limits, Run, iterate, status_code
from varinf.solvers.solution import Status, Trace

_NEVER = 2**30


class Outcome(NamedTuple):
    """Where one run ended."""

    log_z: Array
    residual: Array
    code: Array
    point: Point

    @property
    def settled(self) -> Array:
        """Whether there is nothing left to find."""
        return (self.code == Status.CONVERGED.code) | (self.code == Status.IMPOSSIBLE.code)


@dataclass
class Session:
    """Runs solvers on one functional, and adds up their steps, work and traces."""

    functional: Functional
    tol: Array
    max_steps: Array | None
    check_every: int | None
    record: bool
    progress: bool
    steps: Array = 0
    work: Array = 0
    trace: Trace | None = None
    used: list[Solver] = field(default_factory=list)

    def run(
        self,
        solver: Solver,
        start: Point,
        *,
        unless: Array = False,
        enough: float = 0,
        most: int | None = None,
        patience: int = _NEVER,
    ) -> Outcome:
        """Run until the residual is down to `enough` or the tolerance, for `most` steps, or until
        `patience` steps bring no improvement. If `unless` holds, take no step."""
        prepared, solver = solver.prepare(frozen(self.functional))
        steps = solver.default_steps if self.max_steps is None else self.max_steps - self.steps
        most = most or _NEVER
        tol: Array
        if any(map(is_traced, (steps, unless, self.tol))):
            steps, tol = (
                jnp.where(unless, 0, jnp.minimum(steps, most)),
                jnp.maximum(self.tol, enough),
            )
        else:
            steps, tol = 0 if unless else min(int(steps), most), max(float(self.tol), enough)
        limits = Limits(tol, steps, int(self.check_every or solver.check_every), patience)
        bare = jax.device_put(prepared.bare())
        with progress_bar(self.progress, f"{self.functional.name}, {solver.name}") as tick:
            run, trace = iterate(bare, solver, frozen(start), limits, self.record, tick)
        outcome, work = _finish(solver, bare, run, self.tol)
        self.trace = trace if self.trace is None else self._joined(self.trace, trace, steps > 0)
        self.steps, self.work = self.steps + run.steps, self.work + work
        self.used.append(solver)
        return outcome  # type: ignore[no-any-return]

    def _joined(self, first: Trace, second: Trace, ran: Array) -> Trace:
        xp = namespace(*first, *second)
        second = second._replace(
            steps=xp.where((second.steps >= 0) & ran, second.steps + xp.asarray(self.steps), -1),
            work=second.work + xp.asarray(self.work),
            seconds=None
            if first.seconds is None or second.seconds is None
            else second.seconds + first.seconds[-1],
        )
        return Trace(
            *(
                None if b is None else xp.concatenate([a, b])
                for a, b in zip(first, second, strict=True)
            )
        )

    def is_over(self, outcome: Outcome) -> bool:
        """Whether it is known, without tracing, that no further run is needed or allowed."""
        over = outcome.settled | (False if self.max_steps is None else self.steps >= self.max_steps)
        return not is_traced(over) and bool(over)


def frozen(tree: Any) -> Any:
    """With no derivative through it; the steps are never differentiated."""
    return jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf) if is_traced(leaf) else leaf, tree)


@partial(jax.jit, static_argnums=0)
def _finish(solver: Solver, functional: Functional, run: Run, tol: Array) -> tuple[Outcome, Array]:
    beliefs, multipliers = solver.point(functional, run.state)
    point = Point(beliefs, completed(functional, beliefs, multipliers))
    if functional.terms:
        log_z = lagrangian(functional, beliefs, multipliers)
    else:  # J is then Σ_r ⟨b_r, ∂J/∂b_r⟩ + c_r, which the normalisation multipliers have summed.
        sums = zip(point.multipliers[1:], functional.counts, strict=True)
        log_z = functional.constant + sum(jnp.sum(price + count) for price, count in sums)
    outcome = Outcome(log_z, run.residual, status_code(functional, run, tol), point)
    return outcome, solver.work(run.state, run.steps)
