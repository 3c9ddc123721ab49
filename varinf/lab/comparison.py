"""Runs side by side, against the exact answer and the guaranteed interval."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from varinf._base.errors import InputError
from varinf.lab.text import table
from varinf.models.results import Kind

if TYPE_CHECKING:
    from os import PathLike

    from varinf.bounding import Bounds
    from varinf.elimination import Exact
    from varinf.lab.canvas import Picture
    from varinf.solvers import Solution, Status


class Truth(NamedTuple):
    """What is known of a model: ln Z and flat marginals, or an interval; or why neither is."""

    log_z: float | None = None
    marginals: Any = None
    lower: float | None = None
    upper: float | None = None
    failure: str | None = None

    @classmethod
    def of(cls, exact: "Exact | None", bounds: "Bounds | None") -> "Truth":
        ends = (None, None) if bounds is None else (bounds.lower, bounds.upper)
        if exact is None:
            return cls(None, None, *ends)
        return cls(float(exact.log_z), exact.marginals.flat if exact.possible else None, *ends)


class Verdict(NamedTuple):
    """A signed error, the largest over all variables' states, and whether the interval holds it."""

    log_z_error: float | None
    marginal_error: float | None
    inside: bool | None


def judge(log_z: float, marginals: Any, truth: Truth) -> Verdict:
    """An answer against what is known."""
    error = worst = inside = None
    if truth.log_z is not None and truth.log_z > -np.inf:
        error = log_z - truth.log_z
        if marginals is not None and log_z != -np.inf:
            worst = float(np.abs(marginals - np.asarray(truth.marginals)).max(initial=0))
    if truth.lower is not None and truth.upper is not None:
        # A run is itself only as accurate as its tolerance.
        eps = np.finfo(float if marginals is None else marginals.dtype).eps
        slack = 100 * eps**0.75 * (1 + abs(log_z)) if np.isfinite(log_z) else 0
        inside = bool(truth.lower - slack <= log_z <= truth.upper + slack)
    return Verdict(error, worst, inside)


class Row(NamedTuple):
    """One run. The errors are None without an exact answer, and so is `inside` without bounds."""

    name: str
    functional: str
    solver: str
    status: "Status"
    steps: int
    work: int
    unit: str
    seconds: float | None
    residual: float
    log_z: float
    kind: Kind
    log_z_error: float | None
    marginal_error: float | None
    inside: bool | None


@dataclass(frozen=True, repr=False)
class Comparison:
    """Prints as a table. `rows` has the same figures, ready for `pandas.DataFrame`."""

    runs: Mapping[str, "Solution"]
    truth: "Exact | None"
    bounds: "Bounds | None"

    @property
    def rows(self) -> list[Row]:
        """`log_z_error` is signed; `marginal_error` is the largest over all variables' states."""
        return [self._row(name, run) for name, run in self.runs.items()]

    def _row(self, name: str, run: "Solution") -> Row:
        log_z = float(run.log_z)
        return Row(
            name,
            run.functional,
            run.solver,
            run.status,
            int(run.steps),
            int(run.work),
            run.unit,
            None if run.seconds is None else float(run.seconds),
            float(run.residual),
            log_z,
            run.kind,
            *judge(log_z, run.flat_marginals, Truth.of(self.truth, self.bounds)),
        )

    def plot(self, path: "str | PathLike[str] | None" = None) -> "Picture":
        """Draw each run's convergence. ln Z is drawn for the runs solved with `trace=True`."""
        from varinf.lab.plots import plot_comparison

        picture = plot_comparison(self)
        if path is not None:
            picture.save(path)
        return picture

    def __repr__(self) -> str:
        above, columns, below = self._parts()
        return "\n".join([*above, *[""] * bool(above), table(columns), *below])

    def _repr_html_(self) -> str:
        above, columns, below = self._parts()
        head, foot = ("".join(f"<p>{escape(line)}</p>" for line in part) for part in (above, below))
        return head + table(columns, "html") + foot

    def _parts(self) -> tuple[list[str], dict[str, list[str]], list[str]]:
        lines = []
        if self.truth is not None:
            lines.append(f"exact     ln Z = {self.truth.log_z:.10g}")
        if self.bounds is not None:
            lines.append(f"interval  {self.bounds}")
        rows = self.rows
        columns: dict[str, list[str]] = {
            "run": [row.name for row in rows],
            "status": [row.status for row in rows],
            "work": [f"{row.work} {row.unit}" for row in rows],
            "seconds": [_figure(row.seconds, ".3f") for row in rows],
            "residual": [f"{row.residual:.1e}" for row in rows],
            "ln Z": [f"{row.log_z:.10g}" + " *" * (row.inside is False) for row in rows],
            "kind": [row.kind for row in rows],
        }
        if self.truth is not None:
            columns["ln Z error"] = [_figure(row.log_z_error, "+.1e") for row in rows]
            columns["marginal error"] = [_figure(row.marginal_error, ".1e") for row in rows]
        outside = any(row.inside is False for row in rows)
        return lines, columns, ["* outside the guaranteed interval"] * outside


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def compare(
    runs: Mapping[str, "Solution"], truth: "Exact | None" = None, bounds: "Bounds | None" = None
) -> Comparison:
    """Set named runs on one model beside its exact answer, its bounds, or both."""
    structures = {run.layout.structure for run in runs.values()}
    if len(structures | ({truth.model.structure} if truth else set())) > 1:
        raise InputError("the runs and the exact answer must be for one model and its evidence")
    return Comparison(dict(runs), truth, bounds)
