"""Runs side by side, against the exact answer and the guaranteed interval."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from varinf.errors import InputError
from varinf.lab.text import table
from varinf.results import Kind

if TYPE_CHECKING:
    from os import PathLike

    from varinf.bounding import Bounds
    from varinf.elimination import Exact
    from varinf.solvers import Solution, Status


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
        truth, log_z = self.truth, float(run.log_z)
        error = worst = None
        if truth is not None and truth.possible and log_z != -np.inf:
            error = log_z - float(truth.log_z)
            worst = float(np.abs(run.marginals.flat - truth.marginals.flat).max(initial=0))
        # A run is itself only as accurate as its tolerance.
        slack = (
            100 * np.finfo(run.residual.dtype).eps ** 0.75 * (1 + abs(log_z))
            if np.isfinite(log_z)
            else 0
        )
        bounds = self.bounds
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
            error,
            worst,
            None if bounds is None else bool(bounds.lower - slack <= log_z <= bounds.upper + slack),
        )

    def plot(self, path: "str | PathLike[str]") -> None:
        """Draw each run's convergence. ln Z is drawn for the runs solved with `trace=True`."""
        from varinf.lab.plots import plot_comparison

        plot_comparison(self, path)

    def __repr__(self) -> str:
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
        lines += [""] * bool(lines) + [table(columns)]
        if any(row.inside is False for row in rows):
            lines.append("* outside the guaranteed interval")
        return "\n".join(lines)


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
