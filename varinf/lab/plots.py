"""The picture of a comparison."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from varinf.lab.canvas import LOG_FLOOR, Picture, legend, panels, style
from varinf.solvers import Solution

if TYPE_CHECKING:
    from varinf.bounding import Bounds
    from varinf.elimination import Exact


def plot_runs(
    runs: Mapping[str, Solution], truth: "Exact | None", bounds: "Bounds | None"
) -> Picture:
    """ln Z beside the exact value and the interval, its error, and the residual, against work."""
    exact = float(truth.log_z) if truth is not None and truth.possible else None
    figure, grid = panels(1, 2 if exact is None else 3, 3.8, sharex=True)
    value_axes = grid[0, 0]
    residual_axes = grid[0, -1]
    handles: dict[str, Artist] = {}
    for index, (name, run) in enumerate(runs.items()):
        trace = run.trace.filled()
        work = np.maximum(trace.work, 1)
        (line,) = residual_axes.plot(work, np.maximum(trace.residual, LOG_FLOOR), **style(index))
        handles[f"{name} ({run.status})"] = line
        # A run that did not trace ln Z shows its last value alone.
        log_z = np.array([run.log_z]) if trace.log_z is None else trace.log_z
        work = work[-len(log_z) :]
        look = style(index, marked=True) | {"markevery": [len(log_z) - 1]}
        value_axes.plot(work, log_z, **look)
        if exact is not None:
            grid[0, 1].plot(work, np.maximum(np.abs(log_z - exact), LOG_FLOOR), **look)

    final_values = [float(run.log_z) for run in runs.values()]
    if exact is not None:
        final_values.append(exact)
        handles["exact ln Z"] = value_axes.axhline(exact, color="black", ls="--", linewidth=1)
        grid[0, 1].set(yscale="log", title="distance from the exact ln Z")
    if bounds is not None:
        final_values += [bounds.lower, bounds.upper]
    _zoom(value_axes, final_values)
    if bounds is not None and bounds.possible:
        lower = max(bounds.lower, value_axes.get_ylim()[0])
        interval = value_axes.axhspan(lower, bounds.upper, color="0.85", zorder=0)
        handles["guaranteed interval"] = interval
    value_axes.set(xscale="log", title="ln Z")
    residual_axes.set(yscale="log", title="stationarity residual")
    figure.supxlabel("work (sweeps or gradient evaluations)", fontsize="medium")
    legend(figure, handles)
    return Picture(figure)


def _zoom(axes: Axes, values: Sequence[float]) -> None:
    """Show where the runs end; their first values can be far away."""
    finite = [value for value in values if np.isfinite(value)]
    if finite:
        margin = max(0.6 * (max(finite) - min(finite)), 0.05)
        axes.set_ylim(min(finite) - margin, max(finite) + margin)
