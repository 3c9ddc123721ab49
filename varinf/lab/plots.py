"""The picture of a comparison."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from varinf.lab.canvas import Picture, legend, panels, style
from varinf.solvers.loop import filled

if TYPE_CHECKING:
    from varinf.lab.comparison import Comparison


def plot_comparison(comparison: "Comparison") -> Picture:
    """ln Z beside the exact value and the interval, its error, and the residual, against work."""
    truth, handles = comparison.truth, dict[str, Any]()
    exact = float(truth.log_z) if truth is not None and truth.possible else None
    figure, grid = panels(1, 2 if exact is None else 3, 3.8, sharex=True)
    values, *errors, residuals = grid[0]
    for index, (name, run) in enumerate(comparison.runs.items()):
        trace = filled(run.trace)
        work, residual = np.maximum(trace.work, 1), trace.residual
        (line,) = residuals.plot(work, np.maximum(residual, 1e-16), **style(index))
        handles[f"{name} ({run.status})"] = line
        log_z = np.array([run.log_z]) if trace.log_z is None else trace.log_z
        look = style(index, marked=True) | {"markevery": [len(log_z) - 1]}
        values.plot(work[-len(log_z) :], log_z, **look)
        for axes in errors:
            axes.plot(work[-len(log_z) :], np.maximum(np.abs(log_z - exact), 1e-16), **look)
    if exact is not None:
        handles["exact ln Z"] = values.axhline(exact, color="black", linestyle="--", linewidth=1)
    _frame(values, comparison, exact)
    if (bounds := comparison.bounds) is not None and bounds.possible:
        lower = max(bounds.lower, values.get_ylim()[0])
        handles["guaranteed interval"] = values.axhspan(lower, bounds.upper, color="0.85", zorder=0)
    values.set(xscale="log", title="ln Z")
    residuals.set(yscale="log", title="stationarity residual")
    for axes in errors:
        axes.set(yscale="log", title="distance from the exact ln Z")
    figure.supxlabel("work (sweeps or gradient evaluations)", fontsize="medium")
    legend(figure, handles)
    return Picture(figure)


def _frame(axes: Axes, comparison: "Comparison", exact: float | None) -> None:
    """Zoom on where the runs end; their first values can be far away."""
    marks = [float(run.log_z) for run in comparison.runs.values()] + [exact] * (exact is not None)
    if comparison.bounds is not None:
        marks += [comparison.bounds.lower, comparison.bounds.upper]
    finite = [mark for mark in marks if mark is not None and np.isfinite(mark)]
    if finite:
        margin = max(0.6 * (max(finite) - min(finite)), 0.05)
        axes.set_ylim(min(finite) - margin, max(finite) + margin)
