"""What `solve` returns."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import jax
import numpy as np

from varinf._base.arrays import Array, is_traced
from varinf._base.errors import ImpossibleError
from varinf.functionals.functional import Beliefs, Multipliers
from varinf.models.results import Kind, Marginals, Tables
from varinf.operator.layout import Layout
from varinf.operator.segments import STATIC


class Status(StrEnum):
    """Why a run ended."""

    CONVERGED = "converged"
    MAX_STEPS = "max-steps"
    """The steps ran out while the residual was still falling."""
    OSCILLATING = "oscillating"
    """The steps ran out, and the residual was large or had not fallen for half of the run."""
    STALLED = "stalled"
    """As oscillating, but with the residual down at rounding error."""
    DIVERGED = "diverged"
    """The state stopped being finite."""
    IMPOSSIBLE = "impossible"
    """Arc consistency proved that Z = 0."""

    @property
    def code(self) -> int:
        """The integer that stands for this status inside compiled programs."""
        return list(Status).index(self)


class Trace(NamedTuple):
    """One entry for each time the residual was taken. `log_z` is None unless it was asked for.

    Under a JAX transformation the arrays have a fixed length, with `steps` -1 where unused, and
    there are no `seconds`.
    """

    steps: Array
    work: Array
    residual: Array
    log_z: Array | None
    seconds: Array | None


def default_tolerance(dtype: Any) -> float:
    """The residual that counts as converged at this precision."""
    return 1e-9 if np.finfo(dtype).bits == 64 else 1e-5


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """Where a solver ended. A pytree, so it can leave `jit` and `vmap`.

    Attributes:
        log_z: the Lagrangian J(b, λ). It equals F(b) at consistent beliefs, and its error near a
            stationary point is of second order in the residual.
        residual: the stationarity residual of `beliefs` and `multipliers`.
        steps: the solver's own steps.
        beliefs: flat, as the functional takes them; for mean field, the rooted conditionals.
        work: passes over the tables, counted in `unit`: the figure to compare between solvers.
        seconds: the time spent in the steps, without compilation; None under a transformation.
    """

    log_z: Array
    residual: Array
    steps: Array
    work: Array
    beliefs: Beliefs
    multipliers: Multipliers
    trace: Trace
    seconds: Array | None
    code: Array
    flat_marginals: Array
    joints: Beliefs | None
    functional: str = field(metadata=STATIC)
    solver: str = field(metadata=STATIC)
    unit: str = field(metadata=STATIC)
    claim: Kind = field(metadata=STATIC)
    layout: Layout = field(metadata=STATIC)

    @property
    def converged(self) -> Array:
        """Whether the residual reached the tolerance. Unlike `status`, usable under `jit`."""
        return self.code == Status.CONVERGED.code

    @property
    def status(self) -> Any:
        """A `Status`; for a batch, an array of them."""
        return np.array(list(Status), object)[np.asarray(self.code)]

    @property
    def kind(self) -> Any:
        """What `log_z` is: a `Kind`, or for a batch an array of them.

        Mean field is a lower bound at every step. A claim to be exact or an upper bound is made
        only at the default tolerance or tighter.
        """
        residual = np.asarray(self.residual)
        needed = (
            np.finfo(residual.dtype).max
            if self.claim == Kind.LOWER
            else default_tolerance(residual.dtype)
        )
        choice = (residual <= needed).astype(int)
        impossible = np.asarray(self.code) == Status.IMPOSSIBLE.code
        return np.array([Kind.ESTIMATE, self.claim, Kind.EXACT], object)[
            np.where(impossible, 2, choice)
        ]

    @property
    def marginals(self) -> Marginals:
        """Each variable's belief, by name."""
        self._require_possible()
        return Marginals(self.layout.structure, self.flat_marginals)

    @property
    def cluster_beliefs(self) -> Tables:
        """b_a for each cluster."""
        self._require_possible()
        return self.layout.cluster_tables((self.joints or self.beliefs).clusters)

    @property
    def sepset_beliefs(self) -> Tables:
        """b_s for each sepset."""
        self._require_possible()
        return self.layout.sepset_tables((self.joints or self.beliefs).sepsets)

    def _require_possible(self) -> None:
        if (
            not is_traced(self.code)
            and np.ndim(self.code) == 0
            and self.status == Status.IMPOSSIBLE
        ):
            raise ImpossibleError

    def __repr__(self) -> str:
        if is_traced(self.code) or np.ndim(self.code):
            return f"Solution({self.functional}, {self.solver}, log_z={self.log_z})"
        return (
            f"Solution({self.functional}, {self.solver}: {self.status} after {self.steps} steps, "
            f"log_z={self.log_z:.10g} ({self.kind}), residual={self.residual:.1e})"
        )
