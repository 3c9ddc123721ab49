"""What is known of a model, and how far an answer is from it."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from varinf._base.arrays import Array

if TYPE_CHECKING:
    from varinf.bounding import Bounds
    from varinf.elimination import Exact


class Truth(NamedTuple):
    """What is known of a model: ln Z and flat marginals, or an interval; or why neither is."""

    log_z: float | None = None
    marginals: Array | None = None
    lower: float | None = None
    upper: float | None = None
    failure: str | None = None

    @classmethod
    def of(cls, exact: "Exact | None", bounds: "Bounds | None") -> "Truth":
        truth = cls() if bounds is None else cls(lower=bounds.lower, upper=bounds.upper)
        if exact is None:
            return truth
        marginals = exact.marginals.flat if exact.possible else None
        return truth._replace(log_z=float(exact.log_z), marginals=marginals)


class Errors(NamedTuple):
    """Each is None where too little is known.

    Attributes:
        log_z_error: the answer minus the exact ln Z.
        marginal_error: the largest absolute error over all states of all variables.
        inside: whether the guaranteed interval holds the answer.
    """

    log_z_error: float | None
    marginal_error: float | None
    inside: bool | None


def errors(log_z: float, marginals: Array | None, truth: Truth) -> Errors:
    """An answer against what is known."""
    log_z_error = marginal_error = inside = None
    if truth.log_z is not None and truth.log_z > -np.inf:
        log_z_error = log_z - truth.log_z
        if marginals is not None and log_z != -np.inf:
            marginal_error = float(np.abs(marginals - np.asarray(truth.marginals)).max(initial=0))
    if truth.lower is not None and truth.upper is not None:
        # A run is only as accurate as its tolerance. This slack is of the default tolerance's
        # order: 2e-10 of ln Z in float64, and 6e-4 in float32.
        eps = np.finfo(float if marginals is None else marginals.dtype).eps
        slack = 100 * eps**0.75 * (1 + abs(log_z)) if np.isfinite(log_z) else 0
        inside = bool(truth.lower - slack <= log_z <= truth.upper + slack)
    return Errors(log_z_error, marginal_error, inside)
