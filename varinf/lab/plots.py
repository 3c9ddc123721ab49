"""The picture of a comparison."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from varinf.errors import InputError
from varinf.lab.text import printable
from varinf.output import replacing

if TYPE_CHECKING:
    from varinf.lab.comparison import Comparison

_FORMATS = (".png", ".svg", ".pdf")


def check_figure_path(path: str | PathLike[str]) -> None:
    """Refuse a path that no figure could be saved to, so that no work is wasted on it."""
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: a figure's name must end in {', '.join(_FORMATS)}")
    if not Path(path).parent.is_dir():
        raise InputError(f"{path}: there is no folder {Path(path).parent}")


def plot_comparison(comparison: "Comparison", path: str | PathLike[str]) -> None:
    """ln Z beside the exact value and the interval, its error, and the residual, against work."""
    check_figure_path(path)
    with matplotlib.rc_context({"axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(13, 4.2), layout="constrained")
        truth = comparison.truth
        exact = float(truth.log_z) if truth is not None and truth.possible else None
        values, *errors, residuals = figure.subplots(1, 2 if exact is None else 3, sharex=True)
        handles, labels = [], []
        for index, (name, run) in enumerate(comparison.runs.items()):
            used = np.asarray(run.trace.steps) >= 0
            work, colour = np.maximum(run.trace.work[used], 1), f"C{index}"
            handles += residuals.plot(
                work, np.maximum(run.trace.residual[used], 1e-16), color=colour
            )
            labels.append(f"{printable(name)} ({run.status})")
            log_z = np.array([run.log_z]) if run.trace.log_z is None else run.trace.log_z[used]
            style = {"color": colour, "marker": "o", "markevery": [len(log_z) - 1], "markersize": 4}
            values.plot(work[-len(log_z) :], log_z, **style)
            for axes in errors:
                axes.plot(work[-len(log_z) :], np.maximum(np.abs(log_z - exact), 1e-16), **style)
        if exact is not None:
            handles.append(values.axhline(exact, color="black", linestyle="--", linewidth=1))
            labels.append("exact ln Z")
        _frame(values, comparison, exact)
        if (bounds := comparison.bounds) is not None and bounds.possible:
            lower = max(bounds.lower, values.get_ylim()[0])
            handles.append(values.axhspan(lower, bounds.upper, color="0.88", zorder=0))
            labels.append("guaranteed interval")
        values.set(xscale="log", title="ln Z")
        residuals.set(yscale="log", title="stationarity residual")
        for axes in errors:
            axes.set(yscale="log", title="distance from the exact ln Z")
        figure.supxlabel("work (sweeps or gradient evaluations)", fontsize="medium")
        legend = figure.legend(
            handles, [" "] * len(labels), loc="outside right center", frameon=False
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, parse_math=False)  # A run's name is text, never a formula.
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=110)


def _frame(axes: Axes, comparison: "Comparison", exact: float | None) -> None:
    """Zoom on where the runs end; their first values can be far away."""
    marks = [float(run.log_z) for run in comparison.runs.values()] + [exact] * (exact is not None)
    if comparison.bounds is not None:
        marks += [comparison.bounds.lower, comparison.bounds.upper]
    finite = [mark for mark in marks if mark is not None and np.isfinite(mark)]
    if finite:
        margin = max(0.6 * (max(finite) - min(finite)), 0.05)
        axes.set_ylim(min(finite) - margin, max(finite) + margin)
