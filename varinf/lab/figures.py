"""The figures of an experiment.

Whatever was varied is a group, and only seeds are pooled. The pooled profiles are the exception,
and say so. A run that failed stays in every share, and counts as the worst.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from varinf._base.arrays import Floats
from varinf.lab import profiles
from varinf.lab.canvas import LOG_FLOOR, Picture, legend, literal, panels, style
from varinf.lab.runs import Runs

# More than these would not be legible on a page.
_MOST_ROWS = 8
_MOST_INSTANCES = 8
# A varied argument whose values span this factor, as learning rates do, gets a logarithmic axis.
_WIDE_RANGE = 100
# Stands for infinity while values are interpolated.
_HUGE = 1e300
_ERRORS = ("log_z_error", "marginal_error")
_LABELS = {
    "work": "work (sweeps or gradients)",
    "seconds": "seconds",
    "log_z_error": "|ln Z error|",
    "marginal_error": "largest marginal error",
    "converged": "share converged",
}


def figures(runs: Runs) -> dict[str, Picture]:
    """Those figures that the runs have something to show in."""
    if runs.table.empty:
        return {}
    frame = _named(runs)
    found = _solver_figures(frame[frame["converged"].notna()], runs)
    for column in runs.varied("model", "functional", "solver"):
        if pd.api.types.is_numeric_dtype(frame[column]) and frame[column].nunique() > 1:
            along_column = frame.assign(
                group=runs.names("model", without=[column]), method=_methods(runs, [column])
            )
            picture = _against(along_column[frame[column].notna()], column)
            found[f"against-{column.replace('.', '-')}"] = picture
    if frame["log_z_error"].notna().any():
        families = _methods(runs, runs.varied("functional", "solver"))
        found["cost"] = _cost(frame.assign(family=families))
    if np.isfinite(frame["log_z"] + frame["upper"]).any():
        found["intervals"] = _intervals(frame)
    return found


def _named(runs: Runs) -> pd.DataFrame:
    """The table, with the names that figures group by. Each name holds its varied values.

    The runs of one `group` share a row of panels, and those of one `method` share a line.
    """
    table = runs.table
    return table.astype({"work": float, "converged": float}).assign(
        group=runs.names("model"),
        instance=runs.names("model") + ", seed " + table["seed"].astype(str),
        functional=runs.names("functional"),
        solver=runs.names("solver"),
        solver_label=table["solver"],
        method=_methods(runs),
        log_z_error=table["log_z_error"].abs(),
        lower=table["lower"].fillna(table["exact_log_z"]),
        upper=table["upper"].fillna(table["exact_log_z"]),
    )


def _methods(runs: Runs, without: Sequence[str] = ()) -> pd.Series:
    """The shortest names that tell the methods apart."""
    parts = [part for part in ("functional", "solver") if runs.names(part).nunique() > 1]
    return runs.names(*parts or ["solver"], without=without)


def _solver_figures(frame: pd.DataFrame, runs: Runs) -> dict[str, Picture]:
    """The figures about convergence, which bounds have no part in."""
    if frame["work"].isna().all():
        return {}
    several_solvers = frame["solver"].nunique() > 1
    if several_solvers and frame["functional"].nunique() > 1:
        group = frame["group"] + ", " + frame["functional"]
        frame = frame.assign(group=group, method=frame["solver"])
    found = {"convergence": _convergence(frame, runs.traces), "converged": _shares(frame)}
    shared = profiles.shared_problems(frame)
    if several_solvers and not shared.empty:
        found["profiles"] = _profiles(shared)
        for cost in profiles.COSTS:
            picture = profiles.pooled_profile(shared, cost, runs.varied("solver"))
            found[f"pooled-profile-{cost}"] = picture
    return found


class _Series(NamedTuple):
    """The runs behind one line, and the row of panels that it goes in."""

    panels: Sequence[Axes]
    name: str
    number: int
    runs: pd.DataFrame


class _Sheet:
    """A figure with a row of panels for each `group` of runs."""

    def __init__(self, frame: pd.DataFrame, columns: int, **options: Any) -> None:
        self.frame = frame
        self.groups = _spread(frame["group"].unique(), _MOST_ROWS)
        self.figure, self.grid = panels(len(self.groups), columns, **options)
        self.handles: dict[str, Artist] = {}
        for axes, group in zip(self.grid[:, 0], self.groups, strict=True):
            axes.set_title(literal(group), loc="left", fontsize="medium")

    def series(self, by: str = "method") -> Iterator[_Series]:
        """Each row's runs, split by a column. A name has the same number in every row."""
        numbers = {name: index for index, name in enumerate(self.frame[by].unique())}
        for row, group in zip(self.grid, self.groups, strict=True):
            for name, runs in self.frame[self.frame["group"] == group].groupby(by, sort=False):
                yield _Series(row, name, numbers[name], runs)

    def picture(self, caption: str) -> Picture:
        legend(self.figure, self.handles)
        for axes in self.figure.axes:
            _widen_log_axes(axes)
        total = self.frame["group"].nunique()
        if total > len(self.groups):
            caption += f" Of {total} rows of panels, {len(self.groups)} evenly spaced are drawn."
        return Picture(self.figure, caption)


def _spread(names: Sequence[str], most: int) -> list[str]:
    """All the names, or `most` that are evenly spaced from the first to the last."""
    indices = np.linspace(0, len(names) - 1, min(most, len(names))).round().astype(int)
    return [names[index] for index in indices]


def _widen_log_axes(axes: Axes) -> None:
    if axes.get_xscale() == "log":  # Show a decade, since labels within one would run together.
        left, right = axes.get_xlim()
        axes.set_xlim(left, max(right, 20 * left))
        axes.tick_params("x", which="minor", labelbottom=False)
    bottom, top = axes.get_ylim()
    if axes.get_yscale() == "log" and top < 2 * bottom:  # Equal errors are to look equal.
        axes.set_ylim(bottom / 2, 2 * top)


def _quartiles(sample: Floats) -> Floats:
    """The lower quartile, the median and the upper quartile. NaN counts as infinite."""
    values = np.clip(np.nan_to_num(sample, nan=_HUGE), LOG_FLOOR, _HUGE)
    return _with_infinities(np.quantile(values, [0.25, 0.5, 0.75]))


def _with_infinities(values: Floats) -> Floats:
    return np.where(values > _HUGE / 10, np.inf, values)


def _band(axes: Axes, x: Floats, samples: Sequence[Floats], look: Mapping[str, Any]) -> Line2D:
    """Each sample's median, with the quartiles around it. An infinite one leaves a gap."""
    levels = np.array([_quartiles(sample) for sample in samples]).T
    low, median, high = np.where(np.isfinite(levels), levels, np.nan)
    axes.fill_between(x, low, high, color=look["color"], alpha=0.15, linewidth=0)
    if np.isfinite(median).any():
        axes.set_yscale("log")
    return axes.plot(x, median, **look)[0]


def _convergence(frame: pd.DataFrame, traces: pd.DataFrame) -> Picture:
    sheet = _Sheet(frame, len(profiles.COSTS), sharey=True)
    trace_of = dict(list(traces.groupby("run")))
    for series in sheet.series():
        histories = [trace_of[run] for run in series.runs["run"] if run in trace_of]
        for axes, cost in zip(series.panels, profiles.COSTS, strict=True):
            spent = np.concatenate([[], *(history[cost].to_numpy(float) for history in histories)])
            spent = spent[spent > 0]
            if len(spent) == 0:
                continue
            x = np.geomspace(spent.min(), spent.max(), 200)
            curves = np.full((len(series.runs), len(x)), np.inf)  # A failed run has no history.
            for index, history in enumerate(histories):
                curves[index] = _residuals_at(x, history, cost)
            sheet.handles[series.name] = _band(axes, x, list(curves.T), style(series.number))
            axes.set(xscale="log", xlabel=_LABELS[cost])
        series.panels[0].set_ylabel("stationarity residual")
    return sheet.picture(
        "Convergence: the median and quartiles over seeds. A run that has ended stays at its last"
        " residual."
    )


def _residuals_at(costs: Floats, history: pd.DataFrame, cost: str) -> Floats:
    """A run's residual at these costs, interpolated in logs."""
    logs = np.log(np.clip(history["residual"].to_numpy(float), LOG_FLOOR, _HUGE))
    return _with_infinities(np.exp(np.interp(costs, history[cost].to_numpy(float), logs)))


def _wilson(share: Floats, count: Floats | int) -> tuple[Floats, Floats]:
    """The 95% score interval of a proportion."""
    z2 = 1.96**2 / count
    half_width = np.sqrt(z2 * share * (1 - share) + z2**2 / 4)
    centre = share + z2 / 2
    return (centre - half_width) / (1 + z2), (centre + half_width) / (1 + z2)


def _shares(frame: pd.DataFrame) -> Picture:
    methods = frame["method"].unique()
    sheet = _Sheet(frame, 1, height=0.9 + 0.25 * len(methods))
    for series in sheet.series():
        axes = series.panels[0]
        converged = series.runs["converged"]
        y = series.number
        axes.barh(y, converged.mean(), color=style(series.number)["color"], alpha=0.7)
        axes.plot(_wilson(converged.mean(), len(converged)), [y, y], color="black", linewidth=1)
        axes.text(1.02, y, f"{converged.sum():.0f}/{len(converged)}", va="center")
    for axes in sheet.grid[:, 0]:
        axes.set_yticks(range(len(methods)), [literal(name) for name in methods])
        axes.set(xlim=(0, 1), ylim=(len(methods) - 0.5, -0.5), xlabel=_LABELS["converged"])
    return sheet.picture("The share of seeds that converged, with 95% Wilson intervals.")


def _profiles(frame: pd.DataFrame) -> Picture:
    ratios = {cost: profiles.cost_ratios(frame, cost) for cost in profiles.COSTS}
    ends = {cost: profiles.axis_end(ratios[cost]) for cost in profiles.COSTS}
    sheet = _Sheet(frame, len(profiles.COSTS), sharey=True)
    for series in sheet.series("solver"):
        for axes, cost in zip(series.panels, profiles.COSTS, strict=True):
            sheet.handles[series.name] = profiles.draw_profile(
                axes, ratios[cost].loc[series.runs.index], ends[cost], style(series.number)
            )
            axes.set(xscale="log", ylim=(-0.02, 1.02), xlabel=f"{cost} ÷ the best solver's")
        series.panels[0].set_ylabel("share of seeds solved")
    return sheet.picture(
        "Performance profiles: the share of seeds on which a solver converged within a factor of"
        " the best."
    )


def _known_errors(frame: pd.DataFrame) -> list[str]:
    return [error for error in _ERRORS if frame[error].notna().any()]


def _against(frame: pd.DataFrame, column: str) -> Picture:
    """The errors and the share converged, against a varied argument."""
    shown = _known_errors(frame)
    if not shown or (frame["converged"] == 0).any():
        shown.append("converged")
    sheet = _Sheet(frame, len(shown))
    least = float(frame[column].min())
    is_wide = least > 0 and frame[column].max() >= _WIDE_RANGE * least
    for series in sheet.series():
        by_value = series.runs.groupby(column)
        x = np.array(list(by_value.groups), float)
        look = style(series.number, marked=True)
        for axes, y in zip(series.panels, shown, strict=True):
            if y == "converged":
                share = by_value[y].mean().to_numpy()
                low, high = _wilson(share, by_value.size().to_numpy())
                axes.fill_between(x, low, high, color=look["color"], alpha=0.1, linewidth=0)
                (line,) = axes.plot(x, share, **look)
                axes.set_ylim(-0.02, 1.02)
            else:
                line = _band(axes, x, [errors.to_numpy() for _, errors in by_value[y]], look)
            sheet.handles[series.name] = line
            axes.set(xlabel=literal(column.partition(".")[2]), ylabel=_LABELS[y])
            if is_wide:
                axes.set_xscale("log")
    return sheet.picture(
        "Errors are medians and quartiles over seeds, converged or not; shares have 95% Wilson"
        " intervals."
    )


def _cost(frame: pd.DataFrame) -> Picture:
    """Error against seconds, with a line through the methods of each `family`."""
    shown = _known_errors(frame)
    frame = frame.copy()
    frame.loc[frame["log_z"].isna(), shown] = np.inf
    sheet = _Sheet(frame, len(shown))
    for series in sheet.series("family"):
        medians = series.runs.groupby("method", sort=False)[["seconds", *shown]].median()
        seconds = medians["seconds"].clip(lower=1e-6)
        for axes, y in zip(series.panels, shown, strict=True):
            errors = np.maximum(medians[y], LOG_FLOOR)
            if np.isfinite(errors).any():
                look = style(series.number, marked=True)
                (sheet.handles[series.name],) = axes.plot(seconds, errors, **look)
                axes.set(xscale="log", yscale="log")
            axes.set(xlabel="seconds", ylabel=_LABELS[y])
    return sheet.picture(
        "Accuracy against cost, as medians over seeds. A line joins the variants of one method, in"
        " order."
    )


def _intervals(frame: pd.DataFrame) -> Picture:
    """Each run's ln Z beside the reference, for a few instances."""
    with_reference = frame.loc[np.isfinite(frame["upper"]), "instance"].unique()
    instances = _spread(with_reference, _MOST_INSTANCES)
    methods = list(frame["method"].unique())
    figure, grid = panels(1, 1, max(0.45 * len(instances) + 1, 0.25 * len(methods) + 0.3))
    figure.set_figwidth(11)
    axes = grid[0, 0]
    axes.set_xscale("symlog", linthresh=0.1)
    handles: dict[str, Artist] = {}
    for y, instance in enumerate(instances):
        runs = frame[frame["instance"] == instance]
        lower, upper = runs[["lower", "upper"]].iloc[0]
        for name, log_z in zip(runs["method"], runs["log_z"], strict=True):
            index = methods.index(name)
            offset = 0.7 * ((index + 0.5) / len(methods) - 0.5)
            look = style(index, marked=True) | {"linestyle": ""}
            (handles[name],) = axes.plot(log_z - upper, y + offset, **look)
        left = max(lower - upper, -1e6)  # A lower bound may be −inf.
        handles["reference"] = axes.fill_between(
            [left, 0], y - 0.4, y + 0.4, fc="0.85", ec="0.3", zorder=1
        )
    axes.set_yticks(range(len(instances)), [literal(instance) for instance in instances])
    axes.set(xlabel="ln Z − the reference's upper end", ylim=(len(instances) - 0.5, -0.5))
    legend(figure, handles)
    caption = (
        "Each run's ln Z beside the reference: a line if it is exact, a box if it is a guaranteed"
        f" interval. At most {_MOST_INSTANCES} instances."
    )
    return Picture(figure, caption)
