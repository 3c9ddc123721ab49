"""Runs side by side, against the exact answer and the guaranteed interval."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, NamedTuple

from varinf._base.errors import InputError
from varinf.lab.text import status_text, table
from varinf.lab.truth import Truth, errors
from varinf.models.results import Kind

if TYPE_CHECKING:
    from os import PathLike

    from varinf.bounding import Bounds
    from varinf.elimination import Exact
    from varinf.lab.canvas import Picture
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
    resolution: int
    collapsed: bool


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
            name=name,
            functional=run.functional,
            solver=run.solver,
            status=run.status,
            steps=int(run.steps),
            work=int(run.work),
            unit=run.unit,
            seconds=None if run.seconds is None else float(run.seconds),
            residual=float(run.residual),
            log_z=log_z,
            kind=run.kind,
            resolution=int(run.resolution),
            collapsed=bool(run.collapsed),
            **errors(log_z, run.flat_marginals, Truth.of(self.truth, self.bounds))._asdict(),
        )

    def plot(self, path: "str | PathLike[str] | None" = None) -> "Picture":
        """Draw each run's convergence. ln Z is drawn for the runs solved with `trace=True`."""
        from varinf.lab.plots import plot_runs  # Matplotlib takes a second to import.

        picture = plot_runs(self.runs, self.truth, self.bounds)
        if path is not None:
            picture.save(path)
        return picture

    def __repr__(self) -> str:
        references = self._references()
        if references:
            references.append("")
        return "\n".join([*references, table(self._columns()), *self._footnotes()])

    def _repr_html_(self) -> str:
        body = table(self._columns(), "html")
        return _paragraphs(self._references()) + body + _paragraphs(self._footnotes())

    def _references(self) -> list[str]:
        lines = []
        if self.truth is not None:
            lines.append(f"exact     ln Z = {self.truth.log_z:.10g}")
        if self.bounds is not None:
            lines.append(f"interval  {self.bounds}")
        return lines

    def _footnotes(self) -> list[str]:
        rows = self.rows
        notes = []
        if any(row.inside is False for row in rows):
            notes.append("* outside the guaranteed interval")
        if any(row.collapsed for row in rows):
            notes.append("(collapsed): some beliefs fell onto the boundary")
        return notes

    def _columns(self) -> dict[str, list[str]]:
        rows = self.rows
        columns: dict[str, list[str]] = {
            "run": [row.name for row in rows],
            "status": [status_text(row.status, row.collapsed) for row in rows],
            "work": [f"{row.work} {row.unit}" for row in rows],
            "seconds": [_figure(row.seconds, ".3f") for row in rows],
            "residual": [f"{row.residual:.1e}" for row in rows],
            "ln Z": [f"{row.log_z:.10g}" + (" *" if row.inside is False else "") for row in rows],
            "kind": [row.kind for row in rows],
        }
        if self.truth is not None:
            columns["ln Z error"] = [_figure(row.log_z_error, "+.1e") for row in rows]
            columns["marginal error"] = [_figure(row.marginal_error, ".1e") for row in rows]
        return columns


def _paragraphs(lines: list[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def compare(
    runs: Mapping[str, "Solution"], truth: "Exact | None" = None, bounds: "Bounds | None" = None
) -> Comparison:
    """Set runs on one model side by side, against its exact answer, its bounds, or both.

    A run can miss in two ways. Its solver may not have arrived, which its status and residual
    show. Or its functional may be far from the exact one, which its errors show:

        ln Z error     = run.log_z − ln Z
        marginal error = max over variables i and states x of |b_i(x) − P(X_i = x)|

    Args:
        runs: results of `solve`, by the names to show them under.
        truth: the result of `exact`. Without it the errors are None.
        bounds: the result of `bounds`. A run outside that interval is marked.

    Returns:
        A `Comparison`, which prints as a table. Its `rows` hold the figures, and its `plot` draws
        each run's convergence.

    Raises:
        InputError: if the runs and `truth` differ in their variables, scopes or evidence.

    Example:
        Belief propagation converges on a single loop, but not to the exact answer.

        >>> import varinf as vi
        >>> model = vi.examples.misconception()
        >>> run = vi.solve(vi.Bethe(model), vi.FixedPoint())
        >>> (row,) = vi.compare({"loopy BP": run}, vi.exact(model)).rows
        >>> print(row.name, row.status, row.kind, row.marginal_error > 0.1)
        loopy BP converged estimate True

    Source:
        Koller and Friedman, Probabilistic Graphical Models, chapter 11.
    """
    structures = {run.layout.given for run in runs.values()}
    if truth is not None:
        structures.add(truth.model.structure)
    if len(structures) > 1:
        raise InputError("the runs and the exact answer must be for one model and its evidence")
    return Comparison(dict(runs), truth, bounds)
