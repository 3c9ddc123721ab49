"""The figures of an experiment. A run that failed stays in every share, and counts as the worst."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from varinf._base.arrays import Floats
from varinf.lab.canvas import Picture, legend, literal, panels, style

if TYPE_CHECKING:
    from varinf.lab.results import Results

_FLOOR = 1e-16
_MOST_PANELS = 8
_MOST_INSTANCES = 8
_LABELS = {
    "work": "work (sweeps or gradients)",
    "seconds": "seconds",
    "log_z_error": "|ln Z error|",
    "marginal_error": "largest marginal error",
    "converged": "share converged",
}


def figures(results: "Results") -> dict[str, Picture]:
    """Those that the results have something to show in."""
    frame = results.table.astype({"work": float, "converged": float})
    if frame.empty:
        return {}
    frame["log_z_error"] = frame["log_z_error"].abs()
    frame["instance"] = results.names("model") + ", seed " + frame["seed"].astype(str)
    frame = frame.fillna({"lower": frame["exact_log_z"], "upper": frame["exact_log_z"]})
    frame["problem"] = results.names("functional")
    frame["method"] = _methods(results)
    solved = frame[frame["converged"].notna()]
    found = {}
    if solved["work"].notna().any():
        solved = solved.assign(solver=results.names("solver"))
        several = solved["solver"].nunique() > 1
        if several and solved["problem"].nunique() > 1:  # A row of panels for each functional.
            model = solved["model"] + ", " + solved["problem"]
            solved = solved.assign(model=model, method=solved["solver"])
        found["convergence"] = _convergence(solved, results.traces)
        found["converged"] = _shares(solved)
        found |= {"profiles": _profiles(solved)} if several else {}
    for column in results.varied("model", "functional", "solver"):
        part = frame[frame[column].notna()]
        if pd.api.types.is_numeric_dtype(part[column]) and part[column].nunique() > 1:
            own = part.assign(method=_methods(results, column))
            own["model"] = results.names("model", without=[column])
            found[f"against-{column.replace('.', '-')}"] = _against(own, column)
    if frame["log_z_error"].notna().any():
        found["cost"] = _cost(frame, _methods(results, *results.varied("functional", "solver")))
    if np.isfinite(frame["log_z"] + frame["upper"]).any():
        found["intervals"] = _intervals(frame)
    return found


def _methods(results: "Results", *without: str) -> pd.Series:
    """The shortest names that tell the methods apart."""
    parts = [part for part in ("functional", "solver") if results.names(part).nunique() > 1]
    return results.names(*parts or ["solver"], without=without)


def _series(frame: pd.DataFrame, by: str = "method") -> Iterator[tuple[int, int, str, Any]]:
    """Each model's row of panels; and for each method, its number, name and runs."""
    numbers = {name: index for index, name in enumerate(frame[by].unique())}
    for row, model in enumerate(frame["model"].unique()[:_MOST_PANELS]):
        for name, runs in frame[frame["model"] == model].groupby(by, sort=False):
            yield row, numbers[name], name, runs


def _grid(frame: pd.DataFrame, columns: int, **sharing: Any) -> tuple[Any, Any]:
    models = frame["model"].unique()[:_MOST_PANELS]
    figure, grid = panels(len(models), columns, **sharing)
    for axes, model in zip(grid[:, 0], models, strict=True):
        axes.set_title(literal(model), loc="left", fontsize="medium")
    return figure, grid


def _picture(figure: Any, frame: pd.DataFrame, handles: dict[str, Any], caption: str) -> Picture:
    legend(figure, handles)
    for axes in figure.axes:
        if axes.get_xscale() == "log":  # Labels between the decades would run together.
            low, high = axes.get_xlim()
            axes.set_xlim(low, max(high, 20 * low))
            axes.tick_params("x", which="minor", labelbottom=False)
        low, high = axes.get_ylim()
        if axes.get_yscale() == "log" and high < 2 * low:  # Equal errors are to look equal.
            axes.set_ylim(low / 2, 2 * high)
    cut = frame["model"].nunique() > _MOST_PANELS
    return Picture(figure, caption + f" Only the first {_MOST_PANELS} models are drawn." * cut)


def _band(axes: Any, x: Floats, samples: list[Floats], look: dict[str, Any]) -> Any:
    """The median with the quartiles around it. NaN counts as infinite, and leaves a gap."""
    worst = [np.maximum(np.nan_to_num(s, nan=np.inf, posinf=np.inf), _FLOOR) for s in samples]
    levels = np.array([np.quantile(s, [0.25, 0.5, 0.75], method="nearest") for s in worst]).T
    low, middle, high = np.where(np.isfinite(levels), levels, np.nan)
    axes.fill_between(x, low, high, color=look["color"], alpha=0.15, linewidth=0)
    if np.isfinite(middle).any():
        axes.set_yscale("log")
    return axes.plot(x, middle, **look)[0]


def _convergence(frame: pd.DataFrame, traces: pd.DataFrame) -> Picture:
    (figure, grid), handles = _grid(frame, 2, sharey=True), {}
    histories = dict(list(traces.groupby("run")))
    for row, number, name, runs in _series(frame):
        own = [histories[run] for run in runs["run"] if run in histories]
        for axes, cost in zip(grid[row], ("work", "seconds"), strict=True):
            costs = [history[cost].to_numpy(float) for history in own]
            if not len(spent := np.concatenate([[], *(c[c > 0] for c in costs)])):
                continue
            x = np.geomspace(spent.min(), spent.max(), 200)
            curves = np.full((len(runs), len(x)), np.inf)
            for curve, c, history in zip(curves, costs, own, strict=False):
                logs = np.log(np.clip(history["residual"].to_numpy(float), _FLOOR, 1e300))
                curve[:] = np.exp(np.interp(x, c, logs))
            curves[curves > 1e299] = np.inf
            handles[name] = _band(axes, x, list(curves.T), style(number))
            axes.set(xscale="log", xlabel=_LABELS[cost])
        grid[row, 0].set_ylabel("stationarity residual")
    caption = "Convergence: the median and quartiles over instances. A run that has ended stays at"
    return _picture(figure, frame, handles, f"{caption} its last residual.")


def _wilson(share: Any, count: Any) -> tuple[Any, Any]:
    """The 95% score interval of a proportion."""
    z2 = 1.96**2 / count
    half = np.sqrt(z2 * share * (1 - share) + z2**2 / 4)
    return (share + z2 / 2 - half) / (1 + z2), (share + z2 / 2 + half) / (1 + z2)


def _shares(frame: pd.DataFrame) -> Picture:
    figure, grid = _grid(frame, 1, height=0.9 + 0.25 * frame["method"].nunique())
    for row, number, name, runs in _series(frame):
        axes, share = grid[row, 0], runs["converged"].mean()
        axes.barh(literal(name), share, color=style(number)["color"], alpha=0.7)
        axes.plot(_wilson(share, len(runs)), [literal(name)] * 2, color="black", linewidth=1)
        axes.text(1.02, literal(name), f"{runs['converged'].sum():.0f}/{len(runs)}", va="center")
        axes.set(xlim=(0, 1), xlabel=_LABELS["converged"])
        axes.yaxis.set_inverted(True)
    return _picture(
        figure, frame, {}, "The share of runs that converged, with 95% Wilson intervals."
    )


def _profiles(frame: pd.DataFrame) -> Picture:
    (figure, grid), handles, frame = _grid(frame, 2, sharey=True), {}, frame.copy()
    for column, cost in enumerate(("work", "seconds")):
        spent = np.maximum(
            frame[cost].where(frame["converged"] == 1), 1 if cost == "work" else 1e-9
        )
        frame["ratio"] = spent / spent.groupby([frame["instance"], frame["problem"]]).transform(
            "min"
        )
        end = 2 * np.nanmax([1, *frame["ratio"]])
        for row, number, name, runs in _series(frame, "solver"):
            ratios, axes = np.sort(runs["ratio"].dropna()), grid[row, column]
            shares = np.append(np.arange(len(ratios) + 1), len(ratios)) / len(runs)
            (handles[name],) = axes.step([1, *ratios, end], shares, where="post", **style(number))
            axes.set(xscale="log", ylim=(-0.02, 1.02), xlabel=f"{cost} ÷ the best solver's")
            grid[row, 0].set_ylabel("share of problems solved")
    caption = "Performance profiles: the share of problems on which a solver converged within a"
    return _picture(figure, frame, handles, f"{caption} factor of the best.")


def _against(frame: pd.DataFrame, column: str) -> Picture:
    shown = [y for y in ("log_z_error", "marginal_error") if frame[y].notna().any()]
    shown += ["converged"] * bool((frame["converged"] == 0).any() or not shown)
    (figure, grid), handles = _grid(frame, len(shown)), {}
    for row, number, name, runs in _series(frame):
        groups, look = runs.groupby(column), style(number, marked=True)
        x = np.array(list(groups.groups), float)
        for axes, y in zip(grid[row], shown, strict=False):
            if y == "converged":
                share = groups[y].mean().to_numpy()
                band = _wilson(share, groups.size().to_numpy())
                axes.fill_between(x, *band, color=look["color"], alpha=0.1, linewidth=0)
                (handles[name],) = axes.plot(x, share, **look)
                axes.set_ylim(-0.02, 1.02)
            else:
                handles[name] = _band(axes, x, [own.to_numpy() for _, own in groups[y]], look)
            axes.set(xlabel=literal(column.split(".", 1)[1]), ylabel=_LABELS[y])
    caption = (
        "Errors are medians and quartiles over seeds, converged or not; shares have 95% Wilson"
    )
    return _picture(figure, frame, handles, f"{caption} intervals.")


def _cost(frame: pd.DataFrame, families: pd.Series) -> Picture:
    shown = [y for y in ("log_z_error", "marginal_error") if frame[y].notna().any()]
    frame = frame.assign(family=families)
    (figure, grid), handles = _grid(frame, len(shown)), {}
    for row, number, name, runs in _series(frame, "family"):
        medians = runs.groupby("method", sort=False)[["seconds", *shown]].median()
        for axes, y in zip(grid[row], shown, strict=True):
            errors = np.maximum(medians[y], _FLOOR)
            if np.isfinite(errors).any():
                (handles[name],) = axes.plot(
                    medians["seconds"].clip(1e-6), errors, **style(number, True)
                )
                axes.set(xscale="log", yscale="log")
            axes.set(xlabel="seconds", ylabel=_LABELS[y])
    caption = (
        "Accuracy against cost, as medians. A line joins the variants of one method, in order."
    )
    return _picture(figure, frame, handles, caption)


def _intervals(frame: pd.DataFrame) -> Picture:
    known = frame.loc[np.isfinite(frame["upper"]), "instance"].unique()
    chosen = known[np.unique(np.linspace(0, len(known) - 1, _MOST_INSTANCES).astype(int))]
    methods, handles = list(frame["method"].unique()), {}
    figure, grid = panels(1, 1, max(0.45 * len(chosen) + 1, 0.25 * len(methods) + 0.3))
    axes = grid[0, 0]
    figure.set_figwidth(11)
    axes.set_xscale("symlog", linthresh=0.1)
    for y, instance in enumerate(chosen):
        runs = frame[frame["instance"] == instance]
        lower, upper = runs[["lower", "upper"]].iloc[0]
        for name, log_z in zip(runs["method"], runs["log_z"], strict=True):
            index = methods.index(name)
            at = y + 0.7 * ((index + 0.5) / len(methods) - 0.5)
            (handles[name],) = axes.plot(
                log_z - upper, at, **style(index, True) | {"linestyle": ""}
            )
        ends = np.maximum([lower - upper, 0], -1e6)
        handles["reference"] = axes.fill_between(
            ends, y - 0.4, y + 0.4, fc="0.85", ec="0.3", zorder=1
        )
    axes.set_yticks(range(len(chosen)), list(map(literal, chosen)))
    axes.set(xlabel="ln Z − the reference's upper end", ylim=(len(chosen) - 0.5, -0.5))
    legend(figure, handles)
    caption = "Each run's ln Z beside the reference: a line if it is exact, a box if it is a"
    return Picture(figure, f"{caption} guaranteed interval. At most {_MOST_INSTANCES} instances.")
