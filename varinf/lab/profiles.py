"""Performance profiles (Dolan and Moré, 2002).

A problem is one model, seed and functional. With t(p, s) the cost of solver s on problem p, which
is infinite unless the run converged:

    ratio(p, s) = t(p, s) / min over s' of t(p, s')
    profile(s, τ) = the share of problems p with ratio(p, s) ≤ τ

At τ = 1 that is the share on which s was best. For large τ it is the share that s solved.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from varinf.lab.canvas import Picture, distinct_style, literal, panels

Cost: TypeAlias = Literal["work", "seconds"]
COSTS: tuple[Cost, ...] = ("work", "seconds")

# A run that starts converged has cost nothing, and a ratio needs a positive cost.
_LEAST_COST = {"work": 1, "seconds": 1e-9}
_PROBLEM = ["instance", "functional"]
_PANELS_IN_A_ROW = 4


def cost_ratios(frame: pd.DataFrame, cost: Cost) -> pd.Series:
    """Each run's cost over the best on its problem; NaN if it did not converge."""
    spent = np.maximum(frame[cost].where(frame["converged"] == 1), _LEAST_COST[cost])
    return spent / spent.groupby([frame[key] for key in _PROBLEM]).transform("min")


def shared_problems(frame: pd.DataFrame) -> pd.DataFrame:
    """The runs on those problems that every solver has met. An unfinished experiment has others."""
    solvers_met = frame.groupby(_PROBLEM)["solver"].transform("nunique")
    return frame[solvers_met == frame["solver"].nunique()]


def axis_end(ratios: pd.Series) -> float:
    """Past the largest ratio, so that each profile's last level shows."""
    return 2 * float(np.nanmax([1, *ratios]))


def draw_profile(axes: Axes, ratios: pd.Series, end: float, look: Mapping[str, Any]) -> Line2D:
    """One solver's profile, from its ratio on each problem."""
    solved = np.sort(ratios.dropna())
    counts = np.append(np.arange(len(solved) + 1), len(solved))
    (line,) = axes.step([1, *solved, end], counts / len(ratios), where="post", **look)
    return line


def pooled_profile(frame: pd.DataFrame, cost: Cost) -> Picture:
    """One profile over all problems: a panel for each solver's label, and a line for each variant.

    Ratios are to the best run of all panels, so lines compare across panels.
    """
    frame = frame.assign(ratio=cost_ratios(frame, cost))
    end = axis_end(frame["ratio"])
    # Solvers without variants need no panel of their own, and share the first.
    frame["panel"] = frame["solver_label"].where(frame["variant"] != "", "")
    frame["line"] = frame["variant"].where(frame["variant"] != "", frame["solver_label"])
    titles = sorted(frame["panel"].unique(), key=bool)
    line_numbers = {name: index for index, name in enumerate(frame["line"].unique())}

    columns = min(len(titles), _PANELS_IN_A_ROW)
    figure, grid = panels(math.ceil(len(titles) / columns), columns, sharex=True, sharey=True)
    for axes in grid.flat[len(titles) :]:
        axes.set_visible(False)
    for axes, title in zip(grid.flat, titles, strict=False):
        in_panel = frame["panel"] == title
        for _, runs in frame[~in_panel].groupby("solver"):
            draw_profile(axes, runs["ratio"], end, {"color": "0.88", "linewidth": 0.7})
        lines = {}
        for name, runs in frame[in_panel].groupby("line", sort=False):
            solved = f"{runs['ratio'].count()}/{len(runs)}"
            look = distinct_style(line_numbers[name]) | {"linewidth": 1.8}
            lines[f" {literal(name, 36)} ({solved})"] = draw_profile(axes, runs["ratio"], end, look)
        axes.legend(lines.values(), lines.keys(), loc="best", fontsize="small", framealpha=0.7)
        axes.set_title(literal(title, 40), loc="left", fontsize="medium")
        axes.set(xscale="log", xlim=(1, max(end, 10)), ylim=(-0.02, 1.02))
        axes.tick_params("x", which="major", labelbottom=True)
        axes.tick_params("x", which="minor", labelbottom=False)

    problems = frame.groupby(_PROBLEM).ngroups
    pooled_over = "models and seeds"
    if frame["functional"].nunique() > 1:
        pooled_over = "models, seeds and functionals"
    figure.suptitle(f"Pooled over all {pooled_over}: {problems} problems")
    figure.supxlabel(f"{cost} ÷ the best solver's on the same problem", fontsize="medium")
    figure.supylabel("share of problems solved", fontsize="medium")
    caption = (
        f"Performance profile in {cost}, pooled over all {pooled_over}: the share of problems on"
        " which a solver converged within a factor of the best of all. Grey lines are the other"
        " panels', and a legend counts the problems solved."
    )
    return Picture(figure, caption)
